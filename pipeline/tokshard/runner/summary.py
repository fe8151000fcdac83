"""What a run reports when it ends."""

from typing import Any, Literal

import msgspec

from tokshard.base.counts import Counts
from tokshard.base.wording import byte_size, percent, plural

Status = Literal["complete", "share_complete", "failed", "refused", "try_again", "interrupted"]


class Summary(Counts, kw_only=True):
    """The counts cover reused shards too. With `--rank` they cover that rank's share."""

    status: Status
    shards_total: int = 0
    shards_run: int = 0
    shards_reused: int = 0
    seconds: float = 0.0
    warnings: list[str] = []  # noqa: RUF012 (msgspec copies the default)
    error: str | None = None
    sources: dict[str, dict[str, float]] = {}  # noqa: RUF012
    """For a mix: what each source gives to the training split."""

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        content = {"status": self.status} | msgspec.structs.asdict(self)
        return {key: value for key, value in content.items() if key != "sources" or value}


def closing_lines(summary: Summary) -> list[str]:
    figures = [
        f"{plural(summary.rows_in, 'row')} in"
        + f" ({byte_size(summary.text_bytes)})" * (not summary.sources),
        f"{summary.rows_out:,} out",
        plural(summary.tokens, "token"),
        f"{summary.rows_truncated:,} truncated",
        f"{summary.unknown_tokens:,} unknown",
        plural(summary.dropped_characters, "dropped character"),
    ]
    if summary.rows_filtered:
        figures.append(f"{summary.rows_filtered:,} filtered out")
    if summary.loss_tokens:
        figures.append(f"{percent(summary.loss_tokens / summary.tokens)} with loss")
    if summary.rows_null:
        figures.append(plural(summary.rows_null, "null text"))
    if summary.padding_tokens:
        share = summary.padding_tokens / (summary.tokens + summary.padding_tokens)
        figures.append(f"{percent(share)} padding")
    outcome = "complete" if summary.status == "complete" else "this rank's share is complete"
    return [
        f"{outcome} in {summary.seconds:.1f} s: {plural(summary.shards_run, 'shard')} run, "
        f"{summary.shards_reused:,} reused",
        ", ".join(figures),
        *(
            f"{name}: {plural(int(each['documents']), 'document')}, "
            f"{plural(int(each['tokens']), 'token')} ({percent(each['share'])}), "
            f"{each['epochs']:.3g} epochs"
            for name, each in summary.sources.items()
        ),
    ]
