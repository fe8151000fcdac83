"""CSV and TSV, with a header. Every field is text: nothing is read as a number, a date or null.

`csv_rows` says what a file means, a row at a time. `csv_blocks` gives the same rows much faster,
for a block that has nothing unusual in it.
"""

import sys
from collections.abc import Iterator

import msgspec
import numpy as np

from tokshard.base.arrays import unchecked_text
from tokshard.base.rows import BadRow, OnBadRow
from tokshard.inputs.formats import base, csv_blocks, csv_dialect
from tokshard.inputs.formats.base import BATCH_BYTES, Division, OpenInput, RawRows
from tokshard.inputs.formats.csv_dialect import Dialect
from tokshard.inputs.formats.csv_rows import Cursor
from tokshard.inputs.formats.streams import TextStream
from tokshard.inputs.model import Extent


def survey(opened: OpenInput) -> Division:
    text = TextStream(opened, any_ending=True)
    dialect = csv_dialect.sniff(opened, text)
    if dialect is None:
        return Division([])
    opened.columns.find_in_header(dialect.header)
    if dialect.lines_above:
        opened.warnings.append(
            f"{opened.name}: the header is on line {dialect.lines_above + 1}, "
            "and what stands above it is not read."
        )
    found = {
        "bare_quotes": dialect.bare_quotes,
        "decimal_commas": opened.options.where is not None
        and csv_dialect.has_decimal_commas(text, dialect.delimiter),
    }
    return Division([msgspec.structs.replace(e, **found) for e in _divide(opened, text, dialect)])


def _divide(opened: OpenInput, text: TextStream, dialect: Dialect) -> list[Extent]:
    """A line break may lie inside quotes, so only parsing finds where a shard can start."""
    whole, target = text.whole(), opened.shard_bytes
    cursor = Cursor(opened, text, dialect, whole)
    if not text.divisible or opened.size <= target:
        while not cursor.row and cursor.ahead():
            cursor.take_row()
        return text.in_portions() if cursor.row else []
    extents = []
    start = 0
    while cursor.ahead():
        row, line = cursor.row, cursor.line
        while cursor.ahead() and (cursor.position - start < target or cursor.row == row):
            _take(cursor, dialect, {}, max(start + target - cursor.position, 1), lambda bad: None)
        if cursor.row > row:
            size = cursor.position - start
            extents.append(Extent(start, cursor.position, size, row, line))
        start = cursor.position
    return extents


def read(opened: OpenInput, extent: Extent, on_bad_row: OnBadRow) -> Iterator[RawRows]:
    def begin() -> tuple[Cursor, Dialect, int]:
        text = TextStream(opened, any_ending=True)
        sniffed = csv_dialect.sniff(opened, text, extent.bare_quotes)
        assert sniffed, "a file with no header has no shards"
        cursor = Cursor(opened, text, sniffed, extent)
        return cursor, sniffed, extent.stop if text.divisible else sys.maxsize

    cursor, dialect, end = opened.reader(begin)
    indices = opened.columns.find_in_header(dialect.header)
    start, stop = extent.portion or (0, end)
    while cursor.position < start and cursor.ahead():
        _take(cursor, dialect, {}, start - cursor.position, lambda bad: None)
    while cursor.position < stop and cursor.ahead():
        raw = _take(cursor, dialect, indices, stop - cursor.position, on_bad_row)
        if len(raw.rows):
            yield raw


def _take(
    cursor: Cursor, dialect: Dialect, indices: dict[str, int], most: int, on_bad_row: OnBadRow
) -> RawRows:
    """Takes the rows in the next block, or in its first `most` bytes, and at least one."""
    block = cursor.block(min(most, base.MAX_ROW_BYTES))
    if parsed := csv_blocks.parse(block, dialect, indices):
        count = len(parsed.starts)
        raw = RawRows(parsed.columns, cursor.row + np.arange(count), cursor.line + parsed.starts)
        cursor.skip(parsed.size, count, parsed.lines)
        return raw
    rows, lines, values = [], [], []
    stop = cursor.position + min(max(len(block), 1), BATCH_BYTES)
    while cursor.position < stop and cursor.ahead():
        row, line, fields = cursor.row, cursor.line, cursor.take_row()
        if isinstance(fields, str):
            on_bad_row(BadRow(cursor.file, row, fields, line))
        elif fields:
            rows.append(row)
            lines.append(line)
            values.append(fields)
    arrays = {
        name: unchecked_text([each[index].encode("utf-8", "surrogateescape") for each in values])
        for name, index in indices.items()
    }
    return RawRows(arrays, np.array(rows, np.int64), np.array(lines, np.int64))
