"""What passes between the steps of a shard: rows of text, and bad rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.base.arrays import Integers, to_arrow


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


@dataclass(frozen=True)
class Passage:
    """What becomes one list of ids in each row of a batch."""

    texts: list[pa.Array]
    """One array, or the two of a pair. A text may be null."""
    notes: dict[str, pa.Array] = field(default_factory=dict)
    """What a kind of example needs besides, such as each word's class."""


@dataclass(frozen=True, kw_only=True)
class Located:
    """Where each row of a batch came from."""

    files: tuple[str, ...]
    """The inputs of the shard: one, or many small ones."""
    file_index: Integers
    source_row: Integers
    """Each row's index in its file, from 0. Rows that were left out leave gaps."""
    lines: Integers | None = None
    class_names: tuple[tuple[str, ...], ...] = ()
    """For each of the `files`, the names that it gives the numbers in the column of labels."""

    def __len__(self) -> int:
        return len(self.source_row)

    def places(self) -> dict[str, Any]:
        """The fields of `Located` alone, to build another kind of batch of the same rows."""
        return {each.name: getattr(self, each.name) for each in fields(Located)}

    def bad_row(self, index: int, reason: str) -> BadRow:
        line = None if self.lines is None else int(self.lines[index])
        return BadRow(self.files[self.file_index[index]], int(self.source_row[index]), reason, line)

    def without_bad(self, faults: Mapping[int, str], on_bad_row: OnBadRow) -> Self:
        """Reports the rows at the indexes of `faults`, and gives the others."""
        if not faults:
            return self
        gaps = sorted(faults)
        for index in gaps:
            on_bad_row(self.bad_row(index, faults[index]))
        runs = list(map(slice, [0, *(gap + 1 for gap in gaps)], [*gaps, len(self)]))
        # Slices work on every type, also on the invalid values that made a row bad.
        kept = np.delete(np.arange(len(self)), gaps)
        return self._changed(kept, lambda array: pa.concat_arrays([array[run] for run in runs]))

    def take(self, indexes: Integers) -> Self:
        if len(indexes) == len(self):
            return self
        return self._changed(indexes, lambda array: array.take(to_arrow(indexes)))

    def _changed(self, kept: Integers, change: Callable[[pa.Array], pa.Array]) -> Self:
        def rest(value: Any) -> Any:
            if isinstance(value, Passage):
                return Passage(list(map(change, value.texts)), rest(value.notes))
            if isinstance(value, dict):
                return {name: rest(each) for name, each in value.items()}
            if isinstance(value, pa.Array):
                return change(value)
            return value[kept] if isinstance(value, np.ndarray) else value

        return replace(self, **{each.name: rest(getattr(self, each.name)) for each in fields(self)})


@dataclass(frozen=True, kw_only=True)
class InputRows(Located):
    """A batch as it is read. All text is valid UTF-8, as string or large_string."""

    columns: dict[str, pa.Array]
    """All that the options name, by their keys in `inputs.wanted`."""
    kept: dict[str, pa.Array]
    """The kept ones again, in the types that the output gives them."""
    in_csv: NDArray[np.bool_]
    """Whether each row is from a CSV file, where an empty text may stand for null."""
    has_decimal_commas: NDArray[np.bool_]
    """Whether each row is from a CSV file that seems to write a half as 0,5."""
    faults: NDArray[np.object_] | None = None
    """For each row, None or what makes it bad unless `--where` leaves it out."""

    @property
    def size(self) -> int:
        """About the bytes that the rows take."""
        return sum(array.nbytes for array in self.columns.values())

    def as_rows(self, passage: Passage, **further: Passage) -> "Rows":
        return Rows(passage=passage, further=further, kept=self.kept, **self.places())


@dataclass(frozen=True, kw_only=True)
class Rows(Located):
    """A batch that is ready to be tokenized."""

    passage: Passage
    further: dict[str, Passage] = field(default_factory=dict)
    """Other passages, such as a target, by the columns that get their ids."""
    kept: dict[str, pa.Array] = field(default_factory=dict)

    @classmethod
    def in_memory(cls, *texts: pa.Array) -> Self:
        rows = np.arange(len(texts[0]))
        return cls(
            passage=Passage([*texts]), files=("texts",), file_index=0 * rows, source_row=rows
        )
