"""Plain text, a document a line. Blank lines are no rows, and line endings are no text."""

from collections.abc import Iterator
from typing import cast

import numpy as np
import pyarrow as pa

from tokshard.rows import BadRow, OnBadRow
from tokshard.sources import columns
from tokshard.sources.arrays import unchecked_text
from tokshard.sources.formats import records
from tokshard.sources.formats.base import Chunk, Layout, Source, oversized
from tokshard.sources.formats.streams import LongLine, TextStream
from tokshard.sources.model import Span


def survey(source: Source) -> Layout:
    kept = columns.of_plain_text(source.job, source.name)
    return Layout(records.divide_lines(source, TextStream(source)), kept)


def read(source: Source, span: Span, kept: pa.Schema, on_bad_row: OnBadRow) -> Iterator[Chunk]:
    names = columns.wanted_names(source.job)
    for group in records.line_groups(TextStream(source), span):
        numbers = np.fromiter(group.lines, np.int64)
        if isinstance(group.rows[0], LongLine):
            on_bad_row(BadRow(source.name, group.first_row, oversized(), int(numbers[0])))
            continue
        lines = cast(list[bytes], group.rows)
        documents = unchecked_text([x.removeprefix(records.BOM).rstrip(b"\r\n") for x in lines])
        rows = np.arange(len(lines), dtype=np.int64) + group.first_row
        yield Chunk(dict.fromkeys(names, documents), rows, numbers)
