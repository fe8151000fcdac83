"""A receipt records that a task was finished, and what it wrote."""

from collections.abc import Iterable

import msgspec

from tokshard.base.counts import Counts, add_up
from tokshard.base.rows import BadRow
from tokshard.storage.folder import STATE

SIDECARS = f"{STATE}/sidecars"
"""The folder of what tasks write besides parts, such as a shard's list of skipped rows."""


class WrittenFile(msgspec.Struct, frozen=True, gc=False):
    path: str
    """Relative to the output folder."""
    bytes: int
    xxh3_128: str


class Receipt(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    key: str
    files: list[WrittenFile]
    stamps: list[str]
    """The files' stamps when they last matched their checksums. An equal stamp spares a read."""
    counts: Counts
    skipped: list[BadRow] = []
    """The first skipped rows. If there are more, a sidecar lists them all."""
    examples: dict[str, str] = {}
    rows_by_file: list[int] = []
    """For a shard of several files, the output rows of each."""
    by_source: list[tuple[int, int]] = []
    """For a part of a mix, its documents and tokens from each source."""

    @property
    def part_files(self) -> list[WrittenFile]:
        """Empty if the task gave no rows."""
        return [file for file in self.files if not file.path.startswith(SIDECARS)]


def total(receipts: Iterable[Receipt]) -> Counts:
    return add_up(receipt.counts for receipt in receipts)
