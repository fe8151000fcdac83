"""CSV and TSV, with a header. Every field is text: nothing is read as a number, a date or null.

`csv_rows` says what a file means, a row at a time. `csv_blocks` gives the same rows much faster,
for a block that has nothing unusual in it.
"""

import logging
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tokshard.rows import BadRow, OnBadRow
from tokshard.sources import columns
from tokshard.sources.arrays import unchecked_text
from tokshard.sources.formats import base, csv_blocks, csv_dialect
from tokshard.sources.formats.base import BATCH_BYTES, Chunk, Layout, Source
from tokshard.sources.formats.csv_dialect import Dialect
from tokshard.sources.formats.csv_rows import Cursor
from tokshard.sources.formats.streams import TextStream
from tokshard.sources.model import Span

log = logging.getLogger(__name__)


def survey(source: Source) -> Layout:
    text, kept = TextStream(source, any_ending=True), dict.fromkeys(source.job.keep, pa.string())
    dialect = csv_dialect.sniff(source, text)
    if dialect is None:
        return Layout([], kept)
    columns.locate(source.job, dialect.header, source.name)
    if dialect.lines_above:
        log.warning(
            "%s: the header is on line %d, and what stands above it is not read.",
            source.name,
            dialect.lines_above + 1,
        )
    return Layout(_divide(source, text, dialect), kept)


def _divide(source: Source, text: TextStream, dialect: Dialect) -> list[Span]:
    """A line break may lie inside quotes, so only parsing finds where a shard can start."""
    whole, target = text.whole(), source.shard_bytes
    cursor = Cursor(source, text, dialect, whole)
    if not text.divisible or source.size <= target:
        while not cursor.row and cursor.ahead():
            cursor.take_row()
        span = Span(0, whole.stop, whole.text_bytes, bare_quotes=dialect.bare_quotes)
        return [span] if cursor.row else []
    spans = []
    start = 0
    while cursor.ahead():
        row, line = cursor.row, cursor.line
        while cursor.ahead() and (cursor.position - start < target or cursor.row == row):
            _take(cursor, dialect, {}, max(start + target - cursor.position, 1), lambda bad: None)
        if cursor.row > row:
            size = cursor.position - start
            spans.append(Span(start, cursor.position, size, row, line, dialect.bare_quotes))
        start = cursor.position
    return spans


def read(source: Source, span: Span, kept: pa.Schema, on_bad_row: OnBadRow) -> Iterator[Chunk]:
    text = TextStream(source, any_ending=True)
    dialect = csv_dialect.sniff(source, text, span.bare_quotes)
    assert dialect, "a file with no header has no shards"
    names = columns.locate(source.job, dialect.header, source.name)
    indices = {wanted: dialect.header.index(name) for wanted, name in names.items()}
    cursor = Cursor(source, text, dialect, span)
    stop = span.stop if text.divisible else 2**63
    while cursor.position < stop and cursor.ahead():
        chunk = _take(cursor, dialect, indices, stop - cursor.position, on_bad_row)
        if len(chunk.rows):
            yield chunk


def _take(
    cursor: Cursor, dialect: Dialect, indices: dict[str, int], most: int, on_bad_row: OnBadRow
) -> Chunk:
    """Takes the rows in the next block, or in its first `most` bytes, and at least one."""
    block = cursor.block(min(most, base.MAX_ROW_BYTES))
    if parsed := csv_blocks.parse(block, dialect, indices):
        count = len(parsed.starts)
        chunk = Chunk(parsed.columns, cursor.row + np.arange(count), cursor.line + parsed.starts)
        cursor.skip(parsed.size, count, parsed.lines)
        return chunk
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
    return Chunk(arrays, np.array(rows, np.int64), np.array(lines, np.int64))
