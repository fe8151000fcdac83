"""Reads a column of ids back from the pages that `pages.py` wrote.

It is ten times as fast as pyarrow, which works out each value's nesting levels.
"""

from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tokshard import _columns
from tokshard.base.arrays import IdType, starts_of, to_arrow, to_lists
from tokshard.base.parquet import thrift
from tokshard.base.parquet.layout import PageHeader, PageType
from tokshard.output.formats.base import RowEnds

_HEADER_BYTES = 64


class _Page(NamedTuple):
    lengths: NDArray[np.int32]
    indices: NDArray[np.uint8]
    """Into the row group's dictionary, still encoded."""


def read_ids(file: BinaryIO, id_type: IdType) -> Iterator[pa.Array]:
    """The part's `input_ids`, a row group at a time."""
    for dictionary, pages in _row_groups(file, id_type):
        starts = starts_of(np.concatenate([page.lengths for page in pages]))
        ids, row = np.empty(starts[-1], id_type), 0
        for page in pages:
            first, row = row, row + len(page.lengths)
            _columns.decode_ids(page.indices, dictionary, ids[starts[first] : starts[row]])
        yield to_lists(starts, to_arrow(ids))


def read_row_ends(file: BinaryIO) -> Iterator[RowEnds]:
    for dictionary, pages in _row_groups(file, np.dtype(np.int32)):
        last_ids = []
        for page in pages:
            places = page.lengths[page.lengths > 0].cumsum(dtype=np.int64) - 1
            last_ids.append(np.empty(len(places), np.int32))
            _columns.pick_ids(page.indices, dictionary, places, last_ids[-1])
        lengths = np.concatenate([page.lengths for page in pages], dtype=np.int64)
        yield RowEnds(lengths, np.concatenate(last_ids))


def _row_groups(file: BinaryIO, id_type: IdType) -> Iterator[tuple[NDArray[Any], list[_Page]]]:
    """Each one's dictionary of ids, and its pages of them."""
    part = pq.ParquetFile(file, pre_buffer=False)
    leaf = [path[0] for path in part.reader.column_paths].index("input_ids")
    for index in range(part.num_row_groups):
        column = part.metadata.row_group(index).column(leaf)
        file.seek(column.dictionary_page_offset)
        unread = memoryview(file.read(column.total_compressed_size))
        dictionary, pages = np.empty(0, id_type), []
        while unread:
            header, start = thrift.decode_start(bytes(unread[:_HEADER_BYTES]))
            stop = start + header[PageHeader.COMPRESSED_SIZE]
            page, unread = unread[start:stop], unread[stop:]
            if column.compression != "UNCOMPRESSED":
                page = pa.decompress(page, header[PageHeader.UNCOMPRESSED_SIZE], "zstd")
            data = np.frombuffer(page, np.uint8)
            if header[PageHeader.TYPE] == PageType.DICTIONARY:
                dictionary = data.view(np.int32).astype(id_type)
            else:
                lengths, indices_start = _columns.decode_lengths(data)
                pages.append(_Page(np.frombuffer(lengths, np.int32), data[indices_start:]))
        yield dictionary, pages
