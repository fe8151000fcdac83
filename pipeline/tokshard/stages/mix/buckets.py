"""The temporary files of a mix, in which documents lie by group of buckets (see `passes.py`).

A file is a series of *sections*, each as much as a worker holds at once. A section is an Arrow
record batch for each group that it has documents for. The file ends with the schema, a directory
of the batches, and where those two lie. So any group can be read without the others.

The files are not synced, since most are removed before they would reach the disk. So the directory
and each batch have a checksum, which shows any damage from a power cut.
"""

import struct
from collections.abc import Iterator
from functools import partial
from itertools import chain, pairwise
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tokshard.base.arrays import (
    Integers,
    flat_values,
    lengths_of,
    slices_by_weight,
    starts_of,
    to_arrow,
    to_lists,
)
from tokshard.errors import DataError
from tokshard.shaping.block import BLOCK_TOKENS, Block
from tokshard.stages.mix import passes
from tokshard.stages.mix.pile import Pile
from tokshard.storage.folder import Folder

_BATCH = np.dtype([("group", "<i8"), ("start", "<i8"), ("size", "<i8"), ("checksum", "<u8")])
_ENDING = struct.Struct("<QQQ")
"""The sizes of the schema and the directory, and the checksum of both."""
_Place = tuple[int, int, int]
"""The start, size and checksum of some bytes."""
_LEAST_GAP = 256
"""A file's range of groups is only divided where it lacks this many in a row."""


class GroupWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._blocks: list[Block] = []
        self._groups: list[Integers] = []
        self._held_bytes = 0
        self._directory: list[tuple[int, int, int, int]] = []
        self._schema = b""
        self._position = 0

    def add(self, block: Block, groups: Integers, size: int) -> None:
        """`groups` has each row's group, and `size` is what the block takes in memory."""
        self._blocks.append(block)
        self._groups.append(groups)
        self._held_bytes += size
        if self._held_bytes >= passes.SECTION_BYTES:
            self._write_section()

    def close(self) -> list[tuple[int, int]]:
        """Returns a few ranges that hold all the file's groups, as their starts and stops."""
        if self._blocks:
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
        pile, groups = Pile(self._blocks), np.concatenate(self._groups)
        self._blocks, self._groups, self._held_bytes = [], [], 0
        order = groups.argsort(kind="stable")
        firsts = np.flatnonzero(np.diff(groups[order], prepend=-1, append=-1))
        tokens = np.diff(starts_of(pile.lengths[order])[firsts])
        # A few groups at a time, so that their tokens stay in the processor's cache.
        for some in slices_by_weight(tokens, BLOCK_TOKENS):
            rows = order[firsts[some.start] : firsts[some.stop]]
            batch = _to_batch(pile.take(rows))
            self._schema = bytes(batch.schema.serialize())
            for start, stop in pairwise(firsts[some.start : some.stop + 1] - firsts[some.start]):
                size = self._file.write(data := batch[start:stop].serialize())
                self._directory.append(
                    (groups[rows[start]], self._position, size, xxh3_64_intdigest(data))
                )
                self._position += size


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
            yield from chain(*self._folder.for_each(partial(self._read_batches, places), places))

    def _read_directory(self, groups: range, path: str) -> NDArray[Any]:
        with self._folder.open(path) as file:
            stop = file.seek(-_ENDING.size, 2)
            schema_size, directory_size, checksum = _ENDING.unpack(file.read(_ENDING.size))
            size = min(schema_size + directory_size, stop)
            content = self._checked(file, path, (stop - size, size, checksum))
        self._schemas[path] = pa.ipc.read_schema(pa.py_buffer(content[:schema_size]))
        directory = np.frombuffer(content[schema_size:], _BATCH)
        return directory[(directory["group"] >= groups.start) & (directory["group"] < groups.stop)]

    def _read_batches(self, places: dict[str, list[_Place]], path: str) -> list[tuple[Block, int]]:
        schema = self._schemas[path]
        with self._folder.open(path) as file:
            batches = [pa.py_buffer(self._checked(file, path, place)) for place in places[path]]
        return [(_to_block(pa.ipc.read_record_batch(each, schema)), each.size) for each in batches]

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


_PER_TOKEN = "per token:"


def _to_batch(block: Block) -> pa.RecordBatch:
    columns: dict[str, Any] = {
        _PER_TOKEN + name: to_lists(block.starts, to_arrow(values))
        for name, values in block.per_token.items()
    }
    columns |= {f":{name}": values for name, values in block.per_row.items()}
    return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))


def _to_block(batch: pa.RecordBatch) -> Block:
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    per_token = {
        name.removeprefix(_PER_TOKEN): flat_values(values)
        for name, values in columns.items()
        if name.startswith(_PER_TOKEN)
    }
    per_row = {name[1:]: values for name, values in columns.items() if name.startswith(":")}
    return Block(starts_of(lengths_of(batch.column(0))), per_token, per_row)
