"""The descriptions of inputs and their shards, which an output's plan keeps."""

import json
import sys

import msgspec

from tokshard.base.classes import LabelSurvey
from tokshard.storage.base import FileInfo

SPLIT_NAME = r"\w+(?:\.\w+)*"
"""What a split may be called, if it is to have a folder in an output."""


class Extent(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A range of one file."""

    start: int
    stop: int
    """Both ends are in the format's own unit: row groups, record batches or bytes."""
    text_bytes: int
    """An estimate."""
    first_row: int = 0
    first_line: int = 1
    bare_quotes: bool = False
    """Whether the quotes of a TSV file are text. Only a look at the whole file may tell."""
    decimal_commas: bool = False
    """Whether a CSV file seems to write a half as 0,5, so that 1.234 may be over a thousand."""
    class_names: tuple[str, ...] = ()
    """The names of the classes, if the column of labels is a ClassLabel."""
    portion: tuple[int, int] | None = None
    """For a range that can only be read from its start: the rows that the shard takes of it.

    They are those that start between these two positions: rows of a Parquet row group, or bytes of
    a file's text once decompressed. The last portion of a range stops at `sys.maxsize`.
    """

    @property
    def rows_wanted(self) -> tuple[int, int]:
        return self.portion or (0, sys.maxsize)


class Shard(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """All that a worker on any machine needs, with the job, to read a range of an input."""

    input: FileInfo
    fingerprint: str
    format: str
    extent: Extent = msgspec.field(name="span")
    partition: dict[str, str | None] = {}
    """The columns that the file has from its folders' names."""

    @property
    def key(self) -> str:
        """With the job's settings, decides the rows that are read, wherever the file lies."""
        bounds = (self.extent.start, self.extent.stop, *(self.extent.portion or ()))
        folders = [json.dumps(self.partition)] if self.partition else []
        return ":".join((self.fingerprint, self.format, *map(str, bounds), *folders))

    @property
    def stream(self) -> str | None:
        """Names the range that this shard is a portion of, if it is one."""
        return self.extent.portion and f"{self.input.name}:{self.fingerprint}:{self.extent.start}"


class Survey(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What one input holds."""

    fingerprint: str
    """A digest of the content alone, so a touched or copied file keeps it."""
    shards: list[Shard]
    """In row order. A file with no rows has none."""
    kept: bytes = b""
    """The types of the kept columns that the file has, as an Arrow schema, for `kept_schema`."""
    absent: dict[str, str] = {}
    """Keys that no JSON row has, each with the error to give if no other file has it."""
    warnings: list[str] = []
    """They are kept, so that a rerun which opens no file warns as the first run did."""
    labels: LabelSurvey | None = None

    def of(self, file: FileInfo) -> "Survey":
        """This survey for a file with the same content."""
        if all(shard.input == file for shard in self.shards[:1]):
            return self
        shards = [msgspec.structs.replace(shard, input=file) for shard in self.shards]
        return msgspec.structs.replace(self, shards=shards)
