"""The temporary files of a mix, in which documents lie by group of buckets (see `passes.py`).

A file is a series of *sections*, each as much as a worker holds at once. A section has a *batch*
for each group that it has documents for. That is an Arrow record batch of their lengths and other
row columns, followed by each token column as it lies in memory, since Arrow would first copy it.
Only offsets are encoded, as differences, since they would take most of the file. They come last.
The file ends with the schema, a directory of the batches, and where those two lie. So any group can
be read without the others.

The files are not synced, since most are removed before they would reach the disk. So the directory
and each batch have a checksum, which shows any damage from a power cut.
"""

import struct
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64, xxh3_64_intdigest

from tokshard import _columns
from tokshard.base.arrays import (
    Integers,
    slices_by_weight,
    starts_of,
    to_arrow,
    to_numpy,
)
from tokshard.errors import DataError
from tokshard.shaping.block import Block
from tokshard.stages.mix import passes
from tokshard.stages.mix.pile import Pile
from tokshard.storage.folder import Folder

_LENGTH, _OFFSETS = " length", "offset_mapping"
_BATCH = np.dtype([("group", "<i8"), ("start", "<i8"), ("size", "<i8"), ("checksum", "<u8")])
_ENDING = struct.Struct("<QQQ")
"""The sizes of the schema and the directory, and the checksum of both."""
_Place = tuple[int, int, int]
"""The start, size and checksum of some bytes."""
_ROWS_AT_ONCE = 1 << 13
"""The row columns of about so many rows are copied together, since each copy is slow to begin."""
_LEAST_GAP = 256
"""A file's range of groups is only divided where it lacks this many in a row."""


class GroupWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._piles: list[Pile] = []
        self._groups: list[Integers] = []
        self._held_bytes = 0
        self._directory: list[tuple[int, int, int, int]] = []
        self._schema = b""
        self._position = 0

    def add(self, pile: Pile, groups: Integers, size: int) -> None:
        """`groups` has each row's group, and `size` is what the pile takes in memory."""
        self._piles.append(pile)
        self._groups.append(groups)
        self._held_bytes += size
        if self._held_bytes >= passes.SECTION_BYTES:
            self._write_section()

    def close(self) -> list[tuple[int, int]]:
        """Returns a few ranges that hold all the file's groups, as their starts and stops."""
        if self._piles:
            self._write_section()
        directory = np.array(self._directory, _BATCH)
        both = self._schema + directory.tobytes()
        self._file.write(
            both + _ENDING.pack(len(self._schema), directory.nbytes, xxh3_64_intdigest(both))
        )
        groups = np.sort(directory["group"])
        runs = np.split(groups, np.flatnonzero(np.diff(groups) > _LEAST_GAP) + 1)
        return [(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]

    def _write_section(self) -> None:
        pile, groups = Pile.joined(self._piles), np.concatenate(self._groups)
        self._piles, self._groups, self._held_bytes = [], [], 0
        order = groups.argsort(kind="stable")
        firsts = np.flatnonzero(np.diff(groups[order], prepend=-1, append=-1))
        for some in slices_by_weight(np.diff(firsts), _ROWS_AT_ONCE):
            borders = firsts[some.start : some.stop + 1]
            rows = order[borders[0] : borders[-1]]
            self._write_groups(pile, rows, groups[rows], borders - borders[0])

    def _write_groups(
        self, pile: Pile, rows: Integers, groups: Integers, borders: Integers
    ) -> None:
        """Copies one group's tokens at a time, so that they stay in the processor's cache."""
        row_columns, names = _row_columns(pile, rows), _in_order(pile.blocks[0])
        self._schema = bytes(row_columns.schema.serialize())
        pieces = pile.tokens_in_pieces(rows, borders)
        for (start, stop), tokens in zip(pairwise(borders), pieces, strict=True):
            values = (_stored(name, tokens[name]) for name in names)
            self._write_batch(groups[start], row_columns[start:stop].serialize(), *values)

    def _write_batch(self, group: int, *pieces: Any) -> None:
        checksum, start = xxh3_64(), self._position
        for piece in pieces:
            checksum.update(piece)
            self._position += self._file.write(piece)
        self._directory.append((group, start, self._position - start, checksum.intdigest()))


class GroupReader:
    """Reads some groups from some files. Documents come in the order in which they were added."""

    def __init__(self, folder: Folder, paths: list[str], groups: range) -> None:
        self._folder = folder
        self._schemas: dict[str, pa.Schema] = {}
        directories = folder.for_each(partial(self._read_directory, groups), paths)
        self._paths = np.repeat(
            np.array(paths, object), [len(directory) for directory in directories]
        )
        self._directory = np.concatenate([np.empty(0, _BATCH), *directories])

    def read(self, group: int) -> Iterator[tuple[Block, int]]:
        """Gives each block with its size in bytes, and holds at most half a section at once."""
        wanted = self._directory["group"] == group
        paths, batches = self._paths[wanted], self._directory[wanted]
        for some in slices_by_weight(batches["size"], passes.SECTION_BYTES // 2):
            places: dict[str, list[_Place]] = {}
            for path, batch in zip(paths[some], batches[some].tolist(), strict=True):
                places.setdefault(path, []).append(batch[1:])
            contents = self._folder.for_each(partial(self._read_batches, places), places)
            for path, own in zip(places, contents, strict=True):
                yield from (_to_block(batch, self._schemas[path]) for batch in own)

    def _read_directory(self, groups: range, path: str) -> NDArray[Any]:
        with self._folder.open(path) as file:
            stop = file.seek(-_ENDING.size, 2)
            schema_size, directory_size, checksum = _ENDING.unpack(file.read(_ENDING.size))
            size = min(schema_size + directory_size, stop)
            content = self._checked(file, path, (stop - size, size, checksum))
        self._schemas[path] = pa.ipc.read_schema(pa.py_buffer(content[:schema_size]))
        directory = np.frombuffer(content[schema_size:], _BATCH)
        return directory[(directory["group"] >= groups.start) & (directory["group"] < groups.stop)]

    def _read_batches(self, places: dict[str, list[_Place]], path: str) -> list[bytes]:
        with self._folder.open(path) as file:
            return [self._checked(file, path, place) for place in places[path]]

    def _checked(self, file: BinaryIO, path: str, place: _Place) -> bytes:
        start, size, checksum = place
        file.seek(start)
        if xxh3_64_intdigest(content := file.read(size)) != checksum:
            self._folder.delete([path])
            raise DataError(
                f"the temporary file {self._folder.url(path)} was damaged, as by a power cut, and "
                "is now removed. Run the same command again."
            )
        return content


def _in_order(block: Block) -> list[str]:
    """With the widest first, each token column is aligned, with no padding."""
    columns = block.per_token
    return sorted(columns, key=lambda name: (name == _OFFSETS, -columns[name].itemsize))


def _stored(name: str, values: NDArray[Any]) -> NDArray[Any] | bytes:
    return _columns.encode_deltas([values.view(np.int32)]) if name == _OFFSETS else values


def _row_columns(pile: Pile, rows: Integers) -> pa.RecordBatch:
    """The schema's metadata lists the token columns and their types."""
    first = pile.blocks[0]
    types = {name: first.per_token[name].dtype.str for name in _in_order(first)}
    columns = {_LENGTH: to_arrow(pile.lengths[rows])} | pile.row_columns_of(rows)
    return pa.RecordBatch.from_arrays([*columns.values()], [*columns], metadata=types)


def _to_block(batch: bytes, schema: pa.Schema) -> tuple[Block, int]:
    """Also gives what it takes in memory."""
    reader, size = pa.BufferReader(batch), len(batch)
    lengths, *others = pa.ipc.read_record_batch(pa.ipc.read_message(reader), schema).columns
    starts, per_token = starts_of(to_numpy(lengths)), {}
    for name, type_name in schema.metadata.items():
        dtype = np.dtype(type_name.decode())
        if name.decode() == _OFFSETS:
            values, encoded = np.empty(starts[-1], dtype), memoryview(batch)[reader.tell() :]
            _columns.decode_deltas(np.frombuffer(encoded, np.uint8), values.view(np.int32))
            size += values.nbytes
        else:
            values = np.frombuffer(reader.read_buffer(starts[-1] * dtype.itemsize), dtype)
        per_token[name.decode()] = values
    return Block(starts, per_token, dict(zip(schema.names[1:], others, strict=True))), size
