"""Plain text, a document a line. Blank lines are no rows, and line endings are no text."""

from collections.abc import Iterator

import pyarrow as pa

from tokshard.rows import BadRow, OnBadRow
from tokshard.sources import columns
from tokshard.sources.formats import records
from tokshard.sources.formats.base import Chunk, Layout, Source, oversized
from tokshard.sources.formats.streams import LongLine, TextStream
from tokshard.sources.model import Span


def survey(source: Source) -> Layout:
    kept = columns.of_plain_text(source.job, source.name)
    return Layout(records.divide_lines(source, TextStream(source)), kept)


def read(source: Source, span: Span, kept: pa.Schema, on_bad_row: OnBadRow) -> Iterator[Chunk]:
    names = columns.wanted_names(source.job)

    def documents() -> Iterator[records.Record]:
        for row, number, line in records.numbered_lines(TextStream(source), span):
            if isinstance(line, LongLine):
                on_bad_row(BadRow(source.name, row, oversized(), number))
            else:
                document = line.removeprefix(records.BOM).rstrip(b"\r\n")
                yield row, number, len(line), [document] * len(names)

    return records.chunks(documents(), dict.fromkeys(names, records.strings))
