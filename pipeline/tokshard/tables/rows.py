"""What passes between the steps of a shard: rows of text, and bad rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa

from tokshard.tables.arrays import Integers


class BadRow(msgspec.Struct, frozen=True, gc=False):
    """An input row that cannot be read or tokenized."""

    file: str
    row: int
    reason: str
    line: int | None = None
    """The line of a text format on which the row starts, from 1."""
    remedy: str | msgspec.UnsetType = msgspec.UNSET
    """What to do, if fixing or skipping the row is no help."""

    def __str__(self) -> str:
        place = f"row {self.row:,}" if self.line is None else f"line {self.line:,}"
        return f"{self.file}, {place}: {self.reason.rstrip('.')}"


OnBadRow = Callable[[BadRow], None]
"""Raises to stop the shard, or returns to have the row left out."""


@dataclass(frozen=True, kw_only=True)
class Rows:
    """A batch of input rows. The texts are valid UTF-8, as string or large_string, maybe null."""

    text: pa.Array
    pair: pa.Array | None = None
    kept: dict[str, pa.Array]
    files: tuple[str, ...]
    """The inputs of the shard: one, or many small ones."""
    file_index: Integers
    source_row: Integers
    """Each row's index in its file, from 0. Rows that were left out leave gaps."""
    lines: Integers | None = None

    @classmethod
    def in_memory(cls, text: pa.Array, pair: pa.Array | None = None) -> Self:
        numbers = np.arange(len(text))
        return cls(
            text=text,
            pair=pair,
            kept={},
            files=("texts",),
            file_index=0 * numbers,
            source_row=numbers,
        )

    @property
    def size(self) -> int:
        """About the bytes that the rows take."""
        return sum(each.nbytes for each in (self.text, self.pair) if each is not None)

    def bad_row(self, index: int, reason: str) -> BadRow:
        line = None if self.lines is None else int(self.lines[index])
        return BadRow(self.files[self.file_index[index]], int(self.source_row[index]), reason, line)

    def without(self, gaps: Sequence[int]) -> Self:
        """These rows but for those at the sorted indexes `gaps`."""
        starts, stops = [0, *(gap + 1 for gap in gaps)], [*gaps, len(self.source_row)]

        def rest(column: Any) -> Any:
            if isinstance(column, dict):
                return {name: rest(array) for name, array in column.items()}
            if isinstance(column, pa.Array):
                return pa.concat_arrays([column[a:b] for a, b in zip(starts, stops, strict=True)])
            return np.delete(column, gaps) if isinstance(column, np.ndarray) else column

        return replace(self, **{each.name: rest(getattr(self, each.name)) for each in fields(self)})
