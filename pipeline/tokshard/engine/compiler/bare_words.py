"""Proves that most new chunks need not go through the pre-tokenizer's operations one by one.

Suppose that every operation is a character map, a Prepend, or a Split at single characters. Call a
character *ordinary* if no operation maps it, matches it or tests for it. The operations never
divide, drop or change a run of ordinary characters, and cannot tell one such run from another. So a
chunk that is one opening character and such a run comes out as it would with any other run.

The kernel therefore tries each opening once. T5's operations make " x" into the one word "▁x", and
so they make " heron" into "▁heron".
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tokshard.engine import program
from tokshard.engine.compiler.tables import arrays_of, chosen_ranges, is_plain, packed
from tokshard.engine.unicode import CODE_POINTS, CharSet


def special_bytes(operations: Sequence[program.Operation]) -> memoryview:
    """With no proof, every byte is flagged."""
    special = CharSet()
    for operation in operations:
        special |= special_to(operation)
    return byte_flags(special, openings=special)


def byte_flags(special: CharSet, openings: CharSet) -> memoryview:
    """Flags each byte that may start a special character: 1 for an opening, and else 2."""
    # The characters that start with one byte are neighbours.
    firsts = np.r_[0:0x80, 0x80:0x800:0x40, 0x800, 0x1000:0x10000:0x1000, 0x10000, CODE_POINTS]
    flags = np.zeros(256, np.uint8)
    for first, stop in zip(firsts[:-1].tolist(), firsts[1:].tolist(), strict=True):
        lead = chr(first).encode()[0]
        if chars := special & CharSet((first, stop)):
            flags[lead : 256 if stop == CODE_POINTS else lead + 1] = 2 if chars - openings else 1
    return packed(flags, np.uint8)


def special_to(operation: program.Operation) -> CharSet:
    """The characters that are not ordinary for an operation. For any other kind, all of them."""
    match operation:
        case program.CharMap(table):
            return _where(table, np.frombuffer(table.values, np.uint32) != 0)
        case program.Prepend(_, unless, where="anywhere"):
            return CharSet.of(unless)
        case program.Split(program.Automaton() as automaton, _, invert=False):
            starts, moves, accepts = arrays_of(automaton)
            opened = moves[starts[0]]
            after_one = opened[opened != 0]
            if is_plain(automaton) and accepts[after_one].all() and not moves[after_one].any():
                classes = automaton.classes
                return _where(classes, opened[np.frombuffer(classes.values, np.uint32)] != 0)
    return ~CharSet()


def _where(table: program.CharTable, chosen: NDArray[np.bool_]) -> CharSet:
    """The characters of the table's ranges that are `chosen`."""
    return chosen_ranges(np.frombuffer(table.starts, np.uint32), chosen)
