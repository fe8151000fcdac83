"""Megatron's indexed dataset: the ids in a .bin, and where each row lies in a .idx."""

import struct
from collections.abc import Iterator
from typing import IO, BinaryIO

import numpy as np
import pyarrow as pa

from tokshard.base.arrays import IdType, Integers, lengths_of, starts_of
from tokshard.output.formats.bare import BareSink, narrowed, read_arrays, set_aside, write_array
from tokshard.output.formats.base import Batches, Files

# Magic, version, the ids' type, the number of sequences, the number of document borders.
_HEADER = struct.Struct("<9sQBQQ")
_MAGIC, _VERSION = b"MMIDIDX\0\0", 1
_UINT16, _INT32 = 8, 4
_ID_TYPES: dict[int, IdType] = {_UINT16: np.dtype("<u2"), _INT32: np.dtype("<i4")}
_LENGTH_TYPE = np.dtype("<i4")
_UINT16_VOCABULARY = 65_500
"""Megatron's own preprocessing takes 16 bits for a vocabulary smaller than this."""


class MegatronSink(BareSink):
    def write(self, batches: Batches, schema: pa.Schema, files: Files) -> None:
        data, index = files
        type_code = _UINT16 if self.vocabulary.id_limit < _UINT16_VOCABULARY else _INT32
        with set_aside() as lengths:
            for batch in batches:
                write_array(data, narrowed(batch, _ID_TYPES[type_code]))
                write_array(lengths, lengths_of(batch.column("input_ids")), _LENGTH_TYPE)
            write_index(index, lengths, type_code)

    def open_ids(self, files: Files) -> tuple[IdType, Iterator[Integers]]:
        header = files[1].read(_HEADER.size).ljust(_HEADER.size)
        magic, version, type_code, count, _ = _HEADER.unpack(header)
        if (magic, version) != (_MAGIC, _VERSION) or type_code not in _ID_TYPES:
            raise ValueError("the .idx file has no Megatron header")
        lengths = read_arrays(files[1], _LENGTH_TYPE, count)
        return _ID_TYPES[type_code], (some.astype(np.int64) for some in lengths)


def type_code_of(id_bytes: int) -> int:
    return _UINT16 if id_bytes == 2 else _INT32


def write_index(file: BinaryIO, lengths: IO[bytes], type_code: int) -> None:
    """Each row is one sequence, and each sequence one document. `lengths` holds their int32s."""
    count = lengths.seek(0, 2) // _LENGTH_TYPE.itemsize

    def all_lengths() -> Iterator[Integers]:
        lengths.seek(0)
        return read_arrays(lengths, _LENGTH_TYPE, count)

    file.write(_HEADER.pack(_MAGIC, _VERSION, type_code, count, count + 1))
    for some in all_lengths():
        write_array(file, some)
    position = 0
    for some in all_lengths():
        starts = position + starts_of(some) * _ID_TYPES[type_code].itemsize
        write_array(file, starts[:-1], "<i8")
        position = int(starts[-1])
    position = 0
    for some in all_lengths():
        write_array(file, np.arange(position, position := position + len(some)), "<i8")
    write_array(file, np.array([count]), "<i8")
