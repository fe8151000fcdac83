"""Cuts a stream of rows by their size, so that a part does not show how they were batched."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tokshard.base.arrays import row_bytes

_ROW_OVERHEAD = 8


@dataclass
class Slices:
    """Neighbouring rows, as slices of the batches that they came in."""

    slices: list[pa.RecordBatch] = field(default_factory=list)
    size: int = 0


def rebatch(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[Slices]:
    """Each result ends with the row that brings its content to `size` bytes."""
    gathered = Slices()
    for batch in batches:
        ends = np.cumsum(sum(map(row_bytes, batch.columns), np.full(len(batch), _ROW_OVERHEAD)))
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
