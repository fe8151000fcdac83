"""What the formats that are read a row at a time share: JSON, CSV and plain text."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokshard.sources.formats.base import BATCH_BYTES, BATCH_ROWS, Chunk, Source
from tokshard.sources.formats.streams import Line, LongLine, TextStream
from tokshard.sources.model import Span

BOM = b"\xef\xbb\xbf"

Record = tuple[int, int, int, Sequence[Any]]
"""A row's index, the line on which it starts, its bytes, and a value for each wanted column."""


def is_blank(line: Line) -> bool:
    # Files that were joined with `cat` keep their byte order marks.
    return not isinstance(line, LongLine) and line.removeprefix(BOM).isspace()


def numbered_lines(text: TextStream, span: Span) -> Iterator[tuple[int, int, Line]]:
    """The lines that are rows, each with its row index and line number."""
    row = span.first_row
    for number, line in enumerate(text.lines(span), span.first_line):
        if not is_blank(line):
            yield row, number, line
            row += 1


def divide_lines(source: Source, text: TextStream) -> list[Span]:
    """Divides a file of one row a line. It takes a pass, to count the rows before each shard."""
    target = source.shard_bytes
    if not text.divisible or source.size <= target:
        return [text.whole()] if next(numbered_lines(text, text.whole()), None) else []
    spans = []
    start = position = text.start
    first_row, first_line, row = 0, 1, 0
    for number, line in enumerate(text.lines(), 1):
        if not is_blank(line):
            if position - start >= target and row > first_row:
                spans.append(Span(start, position, position - start, first_row, first_line))
                start, first_row, first_line = position, row, number
            row += 1
        position += len(line)
    if row > first_row:
        spans.append(Span(start, position, position - start, first_row, first_line))
    return spans


def groups(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Gathers records into groups of a batch's size."""
    group: list[Record] = []
    size = 0
    for record in records:
        group.append(record)
        size += record[2]
        if size >= BATCH_BYTES or len(group) == BATCH_ROWS:
            yield group
            group, size = [], 0
    if group:
        yield group


def chunks(
    records: Iterable[Record], builders: Mapping[str, Callable[[Sequence[Any]], pa.Array]]
) -> Iterator[Chunk]:
    """Turns records into columns. `builders` is in the order of each record's values."""
    for group in groups(records):
        rows, lines, _, values = zip(*group, strict=True)
        columns = zip(builders.items(), zip(*values, strict=True), strict=True)
        yield Chunk(
            {name: build(column) for (name, build), column in columns},
            np.array(rows, np.int64),
            np.array(lines, np.int64),
        )


def strings(values: Sequence[bytes | None]) -> pa.Array:
    """An array of text that is not yet validated. `pa.array` would check it, and import pandas."""
    present = [value or b"" for value in values]
    offsets = np.cumsum([0, *map(len, present)], dtype=np.int32)
    validity = np.packbits([value is not None for value in values], bitorder="little")
    buffers = [pa.py_buffer(each) for each in (validity, offsets, b"".join(present))]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)
