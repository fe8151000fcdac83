"""The formats that hold bare ids, back to back, with an index of where each document ends."""

import contextlib
import tempfile
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import starmap
from typing import IO, Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.base.arrays import (
    IdType,
    Integers,
    flat_values,
    lengths_of,
    slices_by_weight,
    starts_of,
    to_arrow,
    to_lists,
)
from tokshard.errors import TokenizerError
from tokshard.output.formats.base import Files, RowEnds, Sink, with_id_type
from tokshard.shaping.block import BLOCK_TOKENS

_AT_ONCE = 1 << 20


class BareSink(Sink):
    @abstractmethod
    def open_ids(self, files: Files) -> tuple[IdType, Iterator[Integers]]:
        """Moves the first file to its first id. Gives the ids' type, and the rows' lengths."""

    def compact_schema(self, schema: pa.Schema, id_type: IdType) -> pa.Schema:
        return with_id_type(schema, id_type)

    def read(
        self, files: Files, columns: Sequence[str] | None = None, first_row: int = 0
    ) -> Iterator[pa.RecordBatch]:
        return self._batches(files, np.dtype(np.int32), first_row)

    def read_checked(
        self, files: Files, per_token: Sequence[str], per_row: Sequence[str], id_type: IdType
    ) -> Iterator[pa.RecordBatch]:
        return self._batches(files, id_type, first_row=0)

    def read_row_ends(self, files: Files) -> Iterator[RowEnds]:
        return starmap(RowEnds.of, self._rows(files))

    def read_lengths(self, files: Files) -> Iterator[Integers]:
        return self.open_ids(files)[1]

    def _batches(self, files: Files, id_type: IdType, first_row: int) -> Iterator[pa.RecordBatch]:
        for starts, ids in self._rows(files, first_row):
            is_same_size = ids.itemsize == id_type.itemsize
            column = to_lists(starts, to_arrow(ids if is_same_size else ids.astype(id_type)))
            yield pa.RecordBatch.from_arrays([column], ["input_ids"])

    def _rows(self, files: Files, first_row: int = 0) -> Iterator[tuple[Integers, NDArray[Any]]]:
        """Some rows at a time: where each starts, and their ids in the file's own type."""
        id_type, all_lengths = self.open_ids(files)
        for lengths in all_lengths:
            if lengths.min(initial=0) < 0:
                raise ValueError("the index holds a negative length")
            files[0].seek(int(lengths[:first_row].sum()) * id_type.itemsize, 1)
            lengths, first_row = lengths[first_row:], max(first_row - len(lengths), 0)
            for rows in slices_by_weight(lengths + 1, BLOCK_TOKENS):
                starts = starts_of(lengths[rows])
                ids = next(read_arrays(files[0], id_type, int(starts[-1]), whole=True))
                yield starts, self.as_read(ids)

    def as_read(self, ids: NDArray[Any]) -> NDArray[Any]:
        """Undoes what the format does to the order of some whole rows' ids."""
        return ids

    def unsigned_type(self) -> IdType:
        return np.dtype("<u2" if self.vocabulary.id_limit <= 1 << 16 else "<u4")


def narrowed(batch: pa.RecordBatch, id_type: IdType) -> NDArray[Any]:
    """The batch may have int16 that holds each id's low 16 bits."""
    ids = flat_values(batch.column("input_ids"))
    if ids.itemsize == 2:
        return ids.view(np.uint16).astype(id_type, copy=False)
    if (largest := ids.max(initial=0)) > np.iinfo(id_type).max:
        raise TokenizerError(
            f"the tokenizer's template has the id {largest:,}, which is outside its vocabulary and "
            "too large for this format's 16 bits. Correct the tokenizer file."
        )
    return ids.astype(id_type, copy=False)


def write_array(file: IO[bytes], values: NDArray[Any], dtype: Any = None) -> None:
    file.write(np.ascontiguousarray(values, dtype).view(np.uint8).data)


def read_arrays(
    file: IO[bytes], dtype: IdType, count: int, *, whole: bool = False
) -> Iterator[NDArray[Any]]:
    """The next `count` values, a million at a time or `whole`."""
    # A damaged count could ask for any amount of memory.
    start = file.tell()
    if start + count * dtype.itemsize > file.seek(0, 2):
        raise ValueError("the file is shorter than the index says")
    file.seek(start)
    steps = [count] if whole else (min(_AT_ONCE, count - at) for at in range(0, count, _AT_ONCE))
    return (np.frombuffer(file.read(step * dtype.itemsize), dtype) for step in steps)


def write_ends(index: BinaryIO, batch: pa.RecordBatch, tokens_before: int) -> int:
    """Writes each row's end, counted in ids, as 64 bits. Returns the last."""
    starts = tokens_before + starts_of(lengths_of(batch.column("input_ids")))
    write_array(index, starts[1:], "<u8")
    return int(starts[-1])


def lengths_from_ends(index: BinaryIO) -> Iterator[Integers]:
    count, last = index.seek(0, 2) // 8, 0
    index.seek(0)
    for ends in read_arrays(index, np.dtype("<i8"), count):
        yield np.diff(ends, prepend=last)
        last = int(ends[-1])


def set_aside() -> contextlib.AbstractContextManager[IO[bytes]]:
    """Holds what must follow a header that is not yet known. It moves to TMPDIR if it grows."""
    return tempfile.SpooledTemporaryFile(16 << 20)
