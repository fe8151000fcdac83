"""The warnings about a run's counts. Each is about something that the job asked for or allows."""

from collections.abc import Iterator, Mapping

from tokshard.base.counts import Counts
from tokshard.base.wording import percent, plural
from tokshard.options.job import Job
from tokshard.shaping.kind import Kind

_MUCH_PADDING = 0.05


def warnings(kind: Kind, counts: Counts, examples: Mapping[str, str]) -> Iterator[str]:
    """A warning for each way in which text was lost, or is likely not what the user meant."""
    if counts.rows_truncated:
        yield (
            f"truncation cut {plural(counts.rows_truncated, 'row')} "
            f"({percent(counts.rows_truncated / max(counts.rows_tokenized, 1))}) and lost "
            f"{plural(counts.truncated_tokens, 'token')}. "
            f"{'Raise --max-length' if kind.is_rendered else 'Pass --no-truncation or --overflow'} "
            "to keep them."
        )
    if counts.unknown_tokens:
        yield (
            f"text was lost to {plural(counts.unknown_tokens, 'unknown token')} "
            f"({percent(counts.unknown_tokens / (counts.tokens + counts.target_tokens))}). "
            "That is within --max-unknown-rate."
        )
    if counts.dropped_characters:
        yield (
            f"the tokenizer dropped {plural(counts.dropped_characters, 'character')} that it "
            "cannot spell. That is within --max-unknown-rate."
        )
    if counts.rows_with_doubled_special:
        yield (
            f"in {plural(counts.rows_with_doubled_special, 'row')} the text already begins or ends "
            "with the special token that is added there, such as BOS or EOS, so that token is "
            "doubled. If the text has its own, pass --no-special-tokens, or drop --eos."
        )
    yield from _of_labels(counts, examples)
    blank = counts.rows_empty + counts.rows_null
    if 2 * blank > counts.rows_tokenized:
        yield (
            f"the text is empty or null in {blank:,} of {plural(counts.rows_in, 'row')}. "
            "Check --text-column, or leave such rows out with --min-tokens 1."
        )


def _of_labels(counts: Counts, examples: Mapping[str, str]) -> Iterator[str]:
    def some_rows(name: str) -> tuple[str, str]:
        return plural(getattr(counts, name), "row"), f"The first: {examples.get(name)}."

    if counts.rows_without_loss:
        rows, first = some_rows("rows_without_loss")
        yield (
            f"dropped {rows} in which no token has loss: the answers are flagged to have none, or "
            f"--max-length has cut them off. {first}"
        )
    if counts.targets_truncated:
        yield f"--target-max-length cut the target of {plural(counts.targets_truncated, 'row')}."


def warnings_of_the_whole(job: Job, counts: Counts, parts: int) -> Iterator[str]:
    padding = counts.padding_tokens / max(counts.tokens + counts.padding_tokens, 1)
    if job.pack and parts > 1 and padding > _MUCH_PADDING:
        yield (
            f"{percent(padding)} of the packed rows is padding, since each shard is packed alone. "
            "To pack across all of them, run without --pack, and give that to tokshard mix."
        )
