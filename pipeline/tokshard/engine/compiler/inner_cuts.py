"""Proves where a byte-level BPE model's words can be cut inside.

In a script without spaces, a word is a whole clause, which the cache never meets again. But most
neighbouring characters in it are joined by no merge, so the tokens on each side of them are those
that the side has alone. Cut there, a clause becomes chunks of a few characters, which do repeat.

This is done between two characters of three bytes each. One rule of `program.Shortcut` says where
the Splits allow it, and the kernel then checks that the pair is not among the *ties*: the bytes
that some merge puts together across the point.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from tokshard.engine import program
from tokshard.engine.compiler.byte_spelling import unspelled
from tokshard.engine.compiler.cuts import MOST_RULES, divisible_run
from tokshard.engine.compiler.merges import BpeDraft
from tokshard.engine.compiler.tables import boundaries, packed, table_of_runs, values_at
from tokshard.engine.decoders import BYTE_OF_CHAR
from tokshard.engine.unicode import CharSet

_THREE_BYTES = CharSet((0x800, 0x10000))
_CONTINUATIONS, _LEADS = range(0x80, 0xC0), range(0xE0, 0xF0)
_NOT_IN_UTF8 = {0xC0, 0xC1, *range(0xF5, 0x100)}


def with_inner_cuts(
    plan: program.Shortcut, operations: Sequence[program.Operation], model: BpeDraft
) -> program.Shortcut:
    """`operations` are those between the cache and the byte map. `model` spells plainly."""
    rule = int(np.frombuffer(plan.rules.values, np.uint32).max() >> 8).bit_length()
    known = {byte for char, byte in BYTE_OF_CHAR.items() if char in model.ids}
    spells_all = len(known | _NOT_IN_UTF8) == 256
    if rule == MOST_RULES or not spells_all or not (run := divisible_run(operations, _THREE_BYTES)):
        return plan

    # A whole word is looked up instead of merged. So it must not be cut, and no cut may make one.
    words = [word for word, _ in unspelled(model.whole_words) if word and not word.isascii()]
    left = run - CharSet.of(word[-1] for word in words)
    right = run - CharSet.of(word[0] for word in words)
    ties = {(a + b).encode() for word in words for a, b in pairwise(word) if a in run and b in run}
    ties.update(_ties_of_merges(model))

    starts = boundaries([np.frombuffer(plan.rules.starts, np.uint32), left.bounds, right.bounds])
    sides = left.contains_each(starts) + 0x100 * right.contains_each(starts)
    return replace(
        plan,
        rules=table_of_runs(starts, values_at(plan.rules, starts) | sides << rule),
        inner=1 << rule,
        ties=packed(sorted(int.from_bytes(tie, "little") for tie in ties), np.uint64),
    )


def _ties_of_merges(model: BpeDraft) -> Iterator[bytes]:
    """A tie is two whole characters. If a merge takes only part of either, its tie is the two bytes
    before the point and the one after it."""
    heads = {
        id: token[:3] for token, id in model.ids.items() if BYTE_OF_CHAR.get(token[:1], 0) in _LEADS
    }
    tokens = {id: token for token, id in model.ids.items()}
    crossing = model.merges[np.isin(model.merges[:, 1], list(heads)), :2].tolist()
    for spellings in {(tokens[left][-3:], heads[right]) for left, right in crossing}:
        tail, head = (bytes(BYTE_OF_CHAR.get(char, 0) for char in each) for each in spellings)
        if len(tail) == len(head) == 3:
            yield tail + head
        elif len(tail) > 1:
            yield tail[-2:] + head[:1]
        else:
            yield from (bytes([byte]) + tail + head[:1] for byte in _CONTINUATIONS)
