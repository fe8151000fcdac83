"""Many blocks' rows, to be taken in another order."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.base.arrays import Integers, splice_many, starts_of
from tokshard.shaping.block import Block, join

_TokenColumns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Pile:
    """Like the blocks joined into one, but their tokens are not copied until they are taken.

    A row can gain an EOS in that copy, so adding one takes no copy of its own.
    """

    blocks: list[Block]
    gains_eos: NDArray[np.bool_]
    eos: _TokenColumns = field(default_factory=dict)
    """Its value in each token column, as an array of one. Empty if no row gains it."""

    @classmethod
    def of(cls, *blocks: Block) -> "Pile":
        return cls(list(blocks), np.zeros(sum(map(len, blocks)), np.bool_))

    @classmethod
    def joined(cls, piles: list["Pile"]) -> "Pile":
        """The piles must agree on the EOS."""
        return cls(
            [block for pile in piles for block in pile.blocks],
            np.concatenate([pile.gains_eos for pile in piles]),
            next((pile.eos for pile in piles if pile.eos), {}),
        )

    @cached_property
    def lengths(self) -> Integers:
        return self._without_tokens.lengths + self.gains_eos

    @property
    def per_row(self) -> dict[str, pa.Array]:
        return self._without_tokens.per_row

    @cached_property
    def whole(self) -> Block:
        return self.take(np.arange(len(self.lengths))) if self.eos else join(self.blocks)

    def column(self, name: str) -> NDArray[Any]:
        """One token column of `whole`, with no copy of the others."""
        blocks = [Block(block.starts, {name: block.per_token[name]}, {}) for block in self.blocks]
        return replace(self, blocks=blocks).whole.per_token[name]

    def with_row_columns(self, columns: dict[str, pa.Array]) -> "Pile":
        block = join(self.blocks)
        return replace(self, blocks=[replace(block, per_row=block.per_row | columns)])

    def take(self, rows: Integers, head: int = 0, tail: int = 0) -> Block:
        """Without the first `head` tokens of the first row, and the last `tail` of the last."""
        lengths = self.lengths[rows]
        lengths[:1] -= head
        lengths[-1:] -= tail
        per_token = self._tokens_of(self._runs(rows, lengths, head))
        return Block(starts_of(lengths), per_token, self.row_columns_of(rows))

    def row_columns_of(self, rows: Integers) -> dict[str, pa.Array]:
        return self._without_tokens.take(rows).per_row

    def tokens_in_pieces(self, rows: Integers, borders: Integers) -> Iterator[_TokenColumns]:
        """Those of `rows[start:stop]`, for each two neighbouring borders."""
        runs = self._runs(rows, self.lengths[rows])
        return (self._tokens_of(runs[:, start:stop]) for start, stop in pairwise(borders))

    def _runs(self, rows: Integers, lengths: Integers, head: int = 0) -> Integers:
        """Three tables, with a line for each row: its runs' blocks, starts and lengths.

        With an EOS, a row is two runs. The second is of the EOS, and may be empty.
        """
        blocks, starts, sizes = runs = np.zeros((3, len(rows), 2 if self.eos else 1), np.int64)
        blocks[:, 0], starts[:, 0] = self._block_of_row[rows], self._start_in_block[rows]
        starts[:1, 0] += head
        stored = self.lengths[rows] - self.gains_eos[rows]
        stored[:1] -= head
        sizes[:, 0] = np.minimum(lengths, stored)
        if self.eos:
            blocks[:, 1], sizes[:, 1] = len(self.blocks), lengths - sizes[:, 0]
        return runs

    def _tokens_of(self, runs: Integers) -> _TokenColumns:
        flat = [table.ravel() for table in runs]
        return {name: splice_many(arrays, *flat) for name, arrays in self._arrays.items()}

    @cached_property
    def _arrays(self) -> dict[str, list[NDArray[Any]]]:
        holders = [block.per_token for block in self.blocks] + ([self.eos] if self.eos else [])
        return {name: [each[name] for each in holders] for name in holders[0]}

    @cached_property
    def _without_tokens(self) -> Block:
        return join([replace(block, per_token={}) for block in self.blocks])

    @cached_property
    def _block_of_row(self) -> Integers:
        return np.repeat(np.arange(len(self.blocks)), list(map(len, self.blocks)))

    @cached_property
    def _start_in_block(self) -> Integers:
        return np.concatenate([block.starts[:-1] for block in self.blocks])
