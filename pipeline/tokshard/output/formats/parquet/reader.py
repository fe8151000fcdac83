"""Reads token columns back from the pages that `pages.py` wrote.

It is many times as fast as pyarrow, which works out each value's nesting levels. It relies on our
columns' pages all ending at the same rows.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard import _columns
from tokshard.base.arrays import IdType, starts_of, to_lists
from tokshard.base.columns import COLUMNS
from tokshard.output.formats.base import RowEnds
from tokshard.output.formats.parquet.chunks import (
    Chunks,
    Page,
    own_chunks,
    pages_in_one_read,
    pages_one_by_one,
)
from tokshard.shaping.block import held_to_arrow, held_type

BATCH_BYTES = 16 << 20


def read_token_columns(
    file: BinaryIO, groups: list[Chunks], names: Sequence[str], id_type: IdType
) -> Iterator[pa.RecordBatch]:
    """`names` begin with the column of ids, and the others have a value for each of those."""
    types = [id_type, *map(held_type, names[1:])]
    most_tokens = BATCH_BYTES // sum(each.itemsize for each in types)
    for chunks in groups:
        columns = [pages_in_one_read(file, chunks[n], t) for n, t in zip(names, types, strict=True)]
        for lengths, pages in _batches(zip(*columns, strict=True), most_tokens):
            starts = starts_of(np.concatenate(lengths))
            borders = starts[np.cumsum([0, *map(len, lengths)])].tolist()
            arrays = [
                to_lists(starts, _decoded(name, dtype, own, borders))
                for name, dtype, *own in zip(names, types, *pages, strict=True)
            ]
            yield pa.RecordBatch.from_arrays(arrays, names)


def read_row_ends(file: BinaryIO) -> Iterator[RowEnds]:
    for chunks in own_chunks(file):
        lengths, last_ids = [], bytearray()
        for page in pages_one_by_one(file, chunks["input_ids"], np.dtype(np.int32)):
            lengths.append(page.row_lengths())
            last_ids += _columns.last_ids(page.values, page.dictionary, lengths[-1])
        yield RowEnds(np.concatenate(lengths, dtype=np.int64), np.frombuffer(last_ids, np.int32))


def _batches(
    pages: Iterator[tuple[Page, ...]], most_tokens: int
) -> Iterator[tuple[list[NDArray[np.int32]], list[tuple[Page, ...]]]]:
    """`pages` come side by side, one of each column. Gives a few such, with their rows' lengths."""
    lengths, held, tokens = [], [], 0
    for side_by_side in pages:
        held.append(side_by_side)
        lengths.append(side_by_side[0].row_lengths())
        tokens += int(lengths[-1].sum())
        if tokens >= most_tokens:
            yield lengths, held
            lengths, held, tokens = [], [], 0
    if held:
        yield lengths, held


def _decoded(name: str, dtype: np.dtype[Any], pages: list[Page], borders: list[int]) -> pa.Array:
    """`borders` has each page's first token, and where the last ends."""
    values = np.empty(borders[-1], dtype)
    for page, (start, stop) in zip(pages, pairwise(borders), strict=True):
        if COLUMNS[name].encoding == "deltas":
            _columns.decode_deltas(page.values, values[start:stop].view(np.int32))
        else:
            _columns.decode_ids(page.values, page.dictionary, values[start:stop])
    return held_to_arrow(name, values)
