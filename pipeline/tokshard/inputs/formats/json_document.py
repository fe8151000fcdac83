"""Finds the rows in JSON that is not an object a line: an array, or objects that are indented.

The text is held as Latin-1, so that a character is a byte, and invalid UTF-8 spoils only its row.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from tokshard.errors import DataError
from tokshard.inputs.formats import base
from tokshard.inputs.formats.records import Records

_SPACE = re.compile(r"[ \t\r\n]*")
_OPENING = re.compile(r'\{[ \t\r\n]*"[^"]{0,200}"')
_ELEMENTS = msgspec.json.Decoder(list[msgspec.Raw])
_GUESSES = 3
_LONGEST_TOKEN = 16
"""An error this near the end of the buffer may only mean that a literal or escape is cut."""


def is_document(head: bytes) -> bool:
    first, second, *_ = [*filter(None, map(bytes.strip, head.split(b"\n", 50))), b"", b""]
    if first.startswith(b"["):
        joined = first.startswith(b"[{") and second.startswith(b"[{")
        return joined or not (first.endswith(b"]") and second.startswith((b"{", b"[")))
    return first.startswith(b"{") and not first.endswith(b"}") and second.startswith(b'"')


def problem(error: json.JSONDecodeError) -> str:
    before, at = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 1]
    if before.endswith(",") and at in ("]", "}"):
        return f"a comma before {at!r}"
    if at in ("/", "#") and error.msg.startswith("Expecting"):
        return "a comment, and JSON has none"
    return error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")


def _lines_of(rows: list[Any], text: bytes, line: int) -> Iterator[int]:
    """The line on which each row starts in `text`, which starts on `line`."""
    start = end = 0
    for row in rows:
        previous, start = start, text.index(row, end)
        line += text.count(b"\n", previous, start)
        end = start + len(row)
        yield line


class Scanner:
    def __init__(self, blocks: Iterator[bytes], file: str) -> None:
        self._blocks = blocks
        self._file = file
        self._decoder = json.JSONDecoder(strict=False, parse_int=str)
        self._text = ""
        self._position = 0
        self._line = 1
        self._row = 0
        self._guessed = False
        """Whether `_run` has had its try at the text in hand."""

    def records(self, lists_are_rows: bool) -> Iterator[Records]:
        rows: list[bytes] = []
        lines: list[int] = []
        size = 0
        for in_array in self._starts(lists_are_rows=lists_are_rows):
            run = self._run() if in_array and not self._guessed else None
            if rows and (run or size >= base.BATCH_BYTES):
                yield self._numbered(rows, iter(lines))
                rows, lines, size = [], [], 0
            if run:
                yield self._numbered(*run)
            line, encoded = self._value()
            rows.append(encoded)
            lines.append(line)
            size += len(encoded)
        if rows:
            yield self._numbered(rows, iter(lines))

    def _numbered(self, rows: list[Any], lines: Iterator[int]) -> Records:
        self._row += len(rows)
        return Records(self._row - len(rows), rows, lines)

    def _starts(self, *, lists_are_rows: bool) -> Iterator[bool]:
        """Stops before each row, for the caller to take it, and says if it is in an array."""
        while self._peek():
            if lists_are_rows or not self._take("["):
                yield False
                continue
            while not self._take("]"):
                yield True
                if not self._take(",") and self._peek() != "]":
                    raise self._broken("expecting ',' or ']'", self._position)

    def _run(self) -> tuple[list[Any], Iterator[int]] | None:
        """Takes all the rows in hand but the last, in one call.

        It guesses that the last row opens as the next does. The text before a wrong guess is no
        series of whole values, so the parser refuses it.
        """
        self._guessed = True
        opening = _OPENING.match(self._text, self._position)
        end = len(self._text)
        for _ in range(_GUESSES):
            end = self._text.rfind(opening[0], self._position + 1, end) if opening else -1
            if end < 0:
                break
            text = self._text[self._position : end].encode("latin-1").rstrip(b" \t\r\n")
            try:
                rows = _ELEMENTS.decode(b"[%b]" % text[:-1]) if text.endswith(b",") else None
            except (msgspec.MsgspecError, ValueError, RecursionError):
                continue
            if rows:
                lines = _lines_of(rows, text, self._line)
                self._advance(end)
                return rows, lines
        return None

    def _peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            space = _SPACE.match(self._text, self._position)
            assert space
            self._advance(space.end())
            if self._position < len(self._text) or not self._fill():
                return self._text[self._position : self._position + 1]

    def _take(self, character: str) -> bool:
        found = self._peek() == character
        self._position += found
        return found

    def _value(self) -> tuple[int, bytes]:
        self._peek()
        while True:
            try:
                _, end = self._decoder.raw_decode(self._text, self._position)
                if end < len(self._text) - _LONGEST_TOKEN or not self._fill():
                    break
            except json.JSONDecodeError as error:
                cut = error.pos >= len(self._text) - _LONGEST_TOKEN or "Unterminated" in error.msg
                if not cut or not self._fill():
                    raise self._broken(problem(error), error.pos) from None
            except RecursionError:
                raise self._broken("nested too deeply", self._position) from None
        line, encoded = self._line, self._text[self._position : end].encode("latin-1")
        self._advance(end)
        return line, encoded

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _fill(self) -> bool:
        """Doubles the unread text, so that parsing a long row again and again stays linear."""
        unread = len(self._text) - self._position
        if unread > base.MAX_ROW_BYTES:
            raise self._broken(base.oversized(), self._position)
        more = bytearray()
        while len(more) <= unread and (block := next(self._blocks, None)):
            more += block
        if more:
            self._text, self._position = self._text[self._position :] + more.decode("latin-1"), 0
            self._guessed = False
        return bool(more)

    def _broken(self, why: str, position: int) -> DataError:
        line = self._line + self._text.count("\n", self._position, position)
        if position == len(self._text) or why.startswith("unterminated"):
            why = "it is cut short"
        return DataError(
            f"{self._file}, line {line:,}: the JSON is broken ({why}). The rows after this "
            "cannot be told apart, so it cannot be skipped. Fix the file."
        )
