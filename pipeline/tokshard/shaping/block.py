"""Output rows on their way from one step of shaping to the next."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.tables.arrays import Integers, to_arrow, to_lists
from tokshard.tables.columns import COLUMNS, NO_VALUE, TOKEN_COLUMNS

BLOCK_TOKENS = 1 << 19
"""Steps that can multiply their input, such as windows and padding, emit this many at a time."""

_PAIR = pa.list_(pa.int32(), 2)
# Never written to, so every unpadded block can share it as its mask.
_ones = pa.py_buffer(b"")


@dataclass(frozen=True)
class Block:
    """Output rows, back to back: row i has the tokens `starts[i]:starts[i + 1]`."""

    starts: Integers
    per_token: dict[str, NDArray[Any]]
    """An offset pair is one int64, and a mask that is all ones is left out."""
    per_row: dict[str, pa.Array]
    opens_input: NDArray[np.bool_] | None = None
    """Which rows are the first window of an input row. None if all are."""

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> Integers:
        return self.starts[1:] - self.starts[:-1]

    def __getitem__(self, rows: slice) -> "Block":
        start, stop, _ = rows.indices(len(self))
        first, last = self.starts[start], self.starts[stop]
        return Block(
            self.starts[start : stop + 1] - first,
            {name: values[first:last] for name, values in self.per_token.items()},
            {name: values[rows] for name, values in self.per_row.items()},
            None if self.opens_input is None else self.opens_input[rows],
        )

    def to_batch(self, schema: pa.Schema) -> pa.RecordBatch:
        starts = self.starts.astype(np.int32)
        columns = [
            to_lists(starts, self._token_values(field.name), field.type)
            if field.name in TOKEN_COLUMNS
            else self.per_row[field.name]
            for field in schema
        ]
        return pa.RecordBatch.from_arrays(columns, schema=schema)

    def _token_values(self, name: str) -> pa.Array:
        if name == "attention_mask" and name not in self.per_token:
            return _all_ones(int(self.starts[-1]))
        values = self.per_token[name]
        if COLUMNS[name].type == "int32 pair":
            numbers = to_arrow(values.view(np.int32))
            return pa.Array.from_buffers(_PAIR, len(values), [None], children=[numbers])
        return to_arrow(values, values != NO_VALUE if COLUMNS[name].nullable else None)


def arrow_type(name: str) -> pa.DataType:
    column = COLUMNS[name]
    kind = _PAIR if column.type == "int32 pair" else pa.type_for_alias(column.type)
    return kind if column.holds == "one value" else pa.list_(kind)


def _all_ones(count: int) -> pa.Array:
    global _ones
    ones = _ones
    if ones.size < count:
        ones = _ones = pa.py_buffer(np.ones(count + count // 8, np.int8))
    return pa.Array.from_buffers(pa.int8(), count, [None, ones.slice(0, count)])
