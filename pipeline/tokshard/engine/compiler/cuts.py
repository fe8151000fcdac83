"""Proves where normalized text can be cut without changing its tokens.

The kernel caches the tokens of the chunks between cuts, so a cut must leave each side to be
tokenized alone just as it would be in place. Nothing here knows any particular pattern: the proof
is read off each Split's automaton, and off BPE's merges.

The point between characters `a` and `b` is *sealed* for a Split if every state that its automaton
can be in after `a` dies on `b`, and accepts before `b` exactly when it would at the end of the
text. No search then sees across the point, so both sides have the matches that they have alone.
The cut is safe if the Split always ends a piece there, or else if it is safe for what follows.

Take ` ?[a-z]+` with Isolated. After a letter, the automaton can only be inside a word. That state
dies on a space, and accepts before it as at the end of the text, so "red| fox" is a safe cut.
After a space it waits for a letter, and does not die on one, so "red |fox" is not.

Indentation needs a look at one more character, since `\\s+(?!\\S)` leaves its last space to the
next word: "   | x" is safe only because of the x. Such a rule is *guarded*: it holds only if one of
the *followers* comes after `b`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, takewhile

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tokshard.engine import program
from tokshard.engine.compiler.bare_words import special_bytes
from tokshard.engine.compiler.swaps import before_swap, is_swap
from tokshard.engine.compiler.tables import (
    arrays_of,
    boundaries,
    char_table,
    chosen_ranges,
    is_plain,
    packed,
    values_at,
)
from tokshard.engine.unicode import CharSet

Flags = NDArray[np.bool_]
Seam = tuple[CharSet, CharSet]
"""The model never joins a character of the first set to a following one of the second."""

MOST_RULES = 8
_MOST_ATOMS = 256
_MOST_STATES = 2_000
_MOST_OPERATIONS = 12
_MOST_GROWING = 4
_INDENTS = " \t\n"
_SPACE_MARKS = " ▁Ġ"
_VISIBLE_ASCII = CharSet((0x21, 0x7F))


def plan_shortcut(
    operations: Sequence[program.Operation], seams: Sequence[Seam], *, cacheable: bool
) -> program.Shortcut:
    """Puts the cache before the first operation from which text can be cut between words."""
    # What an operation does at the row's start does not follow from a chunk's text.
    first = _level_after(
        [isinstance(s, program.Prepend) and s.where != "anywhere" for s in operations]
    )
    splits_end = _level_after([isinstance(operation, program.Splitter) for operation in operations])
    word_level = max(first, splits_end)
    # Words are cached as they are, rather than spelled in bytes first.
    last = word_level if splits_end and operations[-1] == program.ByteMap() else len(operations)
    plan = program.Shortcut(cacheable, word_level, word_level, char_table())
    for level in range(max(first, len(operations) - _MOST_OPERATIONS), last + 1):
        swaps = list(filter(is_swap, takewhile(is_swap, operations[level:])))
        proof = _Proof(operations[level + len(swaps) :], seams)
        if proof.cuts_words():
            plan = program.Shortcut(cacheable, word_level, level, *proof.rules())
            plan = reduce(before_swap, reversed(swaps), plan)
            break
    # The kernel does not count a short chunk's growth towards its row's limit, so the operations
    # after the cache must not be able to multiply text.
    after = operations[min(plan.cut_level, word_level) :]
    growing = sum(isinstance(operation, program.Prepend | program.ByteMap) for operation in after)
    special = special_bytes(operations[plan.cut_level :])
    return replace(plan, cacheable=cacheable and growing <= _MOST_GROWING, special_bytes=special)


def divisible_run(operations: Sequence[program.Operation], among: CharSet) -> CharSet:
    """Characters between any two of which the operations allow a cut, if the model does."""
    proof = _Proof(operations, ())
    if len(proof.splits) < len(operations):
        return CharSet()
    divisible = np.ones(len(proof.samples), np.bool_)
    for split in reversed(proof.splits):
        sealed = split.sealed().diagonal()
        divisible = (sealed & split.ends_piece.diagonal()) | ((sealed | split.resumes) & divisible)
    runs = (proof.chars_of(atom) & among for atom in np.flatnonzero(divisible).tolist())
    return max(runs, key=len, default=CharSet())


def _level_after(flags: list[bool]) -> int:
    return max((level for level, flag in enumerate(flags, start=1) if flag), default=0)


@dataclass
class _Rule:
    """Cuts between any atom of `left` and any of `right`."""

    left: Flags
    right: Flags
    guarded: bool = False


class _Proof:
    """Works on *atoms*: the sets of characters that no operation tells apart."""

    def __init__(self, operations: Sequence[program.Operation], seams: Sequence[Seam]) -> None:
        automata: list[tuple[program.Split, program.Automaton]] = []
        for operation in operations:
            match operation:
                case program.Split(program.Automaton() as automaton) if _is_provable(automaton):
                    automata.append((operation, automaton))
                case _:
                    seams = ()  # The proof stops short of the model.
                    break

        sets = [_VISIBLE_ASCII, *map(CharSet.of, _INDENTS), *(s for seam in seams for s in seam)]
        tables = [automaton.classes for _, automaton in automata]
        tables.append(char_table((chars, 1 << bit) for bit, chars in enumerate(sets)))
        self.starts = boundaries(np.frombuffer(table.starts, np.uint32) for table in tables)
        atoms = np.zeros(len(self.starts), np.int64)
        for table in tables:
            pairs = atoms << 32 | values_at(table, self.starts)
            _, firsts, atoms = np.unique(pairs, return_index=True, return_inverse=True)
        self.atoms, self.samples = atoms, self.starts[firsts]

        count = len(self.samples)
        self.splits: list[_SplitFacts] = []
        self.safe: Flags = np.zeros((count, count) if count <= _MOST_ATOMS else 0, np.bool_)
        """Whether a cut is safe, by the atoms on its left and on its right."""
        if count > _MOST_ATOMS:
            return
        self.splits = [_SplitFacts(*pair, self.samples) for pair in automata]
        for seam in seams:
            self.safe |= np.outer(*(side.contains_each(self.samples) for side in seam))
        for split in reversed(self.splits):
            self.safe = split.sealed() & (split.ends_piece | self.safe)

    def atom(self, char: str) -> int:
        return int(self.atoms[self.starts.searchsorted(ord(char), side="right") - 1])

    def chars_of(self, atom: int) -> CharSet:
        return chosen_ranges(self.starts, self.atoms == atom)

    def cuts_words(self) -> bool:
        letter, spaces = self.atom("a"), list(map(self.atom, _SPACE_MARKS))
        return self.safe.size > 0 and bool(self.safe[letter, spaces].any())

    def safe_before(self, right: int) -> Flags:
        """Like `safe` for one atom on the right, by the atom on the left and the follower."""
        safe = np.zeros_like(self.safe)
        for split in reversed(self.splits):
            # A later Split sees the follower only if this one surely leaves it in the same piece.
            safe &= split.never_matches[right] & split.never_matches
            safe = split.sealed_before(right) & (split.ends_piece[:, [right]] | safe)
        return safe

    def rules(self) -> tuple[program.CharTable, int, str]:
        """The table, mask and followers of `program.Shortcut`."""
        each = np.eye(len(self.samples), dtype=np.bool_)
        space = self.atom(" ")
        # A space stays with what follows it: a chunk of its own would be a lookup for nothing.
        rules = [_Rule(self.safe[:, atom] & ~each[space], right) for atom, right in enumerate(each)]
        followers = _VISIBLE_ASCII.contains_each(self.samples) & self.safe_before(space)[space]
        for atom in map(self.atom, _INDENTS if followers.any() else ""):
            left = self.safe_before(atom)[:, followers].all(axis=1) & ~rules[atom].left
            rules.append(_Rule(left, each[atom], guarded=True))

        # When rules must be given up, those for ASCII, and above all for spaces, are kept.
        ascii_atoms = [self.atom(chr(code)) for code in range(128)]
        weights = 1 + np.bincount(ascii_atoms, minlength=len(each))
        weights[list(map(self.atom, _SPACE_MARKS))] += 100
        rules = _fewest(rules, weights)
        values = np.zeros(len(each), np.uint32)
        for bit, rule in enumerate(rules):
            values[rule.left] |= 1 << bit
            values[rule.right] |= 0x100 << bit
        return (
            program.CharTable(
                packed(self.starts, np.uint32), packed(values[self.atoms], np.uint32)
            ),
            sum(rule.guarded << bit for bit, rule in enumerate(rules)),
            "".join(chr(code) for code, atom in enumerate(ascii_atoms) if followers[atom]),
        )


def _is_provable(automaton: program.Automaton) -> bool:
    return len(arrays_of(automaton)[1]) <= _MOST_STATES and is_plain(automaton)


class _SplitFacts:
    """What one Split can do between two characters, by their atoms."""

    def __init__(
        self, split: program.Split, automaton: program.Automaton, samples: NDArray[np.uint32]
    ) -> None:
        starts, moves, accepts = arrays_of(automaton)
        columns = values_at(automaton.classes, samples)
        self.next, self.accepts = moves[:, columns], accepts[:, columns]
        self.unlike_the_end = self.accepts != accepts[:, -1:]

        self.states_after = np.zeros((len(samples), len(accepts)), np.bool_)
        self.states_after[np.arange(len(samples)), self.next] = True
        self.states_after[:, 0] = False
        self.never_matches: Flags = self.states_after.sum(axis=1) == 0

        opened = self.next[starts[0]]
        in_gap = ~accepts[opened].all(axis=1)
        lefts = ((True, ~self.never_matches), (False, in_gap))
        rights = ((True, opened != 0), (False, in_gap))
        self.ends_piece = np.ones((len(samples), len(samples)), np.bool_)
        for left_is_match, left in lefts:
            for right_is_match, right in rights:
                if _joins(split, left_is_match, right_is_match):
                    self.ends_piece &= ~np.outer(left, right)

        # Between two characters of such an atom, a match could end, and goes on just as a new one
        # would. So a cut there divides that match in two, and changes no other.
        differs = (self.next != opened) | ~accepts[:, -1:]
        self.resumes: Flags = self._in_no_state(differs).diagonal() & ~in_gap
        self.resumes &= split.behavior in ("Isolated", "Removed")

    def sealed(self) -> Flags:
        return self._in_no_state((self.next != 0) | self.unlike_the_end)

    def sealed_before(self, right: int) -> Flags:
        """A search may read `right`, if it then dies on the follower with no further match."""
        after = self.next[:, right]
        goes_on = (self.next[after] != 0) | self.accepts[after]
        return self._in_no_state(goes_on | self.unlike_the_end[:, [right]])

    def _in_no_state(self, faults: Flags) -> Flags:
        clear: Flags = ~(self.states_after @ faults)
        return clear


def _joins(split: program.Split, left_is_match: bool, right_is_match: bool) -> bool:
    """Whether the Split keeps a match or gap in one piece with the next."""
    left, right = left_is_match != split.invert, right_is_match != split.invert
    if not left_is_match and not right_is_match:  # They are one gap.
        return not (split.behavior == "Removed" and left)
    return {
        "Contiguous": left == right,
        "MergedWithPrevious": right and not left,
        "MergedWithNext": left and not right,
    }.get(split.behavior, False)


def _fewest(rules: list[_Rule], weights: NDArray[np.int64]) -> list[_Rule]:
    """Unites rules until the kernel has room for them. That can only give up cuts."""

    def worth(rule: _Rule) -> int:
        return int(weights[rule.left].sum() * weights[rule.right].sum())

    def united(a: _Rule, b: _Rule) -> _Rule:
        return _Rule(a.left & b.left, a.right | b.right, a.guarded or b.guarded)

    def loss(pair: tuple[int, int]) -> int:
        a, b = rules[pair[0]], rules[pair[1]]
        return worth(a) + worth(b) - (worth(united(a, b)) if a.guarded == b.guarded else 0)

    alike: dict[tuple[bytes, bool], _Rule] = {}
    for rule in filter(worth, rules):
        key = (rule.left.tobytes(), rule.guarded)
        alike[key] = united(alike.get(key, rule), rule)
    rules = sorted(alike.values(), key=worth, reverse=True)[: 3 * MOST_RULES]
    while len(rules) > MOST_RULES:
        kept, gone = min(combinations(range(len(rules)), 2), key=loss)
        rules[kept] = united(rules[kept], rules.pop(gone))
    return rules
