"""Tables that take text straight to the first tokens of a byte-level BPE model.

Outside ASCII, most merges only put a character's bytes together again. They can be done ahead.
While a character is unfinished, a merge of its own is waiting, so no merge that is listed later
happens anywhere. Its own merges can therefore go first, with no change to the others, unless a
merge that is listed no later joins one of its bytes to a neighbour. The neighbouring bytes with
which that may happen are the character's *hazards*. Next to one, it is merged in the usual way.
"""

import contextlib
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from tokshard.engine import program
from tokshard.engine.compiler.merges import BpeDraft
from tokshard.engine.compiler.tables import char_table, packed, table_of_runs, trie
from tokshard.engine.decoders import BYTE_OF_CHAR
from tokshard.engine.program import NO_ID

Integers = NDArray[np.int64]

_NEVER = 1 << 31
_MOST_HAZARDS, _MOST_IDS = 1 << 10, 1 << 19
"""What a value of `joins` has room for. A character beyond either is merged in the usual way."""


def lower_byte_spelling(model: BpeDraft) -> program.ByteSpelling | None:
    if model.prefix or model.suffix:
        return None
    byte_ids = np.empty(256, np.int64)
    byte_ids[list(BYTE_OF_CHAR.values())] = [model.ids.get(char, NO_ID) for char in BYTE_OF_CHAR]
    joins, hazards = char_table(), packed([], np.uint64)
    if model.spells_plainly() and len(model.merges):
        joins, hazards = _join_ahead(_Merges(model), byte_ids)
    whole_words = trie(dict(unspelled(model.whole_words)))
    return program.ByteSpelling(packed(byte_ids, np.int32), whole_words, joins, hazards)


def unspelled(words: Mapping[str, int]) -> Iterator[tuple[str, int]]:
    """Each word, with its byte-level spelling turned back into text, if it is whole characters."""
    for token, id in words.items():
        with contextlib.suppress(KeyError, UnicodeDecodeError):
            yield bytes(map(BYTE_OF_CHAR.__getitem__, token)).decode(), id


class _Merges:
    def __init__(self, model: BpeDraft) -> None:
        self._triples = model.merges
        self._tokens = {id: token for token, id in model.ids.items()}
        pairs = self._triples[:, 0] << 32 | self._triples[:, 1]
        self._order = np.argsort(pairs, kind="stable")
        self._pairs = pairs[self._order]

    def priority(self, left: Integers, right: Integers) -> Integers:
        """A pair that is listed twice has its later priority."""
        wanted = left << 32 | right
        at = self._pairs.searchsorted(wanted, "right") - 1
        return np.where(self._pairs[at] == wanted, self._order[at], _NEVER)

    def result(self, priority: Integers) -> Integers:
        return np.where(priority < _NEVER, self._triples[priority % len(self._triples), 2], NO_ID)

    def hazards(self, tokens: Integers, until: Integers, *, before: bool) -> NDArray[np.uint64]:
        """For each token, the bytes on one side that merges up to priority `until` join it to.

        A set has a bit for each value of a byte's low six bits.
        """
        own, other = self._triples[:, int(before)], self._triples[:, int(not before)]
        priorities = np.flatnonzero(np.isin(own, tokens))
        priorities = priorities[np.argsort(own[priorities], kind="stable")]
        sets, last = [0], NO_ID
        for id, neighbour in zip(own[priorities].tolist(), other[priorities].tolist(), strict=True):
            spelling = self._tokens[neighbour]
            byte = BYTE_OF_CHAR.get(spelling[-1:] if before else spelling[:1], 0)
            sets.append((sets[-1] if id == last else 0) | 1 << byte % 64)
            last = id
        keys = np.append(-1 << 32, own[priorities] << 32 | priorities)
        at = keys.searchsorted(tokens << 32 | until, "right") - 1
        return np.where(keys[at] >> 32 == tokens, np.array(sets, np.uint64)[at], np.uint64(0))


def _join_ahead(merges: _Merges, byte_ids: Integers) -> tuple[program.CharTable, memoryview]:
    codes = np.arange(0x80, 0x10000)
    long = codes >= 0x800
    first = byte_ids[np.where(long, 0xE0 | codes >> 12, 0xC0 | codes >> 6 & 0x1F)]
    last = byte_ids[0x80 | codes & 0x3F]
    second = np.where(long, byte_ids[0x80 | codes >> 6 & 0x3F], last)

    # The character's first merge, and for a character of three bytes, the two tokens left.
    front = merges.priority(first, second)
    back = np.where(long, merges.priority(second, last), _NEVER)
    priority = np.minimum(front, back)
    pair = merges.result(priority)
    left, right = np.where(front < back, pair, first), np.where(long & (front < back), last, pair)
    next_priority = np.where(long, merges.priority(left, right), _NEVER)
    twice = next_priority < _NEVER
    token = np.where(twice, merges.result(next_priority), pair)

    until = np.where(
        twice, [priority, next_priority, np.maximum(priority, next_priority)], priority
    )
    sets = [
        np.bitwise_or.reduce(
            merges.hazards(np.array([byte, edge, np.where(twice, token, edge)]), until, before=side)
        )
        for byte, edge, side in ((first, left, True), (last, right, False))
    ]
    distinct, numbers = np.unique(sets, return_inverse=True)
    before, after = numbers.reshape(2, -1)
    both, hazard = np.unique(before << 32 | after, return_inverse=True)
    hazards = distinct[np.column_stack([both >> 32, both & 0xFFFFFFFF])]
    joins = token << 13 | hazard << 3 | (~twice & (back < front)) << 2 | 1 + twice
    usable = (priority < _NEVER) & (hazard < _MOST_HAZARDS) & (token < _MOST_IDS)
    table = table_of_runs(np.r_[0, codes, 0x10000], np.r_[0, joins * usable, 0])
    return table, packed(hazards[:_MOST_HAZARDS], np.uint64)
