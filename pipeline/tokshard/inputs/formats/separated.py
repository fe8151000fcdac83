"""Plain text, divided into documents by `--separator`. Pieces that are only whitespace are no rows.

The pieces are those of `str.split`, except that a line end in the separator stands for any kind.
"""

import re
from collections.abc import Iterator
from itertools import accumulate, compress
from typing import NamedTuple

from tokshard.base.rows import OnBadRow
from tokshard.inputs.formats import base, lines, records
from tokshard.inputs.formats import text as whole_files
from tokshard.inputs.formats.base import Division, OpenInput, RawRows
from tokshard.inputs.formats.records import Records
from tokshard.inputs.formats.streams import Line, LongLine, TextStream, whole_endings
from tokshard.inputs.model import Extent
from tokshard.options.values import unescaped

_SPACES = [character.encode() for character in map(chr, range(0x3001)) if character.isspace()]
_BLANK = re.compile(rb"(?:%b)*+" % b"|".join(map(re.escape, [*_SPACES, records.BOM])))


class _Pieces(NamedTuple):
    rows: list[Line]
    stops: list[int]
    """Where the separator after each row ends."""


def survey(opened: OpenInput) -> Division:
    text, target = TextStream(opened), opened.shard_bytes
    opened.columns.of_plain_text()
    whole_files.warn_of_line_endings(opened, text)
    pieces = _pieces(opened, text, text.whole())
    if not text.divisible or opened.size <= target:
        return Division(text.in_portions() if next(pieces, None) else [])
    extents = []
    start = first_row = row = 0
    for some in pieces:
        for stop in some.stops:
            row += 1
            if stop - start >= target:
                extents.append(Extent(start, stop, stop - start, first_row))
                start, first_row = stop, row
    if row > first_row:
        extents.append(Extent(start, opened.size, opened.size - start, first_row))
    return Division(extents)


def read(opened: OpenInput, extent: Extent, on_bad_row: OnBadRow) -> Iterator[RawRows]:
    def numbered() -> Iterator[Records]:
        row = extent.first_row
        for some in _pieces(opened, TextStream(opened), extent):
            yield Records(row, some.rows, ())
            row += len(some.rows)

    tape = opened.reader(lambda: records.tape_of(numbered()))
    return lines.as_documents(opened, tape.between(*extent.rows_wanted), on_bad_row)


def _pieces(opened: OpenInput, text: TextStream, extent: Extent) -> Iterator[_Pieces]:
    """The rows that end in each block of the text. A row over the limit comes alone."""
    separator = unescaped(opened.options.separator or "").encode(errors="surrogateescape")
    any_ending = rb"\n" if b"\r" in separator else rb"(?:\r\n?+|\n)"
    pattern = re.compile(b"(%b)" % any_ending.join(map(re.escape, separator.split(b"\n"))))
    position = max(extent.start, text.start)
    # The piece that has not ended yet is `begun` and `tail`. A separator may begin in the tail.
    begun: list[bytes] = []
    begun_size, tail = 0, b""
    for block in whole_endings(text.blocks(extent)):
        block = tail + block
        if b"\r" in block and b"\n" in separator:
            parts = pattern.split(block)
            (*ended, tail), gaps = parts[::2], list(map(len, parts[1::2]))
        else:
            *ended, tail = block.split(separator)
            gaps = [len(separator)] * len(ended)
        if ended:
            sizes = (len(piece) + gap for piece, gap in zip(ended, gaps, strict=True))
            _, *stops = accumulate(sizes, initial=position + begun_size)
            yield from _filled([_joined(begun, begun_size, ended[0])], stops[:1])
            yield from _filled([*ended[1:]], stops[1:])
            position, begun, begun_size = stops[-1], [], 0
        settled, tail = tail[: -2 * len(separator)], tail[-2 * len(separator) :]
        begun_size += len(settled)
        begun = [*begun, settled] if begun_size <= base.MAX_ROW_BYTES else []
    yield from _filled([_joined(begun, begun_size, tail)], [position + begun_size + len(tail)])


def _joined(begun: list[bytes], begun_size: int, end: bytes) -> Line:
    size = begun_size + len(end)
    return LongLine(size) if size > base.MAX_ROW_BYTES else b"".join([*begun, end])


def _filled(pieces: list[Line], stops: list[int]) -> Iterator[_Pieces]:
    is_row = [isinstance(piece, LongLine) or not _BLANK.fullmatch(piece) for piece in pieces]
    if any(is_row):
        yield _Pieces(list(compress(pieces, is_row)), list(compress(stops, is_row)))
