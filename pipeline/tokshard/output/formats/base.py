"""What every format provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.base.arrays import (
    IdType,
    Integers,
    flat_values,
    lengths_of,
    starts_of,
    to_arrow,
    to_lists,
)
from tokshard.base.columns import is_ids_column
from tokshard.base.part_formats import PartFormat

Batches = Iterable[pa.RecordBatch]
Files = Sequence[BinaryIO]
"""Those of one part, in the order of its format's suffixes."""


class Vocabulary(NamedTuple):
    """What the formats of bare ids need to know of the tokenizer."""

    id_limit: int = 1 << 31
    """One more than the largest id."""
    name: str = ""
    eos: int | None = None
    """The id that ends every document, if there is one."""


class RowEnds(NamedTuple):
    lengths: Integers
    last_ids: NDArray[Any]
    """Of the rows that are not empty."""

    @classmethod
    def of(cls, starts: Integers, ids: NDArray[Any]) -> "RowEnds":
        lengths = np.diff(starts)
        return cls(lengths, ids[starts[1:][lengths > 0] - 1])

    def has_last_id(self, id: int) -> NDArray[np.bool_]:
        """Which rows have this as their last id."""
        found = self.lengths > 0
        found[self.lengths > 0] = self.last_ids == id
        return found


def with_id_type(schema: pa.Schema, id_type: IdType) -> pa.Schema:
    """As int16, a column holds each id's low 16 bits."""
    ids = pa.list_(pa.from_numpy_dtype(id_type))
    return pa.schema(field.with_type(ids) if is_ids_column(field) else field for field in schema)


class Sink(ABC):
    """Writes and reads the parts of one format."""

    measures_damaged_files_safely = False
    """True if a part is one file, on which `read_row_ends` and `read_lengths` do no worse than to
    raise, whatever it holds. They may then use only its `read` and `seek`."""

    def __init__(self, format: PartFormat, vocabulary: Vocabulary) -> None:
        self.format = format
        self.vocabulary = vocabulary

    @abstractmethod
    def write(self, batches: Batches, schema: pa.Schema, files: Files) -> None:
        """Writes a part, using nothing of the files but `write` and `closed`.

        The batches have the `schema`, or its `compact_schema`. The bytes depend on the rows and on
        that choice alone, not on how the rows are cut into batches.
        """

    def compact_schema(self, schema: pa.Schema, id_type: IdType) -> pa.Schema:
        """The form in which batches cost the least to make and to write, if ids are held so."""
        return schema

    @abstractmethod
    def read(
        self, files: Files, columns: Sequence[str] | None = None, first_row: int = 0
    ) -> Iterator[pa.RecordBatch]:
        """Streams a part from seekable files. Damage raises OSError or ValueError, if it shows."""

    def read_schema(self, files: Files) -> pa.Schema:
        return next(self.read(files)).schema

    def read_checked(
        self, files: Files, per_token: Sequence[str], per_row: Sequence[str], id_type: IdType
    ) -> Iterator[pa.RecordBatch]:
        """For a caller that has checked the part's checksum, which allows a format a quicker way.

        The first of the columns `per_token` has the ids. They come as lists of int32, or of int16
        that holds each id's low 16 bits. The columns come in any order, and without metadata.
        """
        for batch in self.read(files, [*per_token, *per_row]):
            ids = flat_values(batch[0]).astype(id_type, copy=False)
            lists = to_lists(starts_of(lengths_of(batch[0])), to_arrow(ids))
            yield pa.RecordBatch.from_arrays([lists, *batch.columns[1:]], batch.schema.names)

    def read_ids(self, files: Files, id_type: IdType) -> Iterator[pa.Array]:
        """`read_checked`, of the ids alone."""
        return (batch[0] for batch in self.read_checked(files, ["input_ids"], [], id_type))

    def read_row_ends(self, files: Files) -> Iterator[RowEnds]:
        """Like `read_ids`, for a caller that needs even less."""
        for rows in self.read_ids(files, np.dtype(np.int32)):
            yield RowEnds.of(starts_of(lengths_of(rows)), flat_values(rows))

    def read_lengths(self, files: Files) -> Iterator[Integers]:
        """The rows' lengths. They rest on the format's index files alone, if it has any."""
        return (ends.lengths for ends in self.read_row_ends(files))

    def check(self, schema: pa.Schema) -> None:  # noqa: B027 - most formats store any column
        """Raises UsageError for a column that the format cannot store."""
