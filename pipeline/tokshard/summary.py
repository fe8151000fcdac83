"""What a run reports when it ends."""

from typing import Any, Literal

import msgspec

from tokshard.rows import Counts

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

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return {"status": self.status} | msgspec.structs.asdict(self)

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]
