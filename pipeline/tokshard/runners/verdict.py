"""Judges a run's counts: the gates that fail it, the warnings, and its closing line."""

from tokshard.errors import DataError
from tokshard.job import Job
from tokshard.rows import Counts
from tokshard.summary import Summary
from tokshard.text import byte_size, percent, plural


def check_gates(job: Job, counts: Counts) -> None:
    # A tokenizer with no unknown token drops what it cannot spell, which is no better.
    unknown = counts.unknown_tokens + counts.dropped_characters
    rate = unknown / max(counts.tokens + counts.dropped_characters, 1)
    if job.max_unknown_rate is not None and rate > job.max_unknown_rate:
        raise DataError(
            f"{plural(counts.unknown_tokens, 'unknown token')} and "
            f"{plural(counts.dropped_characters, 'dropped character')} make a rate of {rate:.4g}, "
            f"above --max-unknown-rate {job.max_unknown_rate:g}. "
            "Use a tokenizer that fits this corpus, or raise the limit."
        )
    rate = _truncated_rate(counts)
    if job.max_truncated_rate is not None and rate > job.max_truncated_rate:
        raise DataError(
            f"{plural(counts.rows_truncated, 'truncated row')} make a rate of {rate:.4g}, above "
            f"--max-truncated-rate {job.max_truncated_rate:g}. "
            "Use --overflow or a larger --max-length, or raise the limit."
        )


def losses(counts: Counts) -> list[str]:
    """A warning for each way in which text was lost."""
    warnings = []
    if counts.rows_truncated:
        warnings.append(
            f"truncation cut {plural(counts.rows_truncated, 'row')} "
            f"({percent(_truncated_rate(counts))}) and lost "
            f"{plural(counts.truncated_tokens, 'token')}. "
            "Pass --no-truncation or --overflow to keep them."
        )
    if counts.unknown_tokens:
        warnings.append(
            f"text was lost to {plural(counts.unknown_tokens, 'unknown token')} "
            f"({percent(counts.unknown_tokens / counts.tokens)}). "
            "--max-unknown-rate makes this an error."
        )
    if counts.dropped_characters:
        warnings.append(
            f"the tokenizer dropped {plural(counts.dropped_characters, 'character')} that it "
            "cannot spell. --max-unknown-rate makes this an error."
        )
    return warnings


def closing_line(summary: Summary) -> str:
    figures = [
        f"{plural(summary.rows_in, 'row')} in ({byte_size(summary.text_bytes)})",
        f"{summary.rows_out:,} out",
        plural(summary.tokens, "token"),
        f"{summary.rows_truncated:,} truncated",
        f"{summary.unknown_tokens:,} unknown",
        plural(summary.dropped_characters, "dropped character"),
    ]
    if summary.rows_null:
        figures.append(plural(summary.rows_null, "null text"))
    if summary.padding_tokens:
        share = summary.padding_tokens / (summary.tokens + summary.padding_tokens)
        figures.append(f"{percent(share)} padding")
    outcome = "complete" if summary.status == "complete" else "this rank's share is complete"
    return (
        f"{outcome} in {summary.seconds:.1f} s: {plural(summary.shards_run, 'shard')} run, "
        f"{summary.shards_reused:,} reused\n{', '.join(figures)}"
    )


def _truncated_rate(counts: Counts) -> float:
    return counts.rows_truncated / max(counts.rows_in - counts.rows_skipped, 1)
