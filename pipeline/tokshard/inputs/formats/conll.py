"""CoNLL: a word a line, with its tag in the last field, and a blank line after each sentence."""

import json as standard_json
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tokshard.base.wording import plural
from tokshard.errors import UsageError
from tokshard.inputs.formats import base, json, records
from tokshard.inputs.formats.base import OpenInput
from tokshard.inputs.formats.records import Unreadable
from tokshard.inputs.formats.streams import Line, LongLine, TextStream

_COMMENT = re.compile(rb"# (?:\S+ ?= |id [^\t]{8})|#(?:begin|end) document")
_LEAST_NUMBERED_LINES = 3


class _Layout(NamedTuple):
    separator: bytes | None
    """A tab, or None for any white space."""
    width: int
    """The fields of a usual line."""

    def fields(self, line: bytes) -> list[bytes]:
        return line.rstrip().split(self.separator)


def _open_rows(opened: OpenInput, text: TextStream) -> json.RowsOf:
    layout = _layout(opened, text)

    return lambda extent: records.in_batches(_rows(text, layout))


def _layout(opened: OpenInput, text: TextStream) -> _Layout:
    lines = [line for line in text.split(text.head) if line.strip()]
    lines = [line for line in lines if not line.startswith((b"#", b"-DOCSTART-"))]
    separator = b"\t" if 2 * sum(b"\t" in line.strip() for line in lines) > len(lines) else None
    rows = [line.rstrip().split(separator) for line in lines]
    numbered = sum(fields[0].isdigit() and len(fields) > 2 for fields in rows)
    if numbered >= _LEAST_NUMBERED_LINES and 4 * numbered > 3 * len(rows):
        raise UsageError(
            f"{opened.name}: its lines begin with a number, as in CoNLL-U, and not with the word. "
            "Keep the fields of the word and its tag, as with: grep -v '^#' FILE | cut -f 2,4"
        )
    widths = Counter(map(len, rows))
    return _Layout(separator, max(widths, key=lambda width: (widths[width], width), default=2))


def _rows(text: TextStream, layout: _Layout) -> Iterator[tuple[int, Line]]:
    """Each sentence as a JSON object, with the line on which it starts."""
    sentence: list[tuple[int, list[bytes]]] = []
    size = last = 0
    for batch in records.line_records(text, text.whole()):
        for number, line in zip(batch.lines, batch.rows, strict=True):
            assert number is not None
            if sentence and number > last + 1:
                yield sentence[0][0], _encoded(sentence, size, layout)
                sentence, size = [], 0
            last, size = number, size + len(line)
            if isinstance(line, LongLine) or size > base.MAX_ROW_BYTES:
                sentence = sentence[:1] or [(number, [])]
            elif _is_word(line := line.removeprefix(records.BOM), layout, is_first=not sentence):
                sentence.append((number, layout.fields(line)))
    if sentence:
        yield sentence[0][0], _encoded(sentence, size, layout)


def _is_word(line: bytes, layout: _Layout, *, is_first: bool) -> bool:
    """A "#" may well be a word, so a comment must look unlike a word's line."""
    if is_first and line.startswith(b"#") and len(layout.fields(line)) != layout.width:
        return not line.startswith(b"# ") and not _COMMENT.match(line)
    return not line.startswith(b"-DOCSTART-") and not _COMMENT.match(line)


def _encoded(sentence: list[tuple[int, list[bytes]]], size: int, layout: _Layout) -> Line:
    if size > base.MAX_ROW_BYTES:
        return Unreadable(f"{base.oversized()} (a blank line must follow each sentence)".encode())
    for number, fields in sentence:
        if len(fields) != layout.width:
            found = plural(len(fields), "field")
            return Unreadable(
                f"line {number:,} has {found} where most have {layout.width}".encode()
            )

    def column(index: int) -> list[str]:
        return [fields[index].decode(errors="surrogateescape") for _, fields in sentence]

    row = {"words": column(0)} | ({"tags": column(-1)} if layout.width > 1 else {})
    return standard_json.dumps(row, ensure_ascii=False).encode(errors="surrogateescape")


survey, read = json.survey_and_read(_open_rows)
