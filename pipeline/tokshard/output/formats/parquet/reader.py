"""Reads a column of ids back from the pages that `pages.py` wrote.

It is ten times as fast as pyarrow, which works out each value's nesting levels.
"""

import os
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard import _columns
from tokshard.base.arrays import IdType, starts_of, to_arrow, to_lists
from tokshard.base.parquet import thrift
from tokshard.base.parquet.layout import (
    Codec,
    ColumnChunk,
    ColumnMetaData,
    FileMetaData,
    PageHeader,
    PageType,
    RowGroup,
)
from tokshard.output.formats.base import RowEnds

_HEADER_BYTES = 64
_ReadAt = Callable[[int, int], bytes | memoryview]
"""Gives so many bytes from a place that is counted from the start of a column."""


class _Page(NamedTuple):
    lengths: NDArray[np.int32]
    indices: NDArray[np.uint8]
    """Into the dictionary, still encoded."""
    dictionary: NDArray[Any]


def read_ids(file: BinaryIO, id_type: IdType) -> Iterator[pa.Array]:
    """The part's `input_ids`, a row group at a time."""
    for column in _id_columns(file):
        # The column counts a value for each empty row too, so a little of this may stay unused.
        ids, lengths, stop = np.empty(column[ColumnMetaData.NUM_VALUES], id_type), [], 0
        for page in _pages(_read_at_once(file, column), column, id_type):
            start, stop = stop, stop + int(page.lengths.sum())
            _columns.decode_ids(page.indices, page.dictionary, ids[start:stop])
            lengths.append(page.lengths)
        yield to_lists(starts_of(np.concatenate(lengths)), to_arrow(ids[:stop]))


def read_row_ends(file: BinaryIO) -> Iterator[RowEnds]:
    for column in _id_columns(file):
        lengths, last_ids = [], []
        for page in _pages(_read_on_demand(file, column), column, np.dtype(np.int32)):
            places = page.lengths[page.lengths > 0].cumsum(dtype=np.int64) - 1
            lengths.append(page.lengths)
            last_ids.append(np.empty(len(places), np.int32))
            _columns.pick_ids(page.indices, page.dictionary, places, last_ids[-1])
        yield RowEnds(np.concatenate(lengths, dtype=np.int64), np.concatenate(last_ids))


def _id_columns(file: BinaryIO) -> Iterator[thrift.Struct]:
    """The ColumnMetaData in each row group. Given a damaged footer, pyarrow may end the process."""
    file.seek(-8, os.SEEK_END)
    size = int.from_bytes(file.read(4), "little")
    file.seek(-8 - size, os.SEEK_END)
    for group in thrift.decode(file.read(size))[FileMetaData.ROW_GROUPS]:
        columns = (chunk[ColumnChunk.META_DATA] for chunk in group[RowGroup.COLUMNS])
        yield next(each for each in columns if each[ColumnMetaData.PATH][0] == b"input_ids")


def _read_at_once(file: BinaryIO, column: thrift.Struct) -> _ReadAt:
    """On an object store that is one request, which stops short of the next column."""
    file.seek(column[ColumnMetaData.DICTIONARY_PAGE_OFFSET])
    whole = memoryview(file.read(column[ColumnMetaData.COMPRESSED_SIZE]))
    return lambda start, size: whole[start : start + size]


def _read_on_demand(file: BinaryIO, column: thrift.Struct) -> _ReadAt:
    """Each page is then still in the processor's cache when it is hashed and decoded."""

    def read_at(start: int, size: int) -> bytes:
        file.seek(column[ColumnMetaData.DICTIONARY_PAGE_OFFSET] + start)
        return file.read(size)

    return read_at


def _pages(read_at: _ReadAt, column: thrift.Struct, id_type: IdType) -> Iterator[_Page]:
    position, dictionary = 0, np.empty(0, id_type)
    while position < column[ColumnMetaData.COMPRESSED_SIZE]:
        header, header_size = thrift.decode_start(bytes(read_at(position, _HEADER_BYTES)))
        page = read_at(position + header_size, header[PageHeader.COMPRESSED_SIZE])
        position += header_size + len(page)
        if column[ColumnMetaData.CODEC] != Codec.UNCOMPRESSED:
            page = pa.decompress(page, header[PageHeader.UNCOMPRESSED_SIZE], "zstd")
        data = np.frombuffer(page, np.uint8)
        if header[PageHeader.TYPE] == PageType.DICTIONARY:
            dictionary = data.view(np.int32).astype(id_type)
        else:
            lengths, indices_start = _columns.decode_lengths(data)
            yield _Page(np.frombuffer(lengths, np.int32), data[indices_start:], dictionary)
