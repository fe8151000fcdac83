"""Packs a shard's documents into rows of one length.

Documents are gathered into a pool, and cut into sequences that fit a row. Each sequence is then
given a row. The result follows from the documents' lengths alone, however they were batched.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tokshard import _columns
from tokshard.base.arrays import FILL, Integers, repeat, splice, starts_of, to_arrow, to_lists
from tokshard.base.counts import Counts
from tokshard.shaping.block import Block, join
from tokshard.shaping.padding import PadToken

# Best-fit leaves gaps in the last few rows of a pool, so a pool should make many rows.
_POOL_ROWS = 1000
_LEAST_POOL_TOKENS = 1 << 22
_MOST_POOL_TOKENS = 1 << 24
PACKED_BLOCK_TOKENS = 1 << 21
"""Packing does little for each token, so with smaller blocks Python would take much of the time."""


@dataclass(frozen=True, kw_only=True)
class Packing:
    method: Literal["concat", "best-fit"]
    length: int
    token: PadToken | None
    """None leaves the rows unpadded."""

    def apply(self, blocks: Iterable[Block], counts: Counts) -> Iterator[Block]:
        documents = filter(len, map(_without_empty_rows, blocks))
        pack = self._concat if self.method == "concat" else self._best_fit
        return pack(documents, counts)

    def _concat(self, blocks: Iterable[Block], counts: Counts) -> Iterator[Block]:
        held: list[Block] = []
        tokens = 0
        for block in blocks:
            held.append(block)
            tokens += int(block.starts[-1])
            if tokens >= self.length:
                pool = join(held)
                end = tokens - tokens % self.length
                yield from self._fill_in_order(pool, end, counts)
                held, tokens = [_after(pool, end)] if tokens > end else [], tokens - end
        if tokens:
            yield from self._fill_in_order(join(held), tokens, counts)

    def _fill_in_order(self, pool: Block, end: int, counts: Counts) -> Iterator[Block]:
        """Fills rows with the pool's first `end` tokens, in order."""
        within_rows = pool.starts[(pool.starts < end) & (pool.starts % self.length > 0)]
        starts = np.sort(np.concatenate([np.arange(0, end, self.length), within_rows]))
        return self._fill(pool, starts, np.diff(starts, append=end), starts // self.length, counts)

    def _best_fit(self, blocks: Iterable[Block], counts: Counts) -> Iterator[Block]:
        pool_tokens = min(max(_POOL_ROWS * self.length, _LEAST_POOL_TOKENS), _MOST_POOL_TOKENS)
        for pool in _pools(blocks, pool_tokens):
            sequences = -(-pool.lengths // self.length)
            index = np.arange(sequences.sum()) - np.repeat(starts_of(sequences)[:-1], sequences)
            starts = np.repeat(pool.starts[:-1], sequences) + index * self.length
            lengths = np.diff(starts, append=pool.starts[-1])
            rows = _assign_rows(lengths, self.length)
            order = np.argsort(rows, kind="stable")
            yield from self._fill(pool, starts[order], lengths[order], rows[order], counts)

    def _fill(
        self, pool: Block, starts: Integers, lengths: Integers, rows: Integers, counts: Counts
    ) -> Iterator[Block]:
        """Copies the sequences, which are sorted by row, into their rows and pads these."""
        firsts = rows.searchsorted(np.arange(rows[-1] + 2))
        if self.token:
            counts.padding_tokens += (len(firsts) - 1) * self.length - int(lengths.sum())
        step = max(PACKED_BLOCK_TOKENS // self.length, 1)
        for row in range(0, len(firsts) - 1, step):
            borders = firsts[row : row + step + 1]
            sequences = slice(borders[0], borders[-1])
            yield self._rows(pool, starts[sequences], lengths[sequences], borders - borders[0])

    def _rows(self, pool: Block, starts: Integers, lengths: Integers, firsts: Integers) -> Block:
        used = np.add.reduceat(lengths, firsts[:-1])
        per_row = {
            "seq_lengths": to_lists(firsts, to_arrow(lengths.astype(np.int32))),
            "length": to_arrow(used.astype(np.int32)),
        }
        origins = _origins(pool, starts)
        row_starts = np.arange(len(firsts)) * self.length if self.token else starts_of(used)
        if self.method == "concat" and row_starts[-1] == used.sum():
            # The pool is already the rows.
            tokens = slice(starts[0], starts[-1] + lengths[-1])
            per_token = {name: values[tokens] for name, values in pool.per_token.items()}
        else:
            pad = self.token or PadToken(id=0)
            starts = np.insert(starts, firsts[1:], FILL)
            lengths = np.insert(lengths, firsts[1:], np.diff(row_starts) - used)
            per_token = {
                name: splice(values, starts, lengths, pad.value_in(name))
                for name, values in pool.per_token.items()
            }
            per_token["attention_mask"] = repeat(starts != FILL, lengths, np.int8)
        return Block(row_starts, per_token, per_row, origins=origins)


def _assign_rows(lengths: Integers, capacity: int) -> Integers:
    """Best-fit decreasing. Ordering rows by their last sequence keeps a long document in order."""
    order = np.argsort(-lengths, kind="stable")
    placed, rows = np.empty_like(lengths), np.empty_like(lengths)
    _columns.best_fit(lengths[order], capacity, placed)
    rows[order] = placed
    last_sequence = np.zeros(placed.max() + 1, np.int64)
    np.maximum.at(last_sequence, rows, np.arange(len(rows)))
    return last_sequence.argsort().argsort()[rows]


def _pools(blocks: Iterable[Block], size: int) -> Iterator[Block]:
    """Each pool ends with the document that brings it to `size` tokens."""
    held: list[Block] = []
    room = size
    for block in blocks:
        while block.starts[-1] >= room:
            count = int(block.starts.searchsorted(room))
            pool, block = join([*held, block[:count]]), block[count:]
            held, room = [], size
            yield pool
        held.append(block)
        room -= int(block.starts[-1])
    if room < size:
        yield join(held)


def _without_empty_rows(block: Block) -> Block:
    filled = block.lengths > 0
    origins = None if block.origins is None else block.origins[filled]
    return Block(starts_of(block.lengths[filled]), block.per_token, {}, origins=origins)


def _after(block: Block, token: int) -> Block:
    """What is left from this token on. The document that it falls in loses its beginning."""
    starts = np.concatenate([[token], block.starts[block.starts > token]])
    per_token = {name: values[token:] for name, values in block.per_token.items()}
    return Block(starts - token, per_token, {}, origins=_origins(block, starts[:-1]))


def _origins(pool: Block, starts: Integers) -> Integers | None:
    """Of the sequences that start at these tokens."""
    if pool.origins is None:
        return None
    documents = pool.starts.searchsorted(starts, "right") - 1
    origins = pool.origins[documents]
    return np.where(starts == pool.starts[documents], origins, np.minimum(origins, ~origins))
