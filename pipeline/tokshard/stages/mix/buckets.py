"""The temporary files of a mix, in which documents lie grouped by bucket.

A file is a series of *sections*, each as much as a worker holds at once. A section is an Arrow
record batch for each bucket that it has documents for. The file ends with a table of where these
lie, which has a line for each bucket and a column for each section, and then where the
schema and that table start. So any bucket can be read without the others.
"""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from tokshard.base.arrays import (
    Integers,
    flat_values,
    lengths_of,
    slices_by_weight,
    starts_of,
    to_arrow,
    to_lists,
)
from tokshard.shaping.block import BLOCK_TOKENS, Block
from tokshard.stages.mix.pile import Pile


class BucketWriter:
    def __init__(self, file: BinaryIO, bucket_count: int) -> None:
        self._file = file
        self._bucket_count = bucket_count
        self._sections: list[Integers] = []
        self._schema = b""
        self._position = 0

    def add_section(self, pile: Pile, buckets: Integers) -> None:
        """`buckets` has each row's bucket."""
        order = buckets.argsort(kind="stable")
        firsts = buckets[order].searchsorted(np.arange(self._bucket_count + 1))
        tokens = np.diff(starts_of(pile.lengths[order])[firsts])
        sizes = np.zeros(self._bucket_count, np.int64)
        # A few buckets at a time, so that their tokens stay in the processor's cache.
        for some in slices_by_weight(tokens, BLOCK_TOKENS):
            batch = _to_batch(pile.take(order[firsts[some.start] : firsts[some.stop]]))
            self._schema = bytes(batch.schema.serialize())
            borders = firsts[some.start : some.stop + 1] - firsts[some.start]
            for at in np.flatnonzero(np.diff(borders)).tolist():
                rows = batch[borders[at] : borders[at + 1]]
                sizes[some.start + at] = self._file.write(rows.serialize())
        self._sections.append(self._position + starts_of(sizes))
        self._position += int(sizes.sum())

    def close(self) -> None:
        table = np.array(self._sections, "<i8").T
        ending = np.array([self._position, len(self._schema), len(self._sections)], "<i8")
        self._file.write(self._schema + table.tobytes() + ending.tobytes())


class BucketFile:
    """Where the buckets from `first` up to `stop` lie in one file."""

    def __init__(self, file: BinaryIO, first: int, stop: int) -> None:
        file.seek(-24, 2)
        schema_start, schema_size, sections = np.frombuffer(file.read(24), "<i8").tolist()
        file.seek(schema_start)
        self._schema = file.read(schema_size)
        file.seek(schema_start + schema_size + 8 * sections * first)
        table = np.frombuffer(file.read(8 * sections * (stop + 1 - first)), "<i8")
        self._table = table.reshape(stop + 1 - first, sections)
        self._first = first

    def ranges(self, bucket: int) -> list[tuple[int, int]]:
        starts, stops = self._table[bucket - self._first :][:2].tolist()
        return [(start, stop) for start, stop in zip(starts, stops, strict=True) if stop > start]

    def read(self, file: BinaryIO, bucket: int) -> Iterator[Block]:
        schema = pa.ipc.read_schema(pa.py_buffer(self._schema))
        for start, stop in self.ranges(bucket):
            file.seek(start)
            yield _to_block(pa.ipc.read_record_batch(pa.py_buffer(file.read(stop - start)), schema))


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
