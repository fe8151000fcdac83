"""The tables that the kernel runs to match a pattern."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokshard.engine.patterns.alphabet import MAX_CLASSES, Alphabet, bits
from tokshard.engine.patterns.dfa import determinize
from tokshard.engine.patterns.minimize import merge_states
from tokshard.engine.patterns.nfa import Budget, Inexpressible, spell_out_references
from tokshard.engine.patterns.tree import Backreference, Node, holds, sets_in

MAX_STEPS = 2_000_000
MAX_CELLS = 8_000_000


@dataclass(frozen=True, eq=False)
class Automaton:
    """A minimal DFA that finds the match, as backtracking would, that starts at a given place.

    Run it until state 0, which is dead, and take the last accept. There is a column for each
    class of characters, and a last one for the edge of the text.
    """

    class_starts: NDArray[np.uint32]
    class_ids: NDArray[np.uint16]
    """Code points from `class_starts[i]` up to the next start are of the class `class_ids[i]`."""
    next: NDArray[np.uint16]
    accepts: NDArray[np.bool_]
    """By state and the class of the next character: whether a match ends before that character."""
    starts: NDArray[np.uint16]
    """The first state, by the class of the previous character."""


def build_automaton(tree: Node) -> Automaton:
    """Raises Inexpressible."""
    budget = Budget(MAX_STEPS)
    if holds(tree, Backreference):
        tree = spell_out_references(tree, budget)
    sets = sets_in(tree)
    if len(sets) > MAX_CLASSES or (alphabet := Alphabet(sets)).size > MAX_CLASSES:
        raise Inexpressible
    dfa = determinize(tree, alphabet, budget)
    numbers = merge_states(dfa)

    shape = (max(numbers) + 1, alphabet.size + 1)
    if shape[0] * shape[1] > MAX_CELLS:
        raise Inexpressible
    moves, accepts = np.zeros(shape, np.uint16), np.zeros(shape, np.bool_)
    for number, state in {number: state for state, number in enumerate(numbers)}.items():
        accepts[number, list(bits(dfa.accepts[state]))] = True
        for target, mask in dfa.moves[state].items():
            moves[number, list(bits(mask))] = numbers[target]
    starts = np.array([numbers[state] for state in dfa.starts], np.uint16)
    return _with_merged_classes(alphabet, moves, accepts, starts)


def _with_merged_classes(
    alphabet: Alphabet,
    moves: NDArray[np.uint16],
    accepts: NDArray[np.bool_],
    starts: NDArray[np.uint16],
) -> Automaton:
    """Keeps one of each set of equal columns."""
    columns = np.vstack((moves, accepts, starts)).T[:-1]
    numbers: dict[bytes, int] = {}
    merged = np.array([numbers.setdefault(column.tobytes(), len(numbers)) for column in columns])
    kept = np.append(np.unique(merged, return_index=True)[1], alphabet.size)
    ids = merged[alphabet.ids]
    changes = np.diff(ids, prepend=-1) != 0
    return Automaton(
        class_starts=alphabet.starts[changes],
        class_ids=ids[changes].astype(np.uint16),
        next=moves.take(kept, axis=1),
        accepts=accepts.take(kept, axis=1),
        starts=starts[kept],
    )
