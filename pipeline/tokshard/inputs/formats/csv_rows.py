"""Reads CSV a row at a time, says why a row is bad, and finds the row after it."""

import csv
import re
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice

from tokshard.base.wording import plural
from tokshard.errors import DataError, UsageError
from tokshard.inputs.formats import base
from tokshard.inputs.formats.base import OpenInput
from tokshard.inputs.formats.csv_dialect import PADDING, Dialect
from tokshard.inputs.formats.streams import Line, LongLine, TextStream
from tokshard.inputs.model import Extent

_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|\Z)")
_CLOSING_QUOTE = re.compile(rb'(?:[^"]++|"")*+"')
_CLOSING_QUOTE_WITH_BACKSLASHES = re.compile(rb'(?s)(?:[^"\\]++|\\.)*+"')
_BACKSLASH_REASON = (
    'a quote is written \\" where CSV has "" (if Spark wrote the file, pass --quoting backslash; '
    "if quotes are text, --quoting none)"
)
_LONG_ROW_BYTES = 1 << 20
_LINES_IN_A_FIELD = 10_000
"""How far the end of a misquoted field is looked for."""


class _TooLongError(Exception):
    """A row is over the limit."""


class Cursor:
    """A place between two rows. It reads on past its extent's end if a bad row needs that."""

    def __init__(
        self, opened: OpenInput, text: TextStream, dialect: Dialect, extent: Extent
    ) -> None:
        self.file = opened.name
        self.row = extent.first_row
        self.line = extent.first_line if extent.start else 1
        self.position = max(extent.start, text.start)
        self._dialect = dialect
        self._unread = text.line_blocks(Extent(extent.start, opened.size, 0))
        self._ahead: deque[Line] = deque()
        """Blocks of lines that are read but not yet taken. The first counts from `_offset`."""
        self._offset = 0
        self._taken: list[Line] = []
        self._row_start = self._look_ahead_at = self.position
        self._reader = csv.reader(iter(self._next_line, ""), **dialect.options)
        if not extent.start:
            for _ in range(dialect.lines_above + dialect.header_lines):
                self._pop()

    def ahead(self) -> bool:
        """Whether any text is left."""
        if not self._ahead:
            self._ahead.extend(islice(self._unread, 1))
        return bool(self._ahead)

    def block(self, most: int) -> bytes:
        """Up to `most` bytes of the text ahead, without taking them. It may give none."""
        block = self._ahead[0]
        return b"" if isinstance(block, LongLine) else block[self._offset : self._offset + most]

    def skip(self, size: int, rows: int, lines: int) -> None:
        """Moves past `size` bytes at the start of `block`."""
        self._offset += size
        if self._offset == len(self._ahead[0]):
            self._ahead.popleft()
            self._offset = 0
        self.position += size
        self.row += rows
        self.line += lines

    def take_row(self) -> list[str] | str:
        """The next row's fields, or why it is bad. Filler has no fields, and is no row."""
        self._taken, self._row_start = [], self.position
        self._look_ahead_at = self.position + _LONG_ROW_BYTES
        try:
            found = self._checked(next(self._reader))
        except _TooLongError:
            self._keep(1)
            found = base.oversized()
            if self._taken and isinstance(self._taken[0], bytes) and b'"' in self._taken[0]:
                found = f"a quote is not closed before {found}"
        except csv.Error as error:
            found = self._misquoted(cut="end of data" in str(error))
        if isinstance(found, str) and self._hints_at_backslashes(self._taken):
            found = _BACKSLASH_REASON
        self.row += bool(found)
        return found

    def _pop(self) -> Line:
        if not self.ahead():
            return b""
        line = self._ahead[0]
        if isinstance(line, bytes):
            line = next(_LINE.finditer(line, self._offset))[0]
        self._taken.append(line)
        self.skip(len(line), 0, 1)
        return line

    def _next_line(self) -> str:
        if self.position > self._look_ahead_at:
            self._look_ahead_at = self._find_closing_quote()
        line = self._pop()
        if isinstance(line, LongLine) or self.position - self._row_start > base.MAX_ROW_BYTES:
            raise _TooLongError
        text = line.decode("utf-8", "surrogateescape")
        if self._dialect.backslashes and "\\" in text:
            return _with_doubled_quotes(text, self._dialect, in_quotes=len(self._taken) > 1)
        return text

    def _hints_at_backslashes(self, lines: Sequence[Line]) -> bool:
        has_none = self._dialect.backslashes or self._dialect.bare_quotes
        return not has_none and any(isinstance(each, bytes) and b'\\"' in each for each in lines)

    def _find_closing_quote(self) -> int:
        """Where the open field ends. It fails as `csv.reader` would, but in little time."""
        position = self.position - self._offset
        index = 0
        quote = _CLOSING_QUOTE_WITH_BACKSLASHES if self._dialect.backslashes else _CLOSING_QUOTE
        while True:
            if index == len(self._ahead):
                self._ahead.extend(islice(self._unread, 1))
                if index == len(self._ahead):
                    raise csv.Error("unexpected end of data")
            block = self._ahead[index]
            if isinstance(block, LongLine) or position - self._row_start > base.MAX_ROW_BYTES:
                raise _TooLongError
            if closing := quote.match(block, 0 if index else self._offset):
                after = block[closing.end() : closing.end() + 4]
                if after and not after.startswith((self._dialect.delimiter.encode(), b"\r", b"\n")):
                    raise csv.Error("a quote is not doubled")
                return position + closing.end()
            position += len(block)
            index += 1

    def _keep(self, lines: int) -> None:
        """Gives back all but the first lines of this row, which a stray quote swallowed."""
        returned = self._taken[lines:]
        del self._taken[lines:]
        if self._offset:
            self._ahead[0], self._offset = self.block(sys.maxsize), 0
        self._ahead.extendleft(reversed(returned))
        self.position -= sum(map(len, returned))
        self.line -= len(returned)
        # The reader may have met the end of its lines, which it never gets over.
        self._reader = csv.reader(iter(self._next_line, ""), **self._dialect.options)

    def _checked(self, fields: list[str]) -> list[str] | str:
        dialect = self._dialect
        names = dialect.names
        if len(names) > 1 and fields and fields[0].strip(PADDING) in ("", *names):
            # A spreadsheet's empty row, or the header again where files were joined.
            bare = [field.strip(PADDING) for field in fields]
            if bare == names or not any(bare):
                return []
            if sorted(bare) == sorted(names):
                raise DataError(
                    f"{self.file}, line {self.line - len(self._taken):,}: the header comes again, "
                    "with its columns in another order. Split the file there."
                )
        if fields and (len(fields) < dialect.least_fields or any(fields[len(names) :])):
            return _ragged(len(fields), dialect)
        if dialect.quotes_in_doubt and self._may_be_several_rows():
            raise UsageError(
                f"{self.file}, line {self.line - len(self._taken):,}: a quote opens here and "
                f"closes on line {self.line - 1:,}, yet each line has the fields of a row.",
                "If quotes are ordinary text, pass --quoting none. "
                "If they enclose fields, pass --quoting csv.",
            )
        return fields

    def _may_be_several_rows(self) -> bool:
        lines = [
            each.split(b"\t") for each in self._taken if isinstance(each, bytes) and each.strip()
        ]
        # Where rows begin with a number, a line that does not is no row.
        shapes = {(len(fields), fields[0].isdigit()) for fields in lines}
        return len(lines) > 1 and shapes == {(len(self._dialect.header), lines[0][0].isdigit())}

    def _misquoted(self, *, cut: bool) -> str:
        """Settles how many lines the bad row has, and says why it is bad."""
        lines = [line for line in self._taken if isinstance(line, bytes)]
        if cut:
            if self._look_like_rows(lines[1:]):
                self._keep(1)
            else:
                while self.ahead():
                    self.skip(len(self._ahead[0]) - self._offset, 0, 0)
            return "a quote is never closed, or the file is cut short"
        self._keep(self._lines_to_closing_quote())
        if self._hints_at_backslashes(lines):
            return _BACKSLASH_REASON
        return (
            "a quoted field has a quote that is not doubled "
            "(if quotes are text, pass --quoting none)"
        )

    def _look_like_rows(self, lines: list[bytes]) -> bool:
        delimiter, least = self._dialect.delimiter.encode(), self._dialect.least_fields
        widths = [line.count(delimiter) + 1 for line in lines if not line.isspace()]
        fitting = sum(least <= width <= len(self._dialect.header) for width in widths)
        return 2 * fitting > len(widths)

    def _lines_to_closing_quote(self) -> int:
        """A field that its first line leaves open runs to the next unpaired quote, if that one
        closes a field. If it opens one, the first was a stray, and spoils only its own line."""
        delimiter = re.escape(self._dialect.delimiter.encode())
        self._keep(0)
        lines: Iterator[Line] = iter(self._pop, b"")
        for number, line in enumerate(lines, 1):
            if isinstance(line, LongLine) or number > _LINES_IN_A_FIELD:
                break
            unpaired = line.count(b'"') % 2
            if number == 1 and not unpaired:
                break
            if number > 1 and unpaired:
                opens = re.search(rb'(^|%b)"(?!%b|[\r\n]|$)' % (delimiter, delimiter), line)
                closes = re.search(rb'"(%b|[\r\n]|$)' % delimiter, line)
                return number if closes and not opens else 1
        return 1


def _with_doubled_quotes(line: str, dialect: Dialect, *, in_quotes: bool) -> str:
    """A line as CSV would have it. Outside quotes, Spark's backslash is an ordinary character."""

    def rewritten(field: re.Match[str]) -> str:
        return re.sub(r'\\(["\\])', lambda escape: '""' if escape[1] == '"' else "\\", field[0])

    start = rf"(?:^|(?<={re.escape(dialect.delimiter)})){' *' * dialect.spaced}"
    quoted_field = rf'(?s){start}"(?:[^"\\]++|\\.)*+"?'
    return re.sub(quoted_field, rewritten, '"' * in_quotes + line)[in_quotes:]


def _ragged(found: int, dialect: Dialect) -> str:
    expected = len(dialect.header)
    reason = f"the row has {plural(found, 'field')} where the header has {expected}"
    if expected == 1:
        return f"{reason} (if {dialect.delimiter!r} is only text, pass --delimiter tab)"
    if found > expected:
        return f"{reason} (text that holds {dialect.delimiter!r} must be in quotes)"
    return reason
