"""The descriptions of inputs and their shards, which an output's plan keeps."""

import msgspec

from tokshard.storage.base import FileInfo


class Extent(msgspec.Struct, frozen=True, omit_defaults=True):
    """A range of one file."""

    start: int
    stop: int
    """With `start`, in the format's own unit: row groups, record batches or bytes."""
    text_bytes: int
    """An estimate."""
    first_row: int = 0
    first_line: int = 1
    bare_quotes: bool = False
    """Whether the quotes of a TSV file are text. Only a look at the whole file may tell."""


class Shard(msgspec.Struct, frozen=True):
    """All that a worker on any machine needs, with the job, to read a range of an input."""

    input: FileInfo
    fingerprint: str
    format: str
    extent: Extent = msgspec.field(name="span")

    @property
    def key(self) -> str:
        """With the job's settings, decides the rows that are read, wherever the file lies."""
        return f"{self.fingerprint}:{self.format}:{self.extent.start}:{self.extent.stop}"


class Survey(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one input holds."""

    fingerprint: str
    """A digest of the content alone, so a touched or copied file keeps it."""
    shards: list[Shard]
    """In row order. A file with no rows has none."""
    kept: bytes = b""
    """The types of the kept columns that the file has, as an Arrow schema, for `kept_schema`."""
    absent: dict[str, str] = {}
    """Kept keys that no JSON row has, each with the error to give if no other file has it."""
