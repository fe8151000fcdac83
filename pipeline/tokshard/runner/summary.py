"""What a run reports when it ends."""

from typing import Any, Literal

import msgspec

from tokshard.base.counts import Counts
from tokshard.base.wording import byte_size, percent, plural

Status = Literal["complete", "share_complete", "failed", "refused", "try_again", "interrupted"]


class Summary(Counts, kw_only=True):
    """The counts cover reused shards too. With `--rank` they cover that rank's shards."""

    status: Status
    shards_total: int = 0
    shards_run: int = 0
    shards_reused: int = 0
    seconds: float = 0.0
    warnings: list[str] = []
    error: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return {"status": self.status} | msgspec.structs.asdict(self)

    def closing_lines(self) -> list[str]:
        figures = [
            f"{plural(self.rows_in, 'row')} in"
            + f" ({byte_size(self.text_bytes)})" * bool(self.text_bytes),
            f"{self.rows_out:,} out",
            plural(self.tokens, "token"),
            f"{self.rows_truncated:,} truncated",
            f"{self.unknown_tokens:,} unknown",
            plural(self.dropped_characters, "dropped character"),
        ]
        if self.rows_filtered:
            figures.append(f"{self.rows_filtered:,} filtered out")
        if self.loss_tokens:
            figures.append(f"{percent(self.loss_tokens / self.tokens)} with loss")
        if self.rows_null:
            figures.append(plural(self.rows_null, "null text"))
        if self.padding_tokens:
            stored = self.tokens + self.padding_tokens
            figures.append(f"{percent(self.padding_tokens / stored)} padding")
        outcome = "complete" if self.status == "complete" else "this rank's share is complete"
        shards = f"{plural(self.shards_run, 'shard')} run, {self.shards_reused:,} reused"
        return [f"{outcome} in {self.seconds:.1f} s: {shards}", ", ".join(figures)]
