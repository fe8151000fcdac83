"""Works out from a Parquet file's page headers how many rows can be read at once.

A read takes a number of rows, not of bytes. So where rows of 5 MB follow rows of 5 bytes, a read
that was sized by the one before would take gigabytes. The page headers show that in advance.
"""

import contextlib
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow.parquet as pq

from tokshard.base.parquet import thrift
from tokshard.base.parquet.layout import Encoding, PageContent, PageHeader, PageType
from tokshard.inputs.formats.base import BATCH_BYTES, BATCH_ROWS, CAUTIOUS_ROWS

_DICTIONARY_ENCODINGS = (Encoding.PLAIN_DICTIONARY, Encoding.RLE_DICTIONARY)
_DAMAGE_ERRORS = (LookupError, ValueError, TypeError, RecursionError, OverflowError, struct.error)
_HEADER_BYTES = 1 << 14
_HARMLESS_COLUMN_BYTES = 1 << 12
_MOST_BYTES = 32 << 20
"""What a read may take if every row repeats the longest value of a dictionary."""
_USUAL_DICTIONARY_BYTES, _MANY_VALUES = 2 << 20, 1024
"""A dictionary of the usual size with this many values is taken to hold no very long one."""


class RowSizes:
    """The bytes that the rows of one row group take once decoded, as a running total."""

    def __init__(
        self, file: BinaryIO | None, group: pq.RowGroupMetaData, leaves: list[int]
    ) -> None:
        """Without the `file`, each column's rows are taken to be of one size."""
        self.most_rows = BATCH_ROWS if file else CAUTIOUS_ROWS
        totals = [(np.array([0, group.num_rows]), np.array([0, group.num_rows]))]
        for column in map(group.column, leaves):
            pages: list[tuple[int, float]] = [(1, column.total_uncompressed_size)]
            if file and column.total_uncompressed_size > _HARMLESS_COLUMN_BYTES:
                # pyarrow will say what is damaged.
                with contextlib.suppress(*_DAMAGE_ERRORS):
                    pages = _page_sizes(file, column)
            values, sizes = np.cumsum([(0, 0), *pages], axis=0).T
            totals.append((values * group.num_rows / max(values[-1], 1), sizes))
            if "DELTA_BYTE_ARRAY" in column.encodings:  # Rows share bytes, and no header says so.
                self.most_rows = CAUTIOUS_ROWS
        self._rows = np.sort(np.concatenate([rows for rows, _ in totals]))
        self._bytes = np.sum([np.interp(self._rows, *total) for total in totals], axis=0)

    def rows_in_a_batch(self, first_row: int) -> int:
        end = np.interp(first_row, self._rows, self._bytes) + BATCH_BYTES
        return max(round(np.interp(end, self._bytes, self._rows)) - first_row, 1)


def _page_sizes(file: BinaryIO, column: pq.ColumnChunkMetaData) -> list[tuple[int, float]]:
    """Each data page's number of values, and the bytes to reckon with for them."""
    pages = list(_headers(file, column))
    dictionary_bytes, entries = next(((s, n) for kind, s, n in pages if kind is None), (0, 0))
    indexed = sum(count for kind, _, count in pages if kind in _DICTIONARY_ENCODINGS)
    value_bytes = dictionary_bytes / max(entries, 1)
    may_be_long = dictionary_bytes > _USUAL_DICTIONARY_BYTES or entries < _MANY_VALUES
    if may_be_long and (indexed - entries) * dictionary_bytes > _MOST_BYTES:
        value_bytes = max(value_bytes, dictionary_bytes * BATCH_BYTES / _MOST_BYTES)
    return [
        (count, count * value_bytes if kind in _DICTIONARY_ENCODINGS else size)
        for kind, size, count in pages
        if kind is not None
    ]


def _headers(file: BinaryIO, column: pq.ColumnChunkMetaData) -> Iterator[tuple[Any, int, int]]:
    """Each page's encoding (None for the dictionary itself), unpacked size and number of values."""
    position = column.dictionary_page_offset or column.data_page_offset
    end = position + column.total_compressed_size
    while position < end:
        file.seek(position)
        header, header_bytes = thrift.decode_start(file.read(_HEADER_BYTES))
        position += header_bytes + max(header[PageHeader.COMPRESSED_SIZE], 0)
        if header[PageHeader.TYPE] == PageType.DICTIONARY:
            content, encoding = header[PageHeader.DICTIONARY_HEADER], None
        elif header[PageHeader.TYPE] == PageType.DATA:
            content = header[PageHeader.DATA_HEADER]
            encoding = content[PageContent.ENCODING]
        else:
            content = header[PageHeader.DATA_HEADER_V2]
            encoding = content[PageContent.ENCODING_V2]
        sizes = header[PageHeader.UNCOMPRESSED_SIZE], content[PageContent.NUM_VALUES]
        yield encoding, max(sizes[0], 0), max(sizes[1], 0)
