"""CSV and TSV, with a header. Every field is text: nothing is read as a number, a date or null."""

import csv
import logging
from collections import deque
from collections.abc import Iterator
from itertools import islice

import pyarrow as pa

from tokshard.rows import BadRow, OnBadRow
from tokshard.sources import columns
from tokshard.sources.formats import base, csv_dialect, extension, records
from tokshard.sources.formats.base import Chunk, Layout, Source
from tokshard.sources.formats.csv_dialect import Dialect
from tokshard.sources.formats.streams import LongLine, TextStream
from tokshard.sources.model import Span
from tokshard.text import plural

log = logging.getLogger(__name__)

_SAMPLE_BYTES = 1 << 20


class _TooLongError(Exception):
    """A row is over the limit."""


def survey(source: Source) -> Layout:
    text, kept = TextStream(source), dict.fromkeys(source.job.keep, pa.string())
    dialect = _dialect(source, text)
    if dialect is None:
        return Layout([], kept)
    columns.locate(source.job, dialect.header, source.name)
    if dialect.lines_above:
        log.warning(
            "%s: the header is on line %d, and what stands above it is not read.",
            source.name,
            dialect.lines_above + 1,
        )
    return Layout([text.whole()] if next(_rows(text, dialect), None) else [], kept)


def read(source: Source, span: Span, kept: pa.Schema, on_bad_row: OnBadRow) -> Iterator[Chunk]:
    text = TextStream(source)
    dialect = _dialect(source, text)
    assert dialect, "a file with no header has no shards"
    names = columns.locate(source.job, dialect.header, source.name)
    indices = [dialect.header.index(name) for name in names.values()]

    def wanted() -> Iterator[records.Record]:
        for row, (line, fields) in enumerate(_rows(text, dialect)):
            if isinstance(fields, str):
                on_bad_row(BadRow(source.name, row, fields, line))
            else:
                values = [fields[index].encode("utf-8", "surrogateescape") for index in indices]
                yield row, line, sum(map(len, values)), values

    return records.chunks(wanted(), dict.fromkeys(names, records.strings))


def _dialect(source: Source, text: TextStream) -> Dialect | None:
    # The module's default is 128 kB, and it has only this one setting for the whole process.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * base.MAX_ROW_BYTES))
    sample, size = [], 0
    for line in _decoded(text):
        sample.append("?" if line is None else line)
        size += len(sample[-1].strip())
        if size >= _SAMPLE_BYTES:
            break
    if size == 0:
        return None
    return csv_dialect.sniff(sample, source.job, tabs=extension(source.name) in (".tsv", ".tab"))


def _decoded(text: TextStream) -> Iterator[str | None]:
    """The lines, with None for one that is too long. Invalid bytes survive, to be reported."""
    for line in text.lines(any_ending=True):
        yield None if isinstance(line, LongLine) else line.decode("utf-8", "surrogateescape")


def _rows(text: TextStream, dialect: Dialect) -> Iterator[tuple[int, list[str] | str]]:
    """Each row's first line, and its fields or why it is bad."""
    feed = _Feed(islice(_decoded(text), dialect.lines_above, None), dialect.lines_above + 1)
    reader = csv.reader(feed, **dialect.options)
    header = [name.strip() for name in dialect.header]
    named = max(index + 1 for index, name in enumerate(header) if name)
    at_header = True
    while True:
        line = feed.start_row()
        try:
            fields = next(reader)
        except StopIteration:
            return
        except (csv.Error, _TooLongError) as error:
            feed.keep_only_first_line()
            yield line, base.oversized() if isinstance(error, _TooLongError) else _misquoted(error)
            continue
        if at_header or _is_filler(fields, header):
            at_header = False
        elif len(fields) < named or any(fields[len(header) :]):
            yield line, _ragged(len(fields), len(header), dialect)
        else:
            yield line, fields


def _is_filler(fields: list[str], header: list[str]) -> bool:
    """A blank line, a spreadsheet's empty row, or the header again where files were joined."""
    if len(header) == 1 or not fields:
        return not fields
    first = fields[0].lstrip("\ufeff").strip(' "')
    if first and first != header[0]:
        return False
    rest = [field.strip() for field in fields[1:]]
    return [first, *rest] == header or not (first or any(rest))


def _misquoted(error: csv.Error) -> str:
    if "end of data" in str(error):
        return "a quote is never closed, or the file is cut short"
    return (
        "a quoted field has a quote that is not doubled (if quotes are text, pass --quoting none)"
    )


def _ragged(found: int, expected: int, dialect: Dialect) -> str:
    reason = f"the row has {plural(found, 'field')} where the header has {expected}"
    if expected == 1:
        return f"{reason} (if {dialect.options['delimiter']!r} is only text, pass --delimiter tab)"
    if found > expected:
        return f"{reason} (text that holds {dialect.options['delimiter']!r} must be in quotes)"
    return reason


class _Feed:
    """Hands lines to `csv.reader`, and takes back those that a stray quote swallowed."""

    def __init__(self, lines: Iterator[str | None], first_number: int) -> None:
        self._lines = lines
        self._returned: deque[str | None] = deque()
        self._row: list[str | None] = []
        self._size = 0
        self._number = first_number

    def __iter__(self) -> "_Feed":
        return self

    def __next__(self) -> str:
        line = self._returned.popleft() if self._returned else next(self._lines)
        self._row.append(line)
        self._size += len(line or "")
        if line is None or self._size > base.MAX_ROW_BYTES:
            raise _TooLongError
        return line

    def start_row(self) -> int:
        """Returns the number of the row's first line."""
        self._number += len(self._row)
        self._row, self._size = [], 0
        return self._number

    def keep_only_first_line(self) -> None:
        self._returned.extendleft(reversed(self._row[1:]))
        del self._row[1:]
