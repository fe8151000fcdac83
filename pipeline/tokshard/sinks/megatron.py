"""Megatron's indexed dataset: the ids back to back in a .bin, and where each row lies in a .idx."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.errors import TokenizerError
from tokshard.shaping.block import BLOCK_TOKENS
from tokshard.sinks.base import Sink
from tokshard.tables.arrays import (
    flat_values,
    lengths_of,
    slices_by_weight,
    starts_of,
    to_arrow,
    to_lists,
)

# Magic, version, the ids' type, the number of sequences, the number of document borders.
_HEADER = struct.Struct("<9sQBQQ")
_MAGIC, _VERSION = b"MMIDIDX\0\0", 1
_UINT16, _INT32 = 8, 4
_ID_TYPES: dict[int, np.dtype[Any]] = {_UINT16: np.dtype("<u2"), _INT32: np.dtype("<i4")}
_UINT16_VOCABULARY = 65_500
"""Megatron's own preprocessing takes 16 bits for a vocabulary smaller than this."""


class MegatronSink(Sink):
    def write(
        self, batches: Iterable[pa.RecordBatch], schema: pa.Schema, files: Sequence[BinaryIO]
    ) -> None:
        data, index = files
        type_code = _UINT16 if self.id_limit and self.id_limit < _UINT16_VOCABULARY else _INT32
        id_type = _ID_TYPES[type_code]
        lengths = [np.empty(0, np.int32)]
        for batch in batches:
            column = batch.column("input_ids")
            ids = flat_values(column)
            if (largest := ids.max(initial=0)) > np.iinfo(id_type).max:
                raise TokenizerError(
                    f"the tokenizer's template has the id {largest:,}, which is outside its "
                    "vocabulary and too large for Megatron's 16 bits. Correct the tokenizer file."
                )
            data.write(ids.astype(id_type, copy=False).view(np.uint8).data)
            lengths.append(lengths_of(column))
        write_index(index, np.concatenate(lengths), type_code)

    def read(
        self, files: Sequence[BinaryIO], columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        data, index = files
        lengths, id_type = _read_index(index)
        for rows in slices_by_weight(lengths + 1, BLOCK_TOKENS):
            starts = starts_of(lengths[rows])
            ids = _read_array(data, id_type, int(starts[-1])).astype(np.int32)
            yield pa.RecordBatch.from_arrays([to_lists(starts, to_arrow(ids))], ["input_ids"])

    def listings(self, prefixes: Sequence[str]) -> dict[str, bytes]:
        lines = "".join(f"{prefix}\n" for prefix in prefixes)
        return {"prefixes.txt": lines.encode(errors="surrogateescape")}


def write_index(file: BinaryIO, lengths: NDArray[np.int32], type_code: int) -> None:
    """Each row is one sequence, and each sequence one document."""
    count = len(lengths)
    file.write(_HEADER.pack(_MAGIC, _VERSION, type_code, count, count + 1))
    file.write(lengths.astype("<i4").tobytes())
    file.write((starts_of(lengths)[:-1] * _ID_TYPES[type_code].itemsize).astype("<i8").tobytes())
    file.write(np.arange(count + 1, dtype="<i8").tobytes())


def _read_index(file: BinaryIO) -> tuple[NDArray[np.int64], np.dtype[Any]]:
    magic, version, type_code, count, _ = _HEADER.unpack(
        file.read(_HEADER.size).ljust(_HEADER.size)
    )
    if (magic, version) != (_MAGIC, _VERSION) or type_code not in _ID_TYPES:
        raise ValueError("the .idx file has no Megatron header")
    lengths = _read_array(file, np.dtype("<i4"), count).astype(np.int64)
    if lengths.min(initial=0) < 0:
        raise ValueError("the .idx file holds a negative length")
    return lengths, _ID_TYPES[type_code]


def _read_array(file: BinaryIO, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
    """Checks `count` against the file first, since a damaged one could ask for any memory."""
    start, size = file.tell(), count * dtype.itemsize
    if start + size > file.seek(0, 2):
        raise ValueError("the file is shorter than the index says")
    file.seek(start)
    return np.frombuffer(file.read(size), dtype)
