"""Pads rows to a fixed length, or to the longest of their batch."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tokshard.base.arrays import (
    FILL,
    Integers,
    flat_values,
    lengths_of,
    repeat,
    slices_by_weight,
    splice,
    starts_of,
    to_arrow,
    to_lists,
    to_numpy,
)
from tokshard.base.columns import COLUMNS
from tokshard.base.counts import Counts
from tokshard.shaping.block import BLOCK_TOKENS, SEQUENCE_OF_PADDING, Block


@dataclass(frozen=True, kw_only=True)
class PadToken:
    id: int
    type_id: int = 0

    def value_in(self, column: str) -> int:
        values = {"input_ids": self.id, "token_type_ids": self.type_id}
        return values.get(column, COLUMNS[column].pad)


@dataclass(frozen=True, kw_only=True)
class Padding:
    token: PadToken
    length: int | None
    """None pads each batch of input rows to its longest first window."""
    batch_size: int
    multiple: int = 1
    left: bool = False
    ceiling: int | None = None
    """The longest that a first window can be, if truncation says so."""
    column: str | None = None
    """Pads only this column, which holds the ids of a further passage, such as a target."""

    def apply(self, blocks: Iterable[Block], counts: Counts) -> Iterator[Block]:
        if self.length is None:
            with_length = self._with_longest(blocks)
        else:
            with_length = ((block, self.length) for block in blocks)
        for block, length in with_length:
            padded = np.maximum(self._lengths(block), -(-length // self.multiple) * self.multiple)
            if not self.column:
                counts.padding_tokens += int(padded.sum() - block.starts[-1])
            for rows in slices_by_weight(padded, BLOCK_TOKENS):
                yield self._pad(block[rows], padded[rows])

    def _lengths(self, block: Block) -> Integers:
        if self.column:
            return lengths_of(block.per_row[self.column]).astype(np.int64)
        return block.lengths

    def _with_longest(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Integers | int]]:
        """Pairs rows with the longest length in their batch, holding them until that is known."""
        held: list[Block] = []
        inputs_seen = open_batch = longest = 0
        for block in blocks:
            opens = np.ones(len(block), bool) if block.opens_input is None else block.opens_input
            batch = (inputs_seen + np.cumsum(opens) - 1) // self.batch_size - open_batch
            longests = np.zeros(batch[-1] + 1, np.int64)
            longests[0] = longest
            np.maximum.at(longests, batch[opens], self._lengths(block)[opens])
            inputs_seen += int(opens.sum())
            open_batch += int(batch[-1])
            longest = int(longests[-1])

            # No row can be longer than the ceiling, so a batch that has reached it need not wait.
            certain = len(block) if longest == self.ceiling else int(batch.searchsorted(batch[-1]))
            if certain or batch[-1]:
                yield from ((earlier, int(longests[0])) for earlier in held)
                held = []
                yield block[:certain], longests[batch[:certain]]
            if certain < len(block):
                held.append(block[certain:])
        yield from ((earlier, longest) for earlier in held)

    def _pad(self, block: Block, padded: Integers) -> Block:
        order = slice(None, None, -1 if self.left else 1)
        real = self._lengths(block)
        starts = np.column_stack([starts_of(real)[:-1], np.full(len(block), FILL)][order])
        lengths = np.column_stack([real, padded - real][order])
        if name := self.column:
            values = flat_values(block.per_row[name])
            ids = splice(values, starts, lengths, self.token.value_in(name))
            column = to_lists(starts_of(padded), to_arrow(ids))
            return replace(block, per_row=block.per_row | {name: column})
        fills: dict[str, Any] = {name: self.token.value_in(name) for name in block.per_token}
        if SEQUENCE_OF_PADDING in block.per_row:
            fills["sequence_ids"] = to_numpy(block.per_row[SEQUENCE_OF_PADDING])[:, None]
        per_token = {
            name: splice(values, starts, lengths, fills[name])
            for name, values in block.per_token.items()
        }
        per_token["attention_mask"] = repeat([1, 0][order], lengths, np.int8)
        return replace(block, starts=starts_of(padded), per_token=per_token)
