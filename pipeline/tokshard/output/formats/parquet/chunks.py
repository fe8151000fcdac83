"""Finds the pages that `pages.py` wrote. A *chunk* is one column of one row group."""

import os
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard import _columns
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

Chunks = dict[str, thrift.Struct]
"""The ColumnMetaData of a row group's columns, by their names."""
_HEADER_BYTES = 64
_ReadAt = Callable[[int, int], bytes | memoryview]
"""Gives so many bytes from a place that is counted from the start of a chunk."""


class Page(NamedTuple):
    levels: NDArray[np.uint8]
    values: NDArray[np.uint8]
    """Still encoded."""
    dictionary: NDArray[Any]

    def row_lengths(self) -> NDArray[np.int32]:
        """Not for a column of pairs."""
        return np.frombuffer(_columns.decode_lengths(self.levels), np.int32)


def read_footer(file: BinaryIO) -> thrift.Struct:
    """Given a damaged footer, pyarrow may end the process. This only raises."""
    file.seek(-8, os.SEEK_END)
    size = int.from_bytes(file.read(4), "little")
    file.seek(-8 - size, os.SEEK_END)
    return thrift.decode(file.read(size))


def own_chunks(file: BinaryIO) -> list[Chunks]:
    """For each row group. Of the columns of integers, pyarrow's have statistics, and ours none."""
    return [
        {
            chunk[ColumnMetaData.PATH][0].decode(): chunk
            for chunk in (column[ColumnChunk.META_DATA] for column in group[RowGroup.COLUMNS])
            if ColumnMetaData.STATISTICS not in chunk
        }
        for group in read_footer(file)[FileMetaData.ROW_GROUPS]
    ]


def pages_in_one_read(file: BinaryIO, chunk: thrift.Struct, dtype: np.dtype[Any]) -> Iterator[Page]:
    """On an object store that is one request, which stops short of the next chunk."""
    file.seek(_start_of(chunk))
    whole = memoryview(file.read(chunk[ColumnMetaData.COMPRESSED_SIZE]))
    return _pages(lambda start, size: whole[start : start + size], chunk, dtype)


def pages_one_by_one(file: BinaryIO, chunk: thrift.Struct, dtype: np.dtype[Any]) -> Iterator[Page]:
    """Each page is then still in the processor's cache when it is hashed and decoded."""

    def read_at(start: int, size: int) -> bytes:
        file.seek(_start_of(chunk) + start)
        return file.read(size)

    return _pages(read_at, chunk, dtype)


def _start_of(chunk: thrift.Struct) -> int:
    first_data_page: int = chunk[ColumnMetaData.DATA_PAGE_OFFSET]
    return int(chunk.get(ColumnMetaData.DICTIONARY_PAGE_OFFSET, first_data_page))


def _pages(read_at: _ReadAt, chunk: thrift.Struct, dtype: np.dtype[Any]) -> Iterator[Page]:
    position, dictionary = 0, np.empty(0, dtype)
    while position < chunk[ColumnMetaData.COMPRESSED_SIZE]:
        header, header_size = thrift.decode_start(bytes(read_at(position, _HEADER_BYTES)))
        page = read_at(position + header_size, header[PageHeader.COMPRESSED_SIZE])
        position += header_size + len(page)
        if chunk[ColumnMetaData.CODEC] != Codec.UNCOMPRESSED:
            page = pa.decompress(page, header[PageHeader.UNCOMPRESSED_SIZE], "zstd")
        data = np.frombuffer(page, np.uint8)
        if header[PageHeader.TYPE] == PageType.DICTIONARY:
            dictionary = data.view(np.int32).astype(dtype)
        else:
            # There are two sections of levels, each with its size in front.
            stop = 4 + int.from_bytes(page[:4], "little")
            stop += 4 + int.from_bytes(page[stop : stop + 4], "little")
            yield Page(data[:stop], data[stop:], dictionary)
