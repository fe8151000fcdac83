"""The subset construction, with priorities and one character of context on each side.

A state is the ordered list of steps that a backtracker could be at. Once one of them accepts, those
after it are dropped, so the last accept on a run is the match that backtracking finds first.
Look-arounds are settled on leaving a state, when the next character's class is known.
"""

from collections import defaultdict
from dataclasses import dataclass

from tokshard.engine.patterns import nfa
from tokshard.engine.patterns.alphabet import Alphabet, bits
from tokshard.engine.patterns.nfa import Budget, Inexpressible, Step
from tokshard.engine.patterns.tree import (
    Chars,
    Choice,
    Concat,
    Group,
    Look,
    Node,
    Repeat,
    sets_in,
    walk,
)

MAX_STATES = 20_000


@dataclass
class Dfa:
    """States are numbered from 0; masks have one more bit, for the edge of the text."""

    moves: list[dict[int, int]]
    """For each state, the states that it leads to, and on which classes."""
    accepts: list[int]
    starts: list[int]


def determinize(tree: Node, alphabet: Alphabet, budget: Budget) -> Dfa:
    return _Builder(tree, alphabet, budget).build(nfa.build(tree, nfa.Accept(), budget))


class _Builder:
    def __init__(self, tree: Node, alphabet: Alphabet, budget: Budget) -> None:
        self.alphabet = alphabet
        self.budget = budget
        self.everything = (2 << alphabet.size) - 1
        self.states: list[tuple[tuple[Step, ...], int]] = []
        self.numbers: dict[tuple[tuple[Step, ...], int], int] = {}

        # Of the classes that no look-behind tells apart, a state remembers only the first.
        looks = (node for node in walk(tree) if isinstance(node, Look) and node.behind)
        masks = {alphabet.mask(members) for look in looks for members in sets_in(look)}
        budget.spend(len(masks) * alphabet.size)
        firsts: dict[tuple[int, ...], int] = {}
        self.context = [
            firsts.setdefault(tuple(mask >> kind & 1 for mask in masks), kind)
            for kind in range(alphabet.size + 1)
        ]

    def build(self, first: Step) -> Dfa:
        dfa = Dfa([], [], [self._state((first,), previous) for previous in self.context])
        for steps, previous in self.states:  # grows as new states turn up
            onward, accepts = self._advance(steps, previous)
            moves: defaultdict[int, int] = defaultdict(int)
            for kind, targets in onward.items():
                moves[self._state(tuple(targets), self.context[kind])] |= 1 << kind
            dfa.moves.append(moves)
            dfa.accepts.append(accepts)
        return dfa

    def _state(self, steps: tuple[Step, ...], previous: int) -> int:
        number = self.numbers.setdefault((steps, previous), len(self.states))
        if number == len(self.states):
            if number >= MAX_STATES:
                raise Inexpressible
            self.states.append((steps, previous))
        return number

    def _advance(
        self, steps: tuple[Step, ...], previous: int
    ) -> tuple[dict[int, dict[Step, None]], int]:
        """For each next class, the steps after taking it; and the classes before which we accept.

        One depth-first search serves all classes: each path carries those that it is open to,
        and the loops whose current round has taken nothing yet.
        """
        onward: defaultdict[int, dict[Step, None]] = defaultdict(dict)
        accepts = 0
        seen: defaultdict[tuple[Step, frozenset[Step]], int] = defaultdict(int)
        paths = [(step, self.everything, frozenset[Step]()) for step in reversed(steps)]
        while paths:
            step, mask, empty_rounds = paths.pop()
            self.budget.spend(2)
            mask &= ~(accepts | seen[step, empty_rounds])
            if not mask:
                continue
            seen[step, empty_rounds] |= mask
            match step:
                case nfa.Take(members, then):
                    mask &= self.alphabet.mask(members)
                    self.budget.spend(mask.bit_count())
                    for kind in bits(mask):
                        onward[kind][then] = None
                case nfa.Fork(ways):
                    paths += ((way, mask, empty_rounds) for way in reversed(ways))
                case nfa.Require(look, then):
                    paths.append((then, mask & self._holds(look, previous), empty_rounds))
                case nfa.RoundStart(loop, then):
                    paths.append((then, mask, empty_rounds | {loop}))
                case nfa.RoundEnd(loop, out):
                    paths.append(
                        (out if loop in empty_rounds else loop, mask, empty_rounds - {loop})
                    )
                case nfa.Accept():
                    accepts |= mask
        return onward, accepts

    def _holds(self, node: Node, previous: int, behind: bool = False) -> int:
        """The next classes with which `node` matches from here on, or up to here if `behind`."""
        self.budget.spend()
        match node:
            case Chars(members) if behind:
                return self.everything * (self.alphabet.mask(members) >> previous & 1)
            case Chars(members):
                return self.alphabet.mask(members)
            case Look(body, looks_behind, negated):
                return self._holds(body, previous, looks_behind) ^ self.everything * negated
            case Repeat(least=0):
                return self.everything
            case Group(body) | Repeat(body, least=1):
                return self._holds(body, previous, behind)
            case Choice(items):
                mask = 0
                for item in items:
                    mask |= self._holds(item, previous, behind)
                return mask
            case Concat(items) if all(
                isinstance(item, Look) for item in (items[1:] if behind else items[:-1])
            ):
                mask = self.everything
                for item in items:
                    mask &= self._holds(item, previous, behind)
                return mask
        raise Inexpressible
