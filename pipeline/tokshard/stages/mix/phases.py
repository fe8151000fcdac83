"""`--after`: a set goes on where another has stopped. Such sets are the *phases* of a training.

A set's seed and quotas say how often it took any row, so a later phase works that out again. In a
source that has grown, the rows that were there before are found by their parts' checksums.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from tokshard.errors import UsageError
from tokshard.options.declaring import flag_of
from tokshard.options.mix import MIX_FIELDS, Mix
from tokshard.output.ledger import Ledger
from tokshard.output.manifest import Part
from tokshard.output.output import Output
from tokshard.stages.mix.cleaning.rules import changed_benchmarks
from tokshard.stages.mix.decisions import Form, Phase, PhaseSource, PlannedSource, Quota
from tokshard.stages.mix.order import Order
from tokshard.stages.mix.plan import MixPlan
from tokshard.stages.mix.sources import Source, open_source, refuse_nesting
from tokshard.stages.mix.values import Tags, read_values
from tokshard.storage.locations import place_of

_INHERITED = ("holdout", "dedup", "similarity", "dedup_scope")


def open_earlier(mix: Mix) -> MixPlan | None:
    """The plan of the set that `--after` names."""
    if mix.after is None:
        return None
    refuse_nesting(mix.after, mix.output)
    output = Output.open(mix.after)
    place = f"--after {output.folder.location}"
    if not output.is_mix:
        raise UsageError(f"{place} is an output of `run`. Give a set that `mix` has made.")
    if not output.complete:
        raise UsageError(f"{place} is incomplete. Run its mix again to finish it.")
    plan = Ledger(output.folder).plan
    if not isinstance(plan, MixPlan):
        raise UsageError(f"{place} has no .state folder, which says what it took. Copy that too.")
    return plan


def phases_until(plan: MixPlan, location: str) -> list[Phase]:
    """The phases before a finished set, and then the set itself."""
    assert plan.layout
    options = plan.settings.options
    sources = [
        PhaseSource(source.name, source.location, _rows_by_checksum(source), quota)
        for source, quota in zip(plan.sources, plan.layout.quotas, strict=True)
    ]
    order = options["seed"], options["shuffle"], options.get("balance")
    return [*plan.phases, Phase(place_of(location), *order, plan.form, sources)]


def continuing(mix: Mix, earlier: MixPlan, phase: Phase) -> Mix:
    """The job with the hold-out and the cleaning of the earlier set.

    Both depend on all of that set's sources, and on their order. So a source that the job does not
    name comes along with the weight 0.
    """
    inherited = inherited_options(mix, earlier.settings.options)
    benchmarks = earlier.cleaning.benchmarks if earlier.cleaning else []
    inherited["exclude"] = mix.exclude or tuple(each.input.name for each in benchmarks)
    if not (earlier.cleaning or inherited["holdout"]):
        return replace(mix, **inherited)

    given = [open_source(*each)[0] for each in mix.sources]
    before = phase.sources
    places = _places_of(before, given)
    old = [
        (each.location, 0.0) if place is None else mix.sources[place]
        for each, place in zip(before, places, strict=True)
    ]
    new = [each for place, each in enumerate(mix.sources) if place not in places]
    return replace(mix, sources=(*old, *new), **inherited)


def inherited_options(mix: Mix, earlier: dict[str, Any]) -> dict[str, Any]:
    """Those of the `earlier` set's options that a phase takes over, and may not contradict."""
    inherited = {}
    for name in _INHERITED:
        default = MIX_FIELDS[name].default
        theirs = inherited[name] = earlier.get(name, default)
        if getattr(mix, name) not in (default, theirs or 0, theirs):
            raise _differing(flag_of(name), theirs or "none")
    return inherited


def refuse_other_cleaning(plan: MixPlan, earlier: MixPlan, benchmarks: list[Source]) -> None:
    if changed_benchmarks(earlier.cleaning, benchmarks):
        theirs = earlier.cleaning.benchmarks if earlier.cleaning else []
        raise _differing("--exclude", "other rows" if theirs else "none")
    searched, longest = (form.cut_length for form in (plan.phases[0].form, plan.form))
    keeps_more = searched and searched < (longest or math.inf)
    if benchmarks and keeps_more and not plan.phases[0].form.splits_text:
        raise UsageError(
            f"--exclude has searched only the {searched:,} tokens of each document that the set of "
            "--after kept, and this set would keep more. Make that set again with a greater "
            "--max-length, or cut this one as short."
        )
    if len(plan.splits) > 1 and _most_kept(plan.form, plan) < _most_kept(plan.phases[0].form, plan):
        raise UsageError(
            f"--max-length {longest:,} cuts documents shorter than the set of --after did, which "
            "could make a training row equal to a held-out one. Raise it, pack plain text with "
            "--pack, or make that set again with this length."
        )


def _most_kept(form: Form, plan: MixPlan) -> float:
    """The tokens of a document that no cut takes."""
    has_labels = plan.settings.contents and plan.settings.contents.labels
    return math.inf if form.splits_text and not has_labels else form.cut_length or math.inf


def _differing(flag: str, theirs: object) -> UsageError:
    return UsageError(
        f"{flag} is taken from the set of --after, which has {theirs}. Drop it here, or make "
        "that set again with it."
    )


def _rows_by_checksum(source: PlannedSource) -> list[tuple[str, int]]:
    return [(_checksum(part), part.counts.rows_out) for part in source.parts]


def _checksum(part: Part) -> str:
    return "".join(file.xxh3_128 for file in part.files[:2])


def _places_of(before: list[PhaseSource], now: list[PlannedSource]) -> list[int | None]:
    """Where each source of a phase is among `now`: in the same folder, or moved with its parts."""
    by_location = {source.location: place for place, source in enumerate(now)}
    places = [by_location.get(source.location) for source in before]
    others = {
        place: set(_rows_by_checksum(s)) for place, s in enumerate(now) if place not in places
    }
    for at, source in enumerate(before):
        if places[at] is None and source.parts:
            places[at] = next(
                (p for p, has in others.items() if has.issuperset(source.parts)), None
            )
            others.pop(places[at], None)  # type: ignore[arg-type]
    return places


def tokens_taken(phases: list[Phase], sources: list[PlannedSource]) -> list[int]:
    """From each source, by all the phases."""
    taken = [0] * len(sources)
    for phase in phases:
        for before, place in zip(phase.sources, _places_of(phase.sources, sources), strict=True):
            if place is not None:
                taken[place] += before.quota.tokens
    return taken


@dataclass(frozen=True)
class _Use:
    """What one earlier phase has taken from one source."""

    order: Order
    """Of that source alone."""
    balance: str | None
    quota: Quota
    first_rows: dict[str, int]
    """For each part that the phase knew, by its present name, the row at which it began then."""


@dataclass(frozen=True)
class Tagger:
    """Gives the tags of one source's rows."""

    output: Output
    balance: str | None
    uses: list[_Use]

    def tags(self, part: Part) -> Tags:
        uses = [use for use in self.uses if part.name in use.first_rows]
        columns = {self.balance, *(use.balance for use in uses)}
        values = {column: read_values(self.output, part, column) for column in columns}
        copies = np.zeros(part.counts.rows_out, np.int64)
        for use in uses:
            rows = use.first_rows[part.name] + np.arange(len(copies))
            so_far = use.order.copies_so_far(use.quota, 0, rows, values[use.balance])
            copies = np.maximum(copies, so_far)
        return Tags(values[self.balance], copies)


def taggers(sources: list[Source], balance: str | None, phases: list[Phase]) -> list[Tagger]:
    """Raises UsageError for a source in which a phase's rows cannot be found again."""
    uses = defaultdict(list)
    for phase in phases:
        for place, use in _uses(phase, [source.planned for source in sources]):
            uses[place].append(use)
    return [
        Tagger(each.for_workers(), balance if each.has_column(balance) else None, uses[place])
        for place, each in enumerate(sources)
    ]


def parts_seen(phases: list[Phase], sources: list[PlannedSource]) -> Iterator[tuple[int, str]]:
    """The parts of each phase in its order, by their sources' present places and their names."""
    for phase in phases:
        for place, use in _uses(phase, sources):
            for name in sorted(use.first_rows, key=use.first_rows.__getitem__):
                yield place, name


def _uses(phase: Phase, sources: list[PlannedSource]) -> Iterator[tuple[int, _Use]]:
    for before, place in zip(phase.sources, _places_of(phase.sources, sources), strict=True):
        if place is None:
            continue
        starts: dict[str, deque[int]] = defaultdict(deque)
        documents = 0
        for checksum, rows in before.parts:
            starts[checksum].append(documents)
            documents += rows
        parts = sources[place].parts
        first_rows = {p.name: same.popleft() for p in parts if (same := starts[_checksum(p)])}
        if len(first_rows) < min(len(parts), len(before.parts)):
            raise UsageError(
                f"{sources[place].location} has not only grown since a set of --after was made: "
                "rows have changed, so those that were taken cannot be found again. Make the "
                "earlier sets again with --restart, or tokenize the new text as another source."
            )
        order = Order(phase.seed, phase.shuffle, [before.name], [documents])
        balance = phase.balance if before.quota.by_value else None
        yield place, _Use(order, balance, before.quota, first_rows)
