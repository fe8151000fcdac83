"""Output rows on their way from one step of shaping to the next."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.base.arrays import (
    FILL,
    Integers,
    flat_values,
    lengths_of,
    row_sums,
    splice,
    starts_of,
    to_arrow,
    to_lists,
    to_numpy,
    valid_rows,
)
from tokshard.base.columns import COLUMNS, NO_LOSS, NO_VALUE
from tokshard.base.counts import Counts

BLOCK_TOKENS = 1 << 19
"""Steps that can multiply their input, such as windows and padding, emit this many at a time."""
SEQUENCE_OF_PADDING = " sequence of padding"
"""Among `Block.per_row`: the sequence id of each row's padding, which is not always null."""

_PAIR = pa.list_(pa.int32(), 2)
# Never written to, so every unpadded block can share it as its mask.
_ones = pa.py_buffer(b"")


@dataclass(frozen=True)
class Block:
    """Output rows, back to back: row i has the tokens `starts[i]:starts[i + 1]`."""

    starts: Integers
    per_token: dict[str, NDArray[Any]]
    """An offset pair is one int64, and `position_ids` and a mask that is all ones are left out."""
    per_row: dict[str, pa.Array]
    opens_input: NDArray[np.bool_] | None = None
    """Which rows are the first window of an input row. None if all are."""
    origins: Integers | None = None
    """For `mix`: a number for each row or, once rows are packed, for each of their sequences.

    A sequence that continues a document has the complement of that document's number.
    """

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
            None if self.origins is None else self.origins[rows],
        )

    def take(self, rows: Integers) -> "Block":
        starts, indexes = self.starts[rows], to_arrow(rows)
        lengths = self.starts[rows + 1] - starts
        return Block(
            starts_of(lengths),
            {name: splice(values, starts, lengths, 0) for name, values in self.per_token.items()},
            {name: _take(values, rows, indexes) for name, values in self.per_row.items()},
        )

    def count_tokens(self, counts: Counts, unknown_id: int | None) -> None:
        counts.tokens += int(self.starts[-1])
        if unknown_id is not None:
            is_unknown = self.per_token["input_ids"] == unknown_id
            counts.unknown_tokens += int(np.count_nonzero(is_unknown))
        if "labels" in self.per_token:
            counts.loss_tokens += int(np.count_nonzero(self.per_token["labels"] != NO_LOSS))

    @staticmethod
    def values_of(column: pa.Array, name: str) -> NDArray[Any]:
        """A token column of a part, as `per_token` holds it."""
        values = flat_values(column)
        if COLUMNS[name].nullable:
            return np.where(valid_rows(column.flatten()), values, values.dtype.type(NO_VALUE))
        return values.view(np.int64) if COLUMNS[name].type == "int32 pair" else values

    def to_batch(self, schema: pa.Schema) -> pa.RecordBatch:
        starts = self.starts.astype(np.int32)
        columns = [
            self.per_row[field.name]
            if field.name in self.per_row
            else to_lists(starts, self._token_values(field.name), field.type)
            for field in schema
        ]
        return pa.RecordBatch.from_arrays(columns, schema=schema)

    def _token_values(self, name: str) -> pa.Array:
        if name == "attention_mask" and name not in self.per_token:
            return _all_ones(int(self.starts[-1]))
        if name == "position_ids":
            return to_arrow(self._positions())
        return held_to_arrow(name, self.per_token[COLUMNS[name].held_as or name])

    def _positions(self) -> NDArray[np.int32]:
        """Each sequence of a packed row counts up from 0, and the padding after them is all 0."""
        by_row = self.per_row["seq_lengths"]
        sequences, row_ends = flat_values(by_row).astype(np.int64), lengths_of(by_row).cumsum()
        lengths = np.insert(sequences, row_ends, self.lengths - row_sums(by_row, sequences))
        starts = np.insert(np.zeros_like(sequences), row_ends, FILL)
        return splice(np.arange(sequences.max(initial=0), dtype=np.int32), starts, lengths, 0)


def join(blocks: list[Block]) -> Block:
    """The rows of blocks that have the same columns."""
    first = blocks[0]
    if len(blocks) == 1:
        return first
    origins = [block.origins for block in blocks if block.origins is not None]
    return Block(
        starts_of(np.concatenate([block.lengths for block in blocks])),
        {name: np.concatenate([b.per_token[name] for b in blocks]) for name in first.per_token},
        {name: pa.concat_arrays([b.per_row[name] for b in blocks]) for name in first.per_row},
        origins=np.concatenate(origins) if origins else None,
    )


def _take(values: pa.Array, rows: Integers, indexes: pa.Array) -> pa.Array:
    """Plain integers do without Arrow's compute functions, which are slow to import."""
    if pa.types.is_signed_integer(values.type) and not values.null_count:
        return to_arrow(to_numpy(values)[rows])
    return values.take(indexes)


def arrow_type(name: str) -> pa.DataType:
    column = COLUMNS[name]
    kind = _PAIR if column.type == "int32 pair" else pa.type_for_alias(column.type)
    return kind if column.holds == "one value" else pa.list_(kind)


def held_type(name: str) -> np.dtype[Any]:
    """That of a token column in `Block.per_token`."""
    return np.dtype(np.int64 if COLUMNS[name].type == "int32 pair" else COLUMNS[name].type)


def held_to_arrow(name: str, values: NDArray[Any]) -> pa.Array:
    """The items of a token column's lists, from its values in `Block.per_token`."""
    if COLUMNS[name].type == "int32 pair":
        numbers = to_arrow(values.view(np.int32))
        return pa.Array.from_buffers(_PAIR, len(values), [None], children=[numbers])
    return to_arrow(values, values != NO_VALUE if COLUMNS[name].nullable else None)


def _all_ones(count: int) -> pa.Array:
    global _ones
    ones = _ones
    if ones.size < count:
        ones = _ones = pa.py_buffer(np.ones(count + count // 8, np.int8))
    return pa.Array.from_buffers(pa.int8(), count, [None, ones.slice(0, count)])
