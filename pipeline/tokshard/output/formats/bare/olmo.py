"""The files of OLMo and dolma: ids in a .npy that has no NumPy header, and a .csv.gz of the rows.

A line of that index holds a row's start and end, its name, its file's name and its row there.
"""

import csv
import gzip
import io
import os
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from tokshard.base.arrays import IdType, Integers, lengths_of, starts_of
from tokshard.base.wording import one_line
from tokshard.output.formats.bare import BareSink, narrowed, write_array
from tokshard.output.formats.base import Batches, Files

_LINES_AT_ONCE = 1 << 16


class OlmoSink(BareSink):
    def write(self, batches: Batches, schema: pa.Schema, files: Files) -> None:
        data, index = files

        def lines() -> Iterator[tuple[int, int, int, str, int]]:
            """Writes the ids on the way."""
            tokens = rows = 0
            for batch in batches:
                write_array(data, narrowed(batch, self.unsigned_type()))
                starts = (tokens + starts_of(lengths_of(batch["input_ids"]))).tolist()
                inputs = batch["source_file"].to_pylist()
                shown = {name: one_line(os.path.basename(name)) for name in set(inputs)}
                names = range(rows, rows := rows + len(batch))
                places = map(shown.__getitem__, inputs), batch["source_row"].to_pylist()
                yield from zip(starts[:-1], starts[1:], names, *places, strict=True)
                tokens = starts[-1]

        # A gzip file may have many members. One for each so many lines hides how rows were batched.
        all_lines = lines()
        while some := list(islice(all_lines, _LINES_AT_ONCE)):
            csv.writer(text := io.StringIO(), lineterminator="\n").writerows(some)
            index.write(gzip.compress(text.getvalue().encode(), 1, mtime=0))

    def open_ids(self, files: Files) -> tuple[IdType, Iterator[Integers]]:
        # No header gives the ids' size, but the size of the file and their number do.
        tokens = sum(int(lengths.sum()) for lengths in _lengths(files[1]))
        is_wide = files[0].seek(0, 2) > 2 * tokens
        files[0].seek(0)
        return np.dtype("<u4" if is_wide else "<u2"), _lengths(files[1])


def _lengths(index: BinaryIO) -> Iterator[Integers]:
    index.seek(0)
    with gzip.open(index) as lines:
        while some := [line.split(b",", 2) for line in islice(lines, _LINES_AT_ONCE)]:
            yield np.array([int(end) - int(start) for start, end, _ in some])
