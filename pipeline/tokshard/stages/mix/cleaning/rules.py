"""Settles what a mix's options ask of the cleaning, or refuses them."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

from tokshard.base.wording import plural, some
from tokshard.errors import UsageError
from tokshard.options.mix import MIX_FIELDS, Mix
from tokshard.output.settings import changed
from tokshard.shaping.conflicts import refuse
from tokshard.stages.mix.cleaning_plan import Benchmark, Cleaning
from tokshard.stages.mix.sources import Source

MOST_BENCHMARK_TOKENS = 20_000_000


def cleaning_for(
    mix: Mix, sources: list[Source], benchmarks: list[Source], seen: Iterable[tuple[int, str]]
) -> Cleaning | None:
    """None if nothing is asked for, and no training row can be in another split.

    `seen` has the source and name of each part that earlier phases had, in their order.
    """
    refuse(
        mix.similarity != MIX_FIELDS["similarity"].default and mix.dedup != "near",
        "--similarity is the threshold of --dedup near. Add that, or drop --similarity.",
    )
    refuse(
        mix.dedup_scope != "all" and not mix.dedup,
        "--dedup-scope says where --dedup looks for copies. Add --dedup exact or --dedup near.",
    )
    _check_benchmarks(benchmarks)
    windowed = [each for each in sources if each.output.manifest.settings.options.get("overflow")]
    for source in windowed if mix.holdout or mix.dedup or benchmarks else ():
        refuse(
            "window" not in source.contents.columns,
            f"{source.planned.location} has windows, and its format does not say which are of one "
            "document, so they cannot be kept together. Tokenize it with --format parquet.",
        )
    has_own_splits = any(p.split != "train" for source in sources for p in source.planned.parts)
    # The hold-out puts equal rows on one side, unless they are windows of different documents.
    guards_rows = has_own_splits or bool(mix.holdout and windowed)
    if not (mix.dedup or benchmarks or guards_rows):
        return None
    return Cleaning(
        dedup=mix.dedup,
        similarity=mix.similarity,
        within_sources=mix.dedup_scope == "source",
        has_other_splits=has_own_splits or bool(mix.holdout),
        guards_rows=guards_rows,
        benchmarks=planned_benchmarks(benchmarks),
        ranks=_ranks(sources, seen),
    ).sized_for(sum(source.planned.documents for source in sources))


def _ranks(sources: list[Source], seen: Iterable[tuple[int, str]]) -> list[tuple[int, int]]:
    """The fewest ranks that put the parts in the order in which the phases first met them."""
    starts, position = {}, 0
    for index, source in enumerate(sources):
        for part in source.planned.parts:
            starts[index, part.name] = position
            position += part.counts.rows_out
    rank_at, rank, before = {0: 1}, 1, 0
    for start in map(starts.__getitem__, dict.fromkeys([*seen, *starts])):
        rank += start < before
        rank_at[start], before = rank, start
    return [next(same) for _, same in groupby(sorted(rank_at.items()), itemgetter(1))]


def planned_benchmarks(benchmarks: list[Source]) -> list[Benchmark]:
    planned = (each.planned for each in benchmarks)
    return [Benchmark(each.name, each.as_input(), each.documents) for each in planned]


def changed_benchmarks(begun: Cleaning | None, benchmarks: list[Source]) -> list[str]:
    """Describes how `--exclude` differs from that with which a set was begun."""
    before = {each.name: each.input.fingerprint for each in begun.benchmarks} if begun else {}
    now = {each.name: each.planned.fingerprint for each in benchmarks}
    if [*before] != [*now]:
        return [changed("--exclude", *(",".join(each) or "none" for each in (before, now)))]
    other = [name for name in now if now[name] != before[name]]
    return [f"--exclude: the rows of {some(other)} have changed"] if other else []


def _check_benchmarks(benchmarks: list[Source]) -> None:
    for each in benchmarks:
        refuse(
            not each.output.manifest.counts.tokens or "input_ids" not in each.contents.columns,
            f"--exclude {each.planned.location} has no tokens in input_ids, so nothing would be "
            "excluded. Tokenize the benchmark's questions as plain text.",
        )
    tokens = sum(each.output.manifest.counts.tokens for each in benchmarks)
    if tokens > MOST_BENCHMARK_TOKENS:
        raise UsageError(
            f"--exclude names {plural(tokens, 'token')}, and the limit is "
            f"{MOST_BENCHMARK_TOKENS:,}. Give a benchmark's questions alone. To keep a large split "
            "out of training, make it a split of a source, and pass --dedup near."
        )
