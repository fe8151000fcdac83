"""Judges a run's counts: the checks that fail it, and the warnings."""

from tokshard.errors import DataError
from tokshard.messages.wording import percent, plural
from tokshard.options.job import Job
from tokshard.tables.rows import BadRow, Counts


def check_bad_rows(job: Job, row: BadRow, count: int) -> None:
    """Raises unless the job allows `row` to be skipped, as the last of `count` bad rows."""
    if job.on_bad_row == "fail":
        raise DataError(f"{row}.\nFix the row, or pass --on-bad-row skip.")
    if job.max_bad_rows is not None and count > job.max_bad_rows:
        raise DataError(
            f"{row}.\nThat makes more bad rows than the {job.max_bad_rows:,} that "
            "--max-bad-rows allows. Fix them, or raise the limit."
        )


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


def _truncated_rate(counts: Counts) -> float:
    return counts.rows_truncated / max(counts.rows_in - counts.rows_skipped, 1)
