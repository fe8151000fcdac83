"""Finds the rows in JSON that is not an object a line: an array, or objects that are indented.

The text is held as Latin-1, so that a character is a byte, and invalid UTF-8 spoils only its row.
"""

import json
import re
from collections.abc import Iterator

from tokshard.errors import DataError
from tokshard.sources.formats import base

_SPACE = re.compile(r"[ \t\r\n]*")
_LONGEST_TOKEN = 16
"""An error this near the end of the buffer may only mean that a literal or escape is cut."""


def is_document(head: bytes) -> bool:
    first, second, *_ = [*filter(None, map(bytes.strip, head.split(b"\n", 50))), b"", b""]
    if first.startswith(b"["):
        return not (first.endswith(b"]") and second.startswith((b"{", b"[")))
    return first.startswith(b"{") and not first.endswith(b"}") and second.startswith(b'"')


def problem(error: json.JSONDecodeError) -> str:
    return error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")


def elements(blocks: Iterator[bytes], file: str) -> Iterator[tuple[int, int, bytes]]:
    """Each row's index, the line on which it starts, and its JSON."""
    scanner = _Scanner(blocks, file)
    for row, (line, encoded) in enumerate(scanner.rows()):
        yield row, line, encoded


class _Scanner:
    def __init__(self, blocks: Iterator[bytes], file: str) -> None:
        self._blocks = blocks
        self._file = file
        self._decoder = json.JSONDecoder(strict=False, parse_int=str)
        self._text = ""
        self._position = 0
        self._line = 1

    def rows(self) -> Iterator[tuple[int, bytes]]:
        while self._peek():
            if not self._take("["):
                yield self._value()
                continue
            while not self._take("]"):
                yield self._value()
                if not self._take(",") and self._peek() != "]":
                    raise self._broken("expecting ',' or ']'", self._position)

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
        return bool(more)

    def _broken(self, why: str, position: int) -> DataError:
        line = self._line + self._text.count("\n", self._position, position)
        if position == len(self._text) or why.startswith("unterminated"):
            why = "it is cut short"
        return DataError(
            f"{self._file}, line {line:,}: the JSON is broken ({why}). The rows after this "
            "cannot be told apart, so it cannot be skipped. Fix the file."
        )
