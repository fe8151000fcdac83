"""A receipt records that a task was finished, and what it wrote."""

from collections.abc import Iterable

import msgspec

from tokshard.base.counts import Counts, add_up
from tokshard.storage.folder import STATE

SIDECARS = f"{STATE}/sidecars"
"""The folder of what tasks write besides parts, such as a shard's list of skipped rows."""


class WrittenFile(msgspec.Struct, frozen=True, gc=False):
    path: str
    """Relative to the output folder."""
    bytes: int
    xxh3_128: str


class Receipt(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A stage's subclass may add fields, which `Written.details` fills."""

    key: str
    files: list[WrittenFile]
    stamps: list[str]
    """The files' stamps when they last matched their checksums. An equal stamp spares a read."""
    counts: Counts

    @property
    def part_files(self) -> list[WrittenFile]:
        """Empty if the task gave no rows."""
        return [file for file in self.files if not file.path.startswith(SIDECARS)]


def total(receipts: Iterable[Receipt]) -> Counts:
    return add_up(receipt.counts for receipt in receipts)
