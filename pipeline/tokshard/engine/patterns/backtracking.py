"""Matches what no automaton can, by translating the tree for the `regex` package.

Every set is written out from our own tables, so that package's Unicode version does not matter.
It tests a set's ranges one by one, and \\p{L} has hundreds. So unless a back-reference needs the
characters themselves, the pattern is written over class numbers, and the text translated to them.
"""

import time
from collections.abc import Iterator

import numpy as np

from tokshard.engine.patterns import tree
from tokshard.engine.patterns.alphabet import MAX_CLASSES, Alphabet, bits
from tokshard.engine.patterns.checks import MAX_UNROLLED
from tokshard.engine.patterns.parser import parse_regex
from tokshard.engine.patterns.tree import Node, PatternError
from tokshard.engine.unicode import CODE_POINTS, CharSet

BASE_SECONDS = 2.0
SECONDS_PER_CHARACTER = 1e-5


class Backtracker:
    def __init__(self, pattern: str) -> None:
        import regex

        root = parse_regex(pattern)
        sets = {members: members for members in tree.sets_in(root)}
        self._classes: str | None = None
        refers_back = tree.holds(root, tree.Backreference)
        alphabet = None if refers_back or len(sets) > MAX_CLASSES else Alphabet(list(sets))
        if alphabet and alphabet.size <= MAX_CLASSES:
            sets = {members: CharSet.of(bits(alphabet.mask(members))) for members in sets}
            ids = np.repeat(
                alphabet.ids.astype("<u2"), np.diff(alphabet.starts, append=CODE_POINTS)
            )
            self._classes = ids.tobytes().decode("utf-16-le")
        if tree.unrolled_size(root, lambda members: len(sets[members].bounds) // 2) > MAX_UNROLLED:
            raise PatternError("the pattern is too large to be matched by backtracking")
        try:
            spelled = _spelled(root, {members: _spelled_set(sets[members]) for members in sets})
            self._regex = regex.compile(spelled, regex.V0, cache_pattern=False)
        except (regex.error, RecursionError) as error:
            reason = getattr(error, "msg", "it is nested too deeply")
            raise PatternError(f"this pattern is not supported: {reason}") from None

    def find_all(self, text: str) -> Iterator[tuple[int, int]]:
        """Every match, in code points. An empty one right after another match does not count.

        Raises TimeoutError if the search takes far more time than the text's length warrants.
        """
        limit = BASE_SECONDS + SECONDS_PER_CHARACTER * len(text)
        deadline = time.thread_time() + limit
        if self._classes is not None:
            text = text.translate(self._classes)
        at, last_end = 0, -1
        try:
            while at <= len(text):
                if (left := deadline - time.thread_time()) <= 0:
                    raise TimeoutError
                if (found := self._regex.search(text, at, timeout=left)) is None:
                    break
                start, end = found.span()
                if start == end == last_end:
                    at += 1
                else:
                    yield start, end
                    at = last_end = end
        except (TimeoutError, MemoryError):
            raise TimeoutError(
                f"the tokenizer's regex backtracks too much on this text (limit: {limit:.0f} s)"
            ) from None


def _spelled_set(members: CharSet) -> str:
    if len(members) == 1:
        return f"\\U{members.bounds[0]:08x}"
    ranges = "".join(f"\\U{start:08x}-\\U{stop - 1:08x}" for start, stop in members.ranges())
    return f"[{ranges}]" if ranges else "(?!)"


def _spelled(node: Node, sets: dict[CharSet, str]) -> str:
    items = [_spelled(child, sets) for child in tree.children(node)]
    body = "".join(items)
    match node:
        case tree.Chars(members):
            return sets[members]
        case tree.Choice():
            return f"(?:{'|'.join(items)})"
        case tree.Repeat(_, least, most, greedy):
            return f"(?:{body}){{{least},{'' if most is None else most}}}{'' if greedy else '?'}"
        case tree.Atomic():
            return f"(?>{body})"
        case tree.Look(_, behind, negated):
            return f"(?{'<' if behind else ''}{'!' if negated else '='}{body})"
        case tree.Group(_, int()):
            return f"({body})"
        case tree.Backreference(group):
            return f"\\g<{group}>"
        case tree.Call(group):
            return f"(?{group})"
        case tree.IfGroup(group):
            return f"(?({group}){'|'.join(items)})"
        case tree.Marker(letter):
            return f"\\{letter}"
    return body
