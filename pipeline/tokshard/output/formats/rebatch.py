"""Cuts a stream of rows by their size, so that a part does not show how they were batched."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tokshard.base.arrays import Integers, lengths_of, row_bytes
from tokshard.base.columns import is_ids_column

_ROW_OVERHEAD = 8


@dataclass
class Slices:
    """Neighbouring rows, as slices of the batches that they came in."""

    slices: list[pa.RecordBatch] = field(default_factory=list)
    size: int = 0


def rebatch(batches: Iterable[pa.RecordBatch], schema: pa.Schema, size: int) -> Iterator[Slices]:
    """Each result ends with the row that brings its content to `size` bytes."""
    gathered = Slices()
    for batch in batches:
        ends = _row_sizes(batch, schema).cumsum()
        start = taken = 0
        while start < len(batch):
            stop = min(int(ends.searchsorted(taken + size - gathered.size)) + 1, len(batch))
            gathered.slices.append(batch.slice(start, stop - start))
            gathered.size += int(ends[stop - 1]) - taken
            start, taken = stop, int(ends[stop - 1])
            if gathered.size >= size:
                yield gathered
                gathered = Slices()
    if gathered.slices:
        yield gathered


def _row_sizes(batch: pa.RecordBatch, schema: pa.Schema) -> Integers:
    """A compact batch counts as what it stands for, so that it is cut at the same rows."""
    sizes = np.full(len(batch), _ROW_OVERHEAD)
    present = batch.schema.names
    for declared in schema:
        if declared.name in present and not is_ids_column(declared):
            sizes += row_bytes(batch.column(declared.name))
        else:
            ids = batch.column(declared.name if declared.name in present else "input_ids")
            sizes += lengths_of(ids).astype(np.int64) * declared.type.value_type.byte_width
    return sizes
