"""What a format's module provides, and what it is given."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Protocol, TypeVar, cast

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.base.rows import OnBadRow
from tokshard.inputs.columns import Columns, Found, Partition
from tokshard.inputs.features import Features, class_labels, class_names
from tokshard.inputs.model import Extent
from tokshard.inputs.wanted import Wanted
from tokshard.options.job import LEAST_SHARD_BYTES, RowOptions
from tokshard.storage.base import FileInfo

T = TypeVar("T")

HEAD_BYTES = 1 << 16
BATCH_BYTES = 1 << 20
BATCH_ROWS = 8192
CAUTIOUS_ROWS = 256
"""The most rows to unpack at once when their size is not known beforehand."""
_LEAST_PORTION_BYTES = 1 << 12
MAX_ROW_BYTES = 256 << 20
FAULTS = "why the row is bad"
"""The key of a column of `RawRows`, for what makes a row bad only if the job chooses that row."""


def oversized() -> str:
    return f"the row is larger than {MAX_ROW_BYTES / 2**20:g} MiB, the limit"


def why_not_utf8(error: UnicodeError) -> str:
    """Completes a sentence such as "the text ..."."""
    if isinstance(error, UnicodeDecodeError):
        found = error.object[error.start : error.start + 3]
        if not re.fullmatch(rb"\xed[\xa0-\xbf][\x80-\xbf]", found):
            return f"is not valid UTF-8 (byte 0x{found[0]:02x} at position {error.start:,})"
        surrogate = found.decode("utf-8", "surrogatepass")
    else:
        assert isinstance(error, UnicodeEncodeError)
        surrogate = error.object[error.start]
    return f"has a lone surrogate (U+{ord(surrogate):04X}), which is not valid in UTF-8"


class OpenInput:
    """An open input, and the options that it is read with."""

    def __init__(
        self,
        file: BinaryIO,
        input: FileInfo,
        options: RowOptions,
        wanted: list[Wanted],
        partition: Partition | None = None,
        least_shard_bytes: int = LEAST_SHARD_BYTES,
        kept: pa.Schema | None = None,
    ) -> None:
        """To read a shard, it needs the `partition` and the `kept` types that planning found."""
        self.file, self.input, self.options, self.kept = file, input, options, kept
        self.name, self.size = input.name, input.size
        self.columns = Columns(options, wanted, input.name, partition)
        self.head = file.read(HEAD_BYTES)
        self.is_small = len(self.head) < HEAD_BYTES
        """Whether `head` is the whole file."""
        self.warnings: list[str] = []
        self._least_shard_bytes = least_shard_bytes
        self._reader: Any = None

    def reader(self, begin: Callable[[], T]) -> T:
        """What `begin` gives for a stream's first shard. Later shards go on with the same one.

        The reader relies on the file's position, so outside `begin` nothing may touch the file.
        """
        if self._reader is None:
            self._reader = begin()
        return cast(T, self._reader)

    def ends_with(self, tail: bytes) -> bool:
        self.file.seek(max(self.size - len(tail), 0))
        return self.file.read(len(tail)) == tail

    @property
    def shard_bytes(self) -> int:
        return self.options.shard_bytes(self.size, self._least_shard_bytes)

    def portion_bytes(self, text_bytes: int) -> int:
        """The size of a shard of a stream that holds this much text."""
        size = self.options.shard_bytes(text_bytes, self._least_shard_bytes)
        return max(size, _LEAST_PORTION_BYTES)


@dataclass(frozen=True)
class Division:
    """How a file divides into shards, and the types of its kept columns."""

    extents: list[Extent]
    kept: dict[str, pa.DataType] = field(default_factory=dict)
    """A kept column that is not among these is text."""
    absent: dict[str, str] = field(default_factory=dict)
    features: Features = field(default_factory=dict)
    format: str | None = None
    """The format that reads the file, if the survey has found it to be another."""

    @classmethod
    def of_typed(
        cls, opened: OpenInput, extents: list[Extent], schema: pa.Schema, found: dict[Wanted, Found]
    ) -> "Division":
        """For a format that has a schema, in which the job's columns were `found`."""
        kept = {w.key: each for w, each in found.items() if w.key in opened.options.keep}
        features = class_labels(schema, {name: each.path for name, each in kept.items()})
        labels = {w.key: each.path for w, each in found.items() if w.holds_classes}
        for names in map(class_names, class_labels(schema, labels).values()):
            extents = [msgspec.structs.replace(each, class_names=names) for each in extents]
        return cls(extents, {name: each.type for name, each in kept.items()}, features=features)


@dataclass(frozen=True)
class RawRows:
    """Rows as a format stores them: any number, of any type of text, and not yet validated."""

    columns: dict[str, pa.Array]
    """By their keys. Those that the file lacks are left out."""
    rows: NDArray[np.int64]
    lines: NDArray[np.int64] | None = None

    def __getitem__(self, rows: slice) -> "RawRows":
        columns = {name: array[rows] for name, array in self.columns.items()}
        return RawRows(columns, self.rows[rows], None if self.lines is None else self.lines[rows])


class Format(Protocol):
    def survey(self, opened: OpenInput) -> Division:
        """Checks the job's columns and divides the file."""

    def read(self, opened: OpenInput, extent: Extent, on_bad_row: OnBadRow) -> Iterator[RawRows]:
        """Streams one of the extents that `survey` gave."""


def gather(portions: Iterable[Extent], target: int) -> list[Extent]:
    """Joins neighbouring extents into larger ones, each as near to `target` bytes as they allow."""
    extents: list[Extent] = []
    for portion in portions:
        if extents and extents[-1].text_bytes + portion.text_bytes // 2 < target:
            last = extents.pop()
            text_bytes = last.text_bytes + portion.text_bytes
            portion = Extent(last.start, portion.stop, text_bytes, last.first_row, last.first_line)
        extents.append(portion)
    return extents


def portions(total: int, size: int) -> list[tuple[int, int]]:
    """Divides the positions from 0 to about `total`. The last portion takes whatever is left."""
    starts = range(0, total, size)
    return list(zip(starts, [*starts[1:], sys.maxsize], strict=True))


def numbered(batch: pa.RecordBatch, found: dict[Wanted, Found], first_row: int) -> RawRows:
    columns = {wanted.key: each.values(batch) for wanted, each in found.items()}
    return RawRows(columns, np.arange(first_row, first_row + batch.num_rows, dtype=np.int64))


def direct(array: pa.Array) -> pa.Array:
    """The same values, with a dictionary or views expanded, and no extension type."""
    if isinstance(array, pa.ExtensionArray):
        return direct(array.storage)
    if pa.types.is_dictionary(array.type):
        # Arrow cannot take from views, which is how polars stores its categories.
        return direct(array.dictionary).take(array.indices)
    if array.type == pa.string_view():
        return array.cast(pa.large_string())
    if array.type == pa.binary_view():
        return array.cast(pa.large_binary())
    return array
