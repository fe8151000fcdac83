"""What the text formats share. They take rows in batches, to keep Python out of the inner loop."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, repeat

import numpy as np
from numpy.typing import NDArray

from tokshard.inputs.formats.base import BATCH_BYTES, OpenInput
from tokshard.inputs.formats.streams import Line, LongLine, TextStream
from tokshard.inputs.formats.tape import Tape
from tokshard.inputs.model import Extent

BOM = b"\xef\xbb\xbf"


class Unreadable(bytes):
    """Stands for a row that its format has found to be bad, and says why."""


@dataclass
class Records:
    """Neighbouring rows, as the file spells them. A row over the limit is alone in its batch."""

    first_row: int
    rows: Sequence[Line]
    lines: Iterable[int | None]
    """The line on which each row starts. It may be worked out on demand, and only once."""

    def __getitem__(self, rows: slice) -> "Records":
        self.lines = list(self.lines)
        return Records(self.first_row + (rows.start or 0), self.rows[rows], self.lines[rows])

    def sizes(self) -> NDArray[np.int64]:
        return np.fromiter(map(len, self.rows), np.int64, len(self.rows))


def in_batches(rows: Iterable[tuple[int | None, Line]]) -> Iterator[Records]:
    """Each row comes with the line on which it starts, if that is known."""
    batch: list[Line] = []
    lines: list[int | None] = []
    first_row = size = 0
    for line, row in rows:
        batch.append(row)
        lines.append(line)
        if (size := size + len(row)) >= BATCH_BYTES:
            yield Records(first_row, batch, lines)
            first_row, batch, lines, size = first_row + len(batch), [], [], 0
    if batch:
        yield Records(first_row, batch, lines)


def tape_of(records: Iterator[Records]) -> Tape[Records]:
    return Tape(records, Records.sizes)


def _split(text: TextStream, block: Line) -> tuple[Sequence[Line], list[bool] | None]:
    """A block's lines and, if any is blank, which of them are rows."""
    if isinstance(block, LongLine):
        return [block], None
    lines = bare = text.split(block)
    # Files that were joined with `cat` keep their byte order marks. One byte is found much sooner.
    if BOM[:1] in block and any(map(bytes.startswith, lines, repeat(BOM))):
        bare = [line.removeprefix(BOM) or b" " for line in lines]
    if not any(map(bytes.isspace, bare)):
        return lines, None
    return lines, [not line.isspace() for line in bare]


def line_records(text: TextStream, extent: Extent) -> Iterator[Records]:
    """The lines that are not blank."""
    row, number = extent.first_row, extent.first_line
    for block in text.line_blocks(extent):
        lines, filled = _split(text, block)
        numbers = range(number, number + len(lines))
        batch = Records(row, lines, numbers)
        if filled:
            batch = Records(row, list(compress(lines, filled)), compress(numbers, filled))
        if batch.rows:
            yield batch
        row, number = row + len(batch.rows), numbers.stop


def divide_lines(opened: OpenInput, text: TextStream) -> list[Extent]:
    """Divides a file of one row a line. It takes a pass, to count the rows before each shard."""
    target = opened.shard_bytes
    if not text.divisible or opened.size <= target:
        return text.in_portions() if next(line_records(text, text.whole()), None) else []
    extents = []
    start = position = text.start
    first_row, first_line, row, number = 0, 1, 0, 1
    for block in text.line_blocks():
        lines, filled = _split(text, block)
        if position + len(block) - start < target:
            row += sum(filled) if filled else len(lines)
            position += len(block)
        else:
            for index, line in enumerate(lines):
                if not filled or filled[index]:
                    if position - start >= target and row > first_row:
                        size = position - start
                        extents.append(Extent(start, position, size, first_row, first_line))
                        start, first_row, first_line = position, row, number + index
                    row += 1
                position += len(line)
        number += len(lines)
    if row > first_row:
        extents.append(Extent(start, position, position - start, first_row, first_line))
    return extents
