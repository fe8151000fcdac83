"""Proves that a regex keeps most new chunks whole, so that it need not be run on them.

This gives `bare_words.py` its *ordinary* characters for a byte-level model, whose Splits match
whole words: they are the letters. An opening, such as a space or a dot, will do if every Split
makes one match of it and any run of letters, or else matches nothing in them.
"""

import string
from collections.abc import Sequence

import numpy as np

from tokshard.engine import program
from tokshard.engine.compiler.bare_words import byte_flags
from tokshard.engine.compiler.tables import arrays_of, chosen_ranges, is_plain, values_at
from tokshard.engine.unicode import CharSet

# Samples of what may count as letters, from the most to the fewest. Any would be safe.
_SAMPLES = (string.ascii_letters + "é中", string.ascii_letters, string.ascii_lowercase)


def special_bytes_around_letters(operations: Sequence[program.Operation]) -> memoryview:
    """`operations` are those between the cache and the byte map."""
    letters = openings = ~CharSet()
    for operation in operations:
        match operation:
            case program.Split(program.Automaton() as automaton) if is_plain(automaton):
                found = next(filter(None, (_kept_whole(automaton, s) for s in _SAMPLES)), None)
            case _:
                found = None
        if not found:
            return byte_flags(~CharSet(), openings=CharSet())
        letters, openings = letters & found[0], openings & found[1]
    return byte_flags(~letters, openings)


def _kept_whole(automaton: program.Automaton, sample: str) -> tuple[CharSet, CharSet] | None:
    """The letters, which are the characters like those of the sample, and their openings."""
    starts, moves, accepts = arrays_of(automaton)
    opened = moves[starts[0]]
    letters = values_at(automaton.classes, np.array(list(map(ord, sample)), np.uint32))
    if opened[letters].any():
        # The states from which every run of letters is matched to its end.
        whole = accepts[:, -1].copy()
        while (failing := whole & ~whole[moves[:, letters]].all(axis=1)).any():
            whole &= ~failing
        opens = whole[opened]
    else:
        opens = opened == 0
    if not opens[letters].all():
        return None
    ranges = np.frombuffer(automaton.classes.starts, np.uint32)
    classes = np.frombuffer(automaton.classes.values, np.uint32)
    return chosen_ranges(ranges, np.isin(classes, letters)), chosen_ranges(ranges, opens[classes])
