"""Parses Oniguruma's own dialect, as of version 6.9.10 and with its default options."""

import re
from itertools import groupby

from tokshard.engine.patterns import escapes, folding
from tokshard.engine.patterns.brackets import read_class
from tokshard.engine.patterns.checks import check
from tokshard.engine.patterns.escapes import Cursor
from tokshard.engine.patterns.tree import (
    ANY,
    EMPTY,
    Atomic,
    Backreference,
    Call,
    Chars,
    Choice,
    Concat,
    Group,
    IfGroup,
    Look,
    Marker,
    Node,
    PatternError,
    Repeat,
    Text,
    WordEdge,
    char,
    choice,
    concat,
    map_children,
)
from tokshard.engine.unicode import CODE_POINTS, CharSet

MAX_NESTING = 50
MAX_RANGES = 500_000
"""Of all character classes together. \\p{L} has about 700."""
_MAX_COUNT = 100_000

_NOT_NEWLINE = Chars(~CharSet.of("\n"))
_TEXT_START = Look(ANY, behind=True, negated=True)
_TEXT_END = Look(ANY, negated=True)
# No line starts after a newline that ends the text.
_LINE_START = Look(choice(_TEXT_START, concat(Look(char("\n"), behind=True), Look(ANY))))
_LINE_END = Look(_NOT_NEWLINE, negated=True)
_FIXED_ESCAPES: dict[str, Node] = {
    "A": _TEXT_START,
    "z": _TEXT_END,
    "Z": Look(concat(Repeat(char("\n"), 0, 1), _TEXT_END)),
    "G": Marker("G"),
    "K": Marker("K"),
    "N": _NOT_NEWLINE,
    "O": ANY,
    "R": choice(
        concat(char("\r"), Atomic(Repeat(char("\n"), 0, 1))),
        Chars(CharSet.of("\n\v\f\x85\u2028\u2029")),
    ),
}
_NAME = r"<([^>]*)>|'([^']*)'"


def parse_regex(pattern: str) -> Node:
    """The pattern's meaning. Raises PatternError."""
    try:
        tree = _Parser(pattern).parse()
        check(tree)
    except RecursionError:
        raise PatternError("the pattern is nested too deeply") from None
    return tree


class _Parser(Cursor):
    def __init__(self, pattern: str) -> None:
        super().__init__(pattern)
        self.depth = 0
        self.ranges = 0
        self.groups = 0
        self.names: dict[str, list[int]] = {}
        self.numbers_used: set[int] = set()

    def parse(self) -> Node:
        tree = self._alternatives()
        if not self.done:
            self.fail("a closing parenthesis has no opening one")
        if self.numbers_used and self.names:
            raise PatternError("a pattern with named groups cannot refer to a group by number")
        if max(self.numbers_used, default=0) > self.groups:
            raise PatternError(f"there is no group {max(self.numbers_used)}")
        return self._finish(tree, behind=False)

    def _finish(self, node: Node, *, behind: bool) -> Node:
        """Does what has to wait for the whole pattern: spells out literals, and resolves calls."""
        match node:
            case Text(text, ignore_case=True):
                return folding.fold_text(text, behind=behind)
            case Text(text):
                return concat(*map(char, text))
            case Call(str(name)):
                if len(self.names.get(name, ())) != 1:
                    raise PatternError(f"there is not exactly one group named {name[:40]!r}")
                return Call(self.names[name][0])
            case Look(behind=True):
                behind = True
        return map_children(node, lambda child: self._finish(child, behind=behind))

    def _alternatives(self) -> Node:
        branches = [self._sequence()]
        while self.take("|"):
            branches.append(self._sequence())
        return choice(*branches)

    def _sequence(self) -> Node:
        items: list[Node] = []
        self._skip_comments()
        while not self.done and not self.sees("|", ")"):
            item = self._repeated(self._atom())
            items += item.items if items and isinstance(item, Concat) and item.items else [item]
        joined: list[Node] = []
        for ignore_case, run in groupby(items, lambda item: getattr(item, "ignore_case", None)):
            if ignore_case is None:
                joined += run
            else:
                joined.append(
                    Text("".join(t.text for t in run if isinstance(t, Text)), ignore_case)
                )
        return concat(*joined)

    def _skip_comments(self) -> None:
        comment = r"\(\?#(?:[^\\)]|\\.)*+\)"
        if "x" in self.options:
            self.match(rf"(?:{comment}|[ \t\n\r\f]|#[^\n]*)*+")
        elif self.sees("(?#"):
            self.match(f"(?:{comment})*+")

    def _repeated(self, node: Node) -> Node:
        """The node with the quantifiers that follow it, each of which repeats all before it."""
        head: tuple[Node, ...] = ()
        for stacked in range(MAX_NESTING - self.depth + 1):
            self._skip_comments()
            if (quantifier := self._quantifier()) is None:
                return concat(*head, node)
            if _is_anchor(node):
                self.fail("an anchor or a look-around cannot be repeated")
            least, most, mode = quantifier
            if least == most == 1:
                continue
            if stacked and isinstance(node, Text) and len(node.text) > 1:
                # {1} dissolves a group, so (?:ab){1}+ is ab+.
                head = (Text(node.text[:-1], node.ignore_case),)
                node = Text(node.text[-1], node.ignore_case)
            node = Repeat(node, least, most, greedy=mode != "?")
            node = Atomic(node) if mode == "+" else node
        self.fail(f"the pattern is nested more than {MAX_NESTING} levels deep")

    def _quantifier(self) -> tuple[int, int | None, str] | None:
        """The least and most copies, and "?" if lazy or "+" if possessive."""
        if not self.sees("?", "*", "+", "{"):
            return None
        if found := self.match("([?*+])([?+]?)"):
            return int(found[1] == "+"), 1 if found[1] == "?" else None, found[2]
        found = self.match(r"\{(?=,?[0-9])([0-9]*)(,?)([0-9]*)\}")
        if not found:
            return None
        if max(float(found[1] or 0), float(found[3] or 0)) > _MAX_COUNT:
            self.fail(f"a repeat count is above {_MAX_COUNT:,}")
        least = int(float(found[1] or 0))
        if not found[2]:
            return least, least, ""  # so {2}? is an optional {2}, and {1,3}+ repeats {1,3}
        most = int(float(found[3])) if found[3] else None
        if most is not None and most < least:
            return most, least, "+"
        return least, most, "?" if self.take("?") else ""

    def _atom(self) -> Node:
        if self._quantifier():
            self.fail("a quantifier has nothing to repeat")
        match self.next():
            case "(":
                return self._group()
            case "[":
                members, negated = read_class(self)
                self._count(members)
                if "i" in self.options:
                    return folding.fold_class(members, negated=negated)
                return Chars(~members if negated else members)
            case ".":
                return ANY if "m" in self.options else _NOT_NEWLINE
            case "^":
                return _LINE_START
            case "$":
                return _LINE_END
            case "\\":
                return self._escape()
            case character:
                return Text(character, "i" in self.options)

    def _count(self, members: CharSet) -> None:
        self.ranges += len(members.bounds) // 2
        if self.ranges > MAX_RANGES:
            self.fail(f"the character classes have more than {MAX_RANGES:,} ranges in all")

    def _escape(self) -> Node:
        if (members := escapes.read_set_escape(self, bracketed=False)) is not None:
            self._count(members)
            return Chars(members)
        if self.sees(*_FIXED_ESCAPES):
            return _FIXED_ESCAPES[self.next()]
        if self.sees("b", "B"):
            word = escapes.named_set(self, "word", bracketed=False)
            return WordEdge(_word_edge(Chars(word)), negated=self.next() == "B")
        if self.sees("X", "y", "Y"):
            self.fail(rf"\{self.next()} (text segments) is not supported")
        if (reference := self._reference()) is not None:
            return reference
        points = escapes.read_code_points(self)
        if max(points) >= CODE_POINTS:
            self.fail("a code point is above 10FFFF")
        if len(points) > 1 and self.sees("?", "*", "+", "{"):
            self.fail("put a sequence of code points in a group to repeat it")
        return Text("".join(map(chr, points)), "i" in self.options)

    def _reference(self) -> Node | None:
        """A back-reference or a call, if the escape is one."""
        start = self.at
        if found := self.match(f"g(?:{_NAME})"):
            name = found[1] or found[2] or ""
            if name == "0":
                return Call(0)
            return Call(self._groups_called(name)[0] if _is_number(name) else name)
        if found := self.match(f"k(?:{_NAME})"):
            groups = self._groups_called(found[1] or found[2] or "")
        elif (found := self.match("[1-9][0-9]{0,8}")) and int(found[0]) <= max(9, self.groups):
            groups = self._groups_called(found[0])
        else:
            self.at = start
            if self.sees("k<", "k'", "g<", "g'"):
                self.fail("a group's name is not closed")
            return None
        if "i" in self.options:
            self.fail("a back-reference that ignores case is not supported")
        references = choice(*map(Backreference, reversed(groups)))
        return Atomic(references) if len(groups) > 1 else references

    def _groups_called(self, name: str) -> list[int]:
        """The groups that a name, a number or a relative number stands for."""
        if name in self.names:
            return self.names[name]
        number = int(name) if _is_number(name) else 0
        if number and name[0] in "+-":
            number += self.groups + (number < 0)
        if number <= 0:
            self.fail(f"there is no group {name[:40]!r}")
        self.numbers_used.add(number)
        return [number]

    def _group(self) -> Node:
        """After an opening parenthesis."""
        outer_options = self.options
        self.depth += 1
        if self.depth > MAX_NESTING:
            self.fail(f"the pattern is nested more than {MAX_NESTING} levels deep")
        node: Node
        if flags := self.match(r"\?([imxWDSP-]+)([:)])"):
            on, _, off = flags[1].partition("-")
            self.options = (self.options | set(on)) - set(off)
            node = Group(self._alternatives())
        else:
            node = self._group_content()
        # A bare (?i) lasts to the end of the group around it, and takes in later alternatives.
        if not (flags and flags[2] == ")") and not self.take(")"):
            self.fail("a group is not closed")
        self.options = outer_options
        self.depth -= 1
        return node

    def _group_content(self) -> Node:
        if self.take("?:"):
            return self._alternatives()
        if self.take("?>"):
            return Atomic(self._alternatives())
        if look := self.match(r"\?(<?)([=!])"):
            return Look(self._alternatives(), behind=bool(look[1]), negated=look[2] == "!")
        if condition := self.match(rf"\?\((?:{_NAME}|([+-]?[0-9]+))\)"):
            return self._conditional(condition[1] or condition[2] or condition[3] or "")
        if named := self.match(rf"\?(?:{_NAME})"):
            name = named[1] or named[2] or ""
            if not re.fullmatch(r"[^\W\d]\w*", name):
                self.fail(f"{name[:40]!r} is not a valid name for a group")
            self.names.setdefault(name, []).append(self.groups + 1)
        elif self.sees("?", "*"):
            self.fail(
                f"a group that opens with {self.pattern[self.at - 1 :][:3]!r} is not supported"
            )
        self.groups = number = self.groups + 1
        return Group(self._alternatives(), number)

    def _conditional(self, name: str) -> Node:
        groups = self._groups_called(name)
        if len(groups) > 1 or self.sees(")"):
            self.fail("this form of condition is not supported")
        body = self._alternatives()
        then, *otherwise = body.items if isinstance(body, Choice) else (body,)
        return IfGroup(groups[0], (then, choice(*otherwise) if otherwise else EMPTY))


def _is_number(name: str) -> bool:
    return re.fullmatch("[+-]?[0-9]{1,9}", name) is not None


def _is_anchor(node: Node) -> bool:
    if isinstance(node, Choice):
        return any(map(_is_anchor, node.items))
    return isinstance(node, Look | Marker)


def _word_edge(word: Chars) -> Node:
    return choice(
        concat(Look(word, behind=True), Look(word, negated=True)),
        concat(Look(word, behind=True, negated=True), Look(word)),
    )
