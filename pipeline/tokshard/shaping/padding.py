"""Pads rows to a fixed length, or to the longest of their group."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tokshard.rows import Counts
from tokshard.shaping.arrays import FILL, Integers, cuts, repeat, splice, starts_of
from tokshard.shaping.block import BLOCK_TOKENS, NO_WORD, Block


@dataclass(frozen=True, kw_only=True)
class PadToken:
    id: int
    type_id: int = 0

    def value_in(self, column: str) -> int:
        values = {"input_ids": self.id, "token_type_ids": self.type_id, "word_ids": NO_WORD}
        return values.get(column, int(column == "special_tokens_mask"))


@dataclass(frozen=True, kw_only=True)
class Padding:
    token: PadToken
    length: int | None
    """None pads each group of input rows to its longest first window."""
    group_size: int
    multiple: int
    left: bool
    ceiling: int | None
    """The longest that a first window can be, if truncation says so."""

    def apply(self, blocks: Iterable[Block], counts: Counts) -> Iterator[Block]:
        if self.length is None:
            targeted = self._with_longest(blocks)
        else:
            targeted = ((block, self.length) for block in blocks)
        for block, target in targeted:
            padded = np.maximum(block.lengths, -(-target // self.multiple) * self.multiple)
            counts.padding_tokens += int(padded.sum() - block.starts[-1])
            for rows in cuts(padded, BLOCK_TOKENS):
                yield self._pad(block[rows], padded[rows])

    def _with_longest(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, Integers | int]]:
        """Gives each row its group's longest. A group's rows are held until that is certain."""
        held: list[Block] = []
        inputs_seen = open_group = longest = 0
        for block in blocks:
            opens = np.ones(len(block), bool) if block.opens_input is None else block.opens_input
            group = (inputs_seen + np.cumsum(opens) - 1) // self.group_size - open_group
            longests = np.zeros(group[-1] + 1, np.int64)
            longests[0] = longest
            np.maximum.at(longests, group[opens], block.lengths[opens])
            inputs_seen += int(opens.sum())
            open_group += int(group[-1])
            longest = int(longests[-1])

            # Releasing a group that reached the ceiling keeps its windows from piling up.
            certain = len(block) if longest == self.ceiling else int(group.searchsorted(group[-1]))
            if certain or group[-1]:
                yield from ((earlier, int(longests[0])) for earlier in held)
                held = []
                yield block[:certain], longests[group[:certain]]
            if certain < len(block):
                held.append(block[certain:])
        yield from ((earlier, longest) for earlier in held)

    def _pad(self, block: Block, padded: Integers) -> Block:
        order = slice(None, None, -1 if self.left else 1)
        starts = np.column_stack([block.starts[:-1], np.full(len(block), FILL)][order])
        lengths = np.column_stack([block.lengths, padded - block.lengths][order])
        per_token = {
            name: splice(values, starts, lengths, self.token.value_in(name))
            for name, values in block.per_token.items()
        }
        per_token["attention_mask"] = repeat([1, 0][order], lengths, np.int8)
        return Block(starts_of(padded), per_token, block.per_row)
