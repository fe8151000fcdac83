"""Many blocks' rows, to be taken in another order."""

from dataclasses import replace

import numpy as np

from tokshard.base.arrays import Integers, splice_many, starts_of
from tokshard.shaping.block import Block, join


class Pile:
    """Like the blocks joined into one, but their tokens are not copied until they are taken."""

    def __init__(self, blocks: list[Block]) -> None:
        self._without_tokens = join([replace(block, per_token={}) for block in blocks])
        self.lengths = self._without_tokens.lengths
        self.per_row = self._without_tokens.per_row
        self._per_token = {n: [block.per_token[n] for block in blocks] for n in blocks[0].per_token}
        self._block_of_row = np.repeat(np.arange(len(blocks)), list(map(len, blocks)))
        self._start_in_block = np.concatenate([block.starts[:-1] for block in blocks])

    def take(self, rows: Integers, head: int = 0, tail: int = 0) -> Block:
        """Without the first `head` tokens of the first row, and the last `tail` of the last."""
        starts, lengths = self._start_in_block[rows], self.lengths[rows]
        starts[:1] += head
        lengths[:1] -= head
        lengths[-1:] -= tail
        runs = self._block_of_row[rows], starts, lengths
        per_token = {name: splice_many(values, *runs) for name, values in self._per_token.items()}
        return Block(starts_of(lengths), per_token, self._without_tokens.take(rows).per_row)
