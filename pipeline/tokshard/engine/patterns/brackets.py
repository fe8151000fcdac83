"""Parses a bracketed character class, with its nested classes, POSIX names and &&."""

import operator
from functools import reduce

from tokshard.engine.patterns import escapes
from tokshard.engine.patterns.escapes import Cursor
from tokshard.engine.unicode import CODE_POINTS, CharSet


def read_class(cursor: Cursor) -> tuple[CharSet, bool]:
    """After an opening bracket: the members as listed, and whether the class is negated."""
    negated = cursor.take("^")
    operands = [_Union(cursor)]
    if cursor.take("]"):
        operands[0].add_point(ord("]"))
    while not cursor.take("]"):
        if cursor.done:
            cursor.fail("a character class is not closed")
        if cursor.take("&&"):
            operands.append(_Union(cursor))
        else:
            operands[-1].read_item()
    return reduce(operator.and_, (operand.members() for operand in operands)), negated


class _Union:
    """The items on one side of &&."""

    def __init__(self, cursor: Cursor) -> None:
        self.cursor = cursor
        self.ranges: list[tuple[int, int]] = []
        self.sets: set[CharSet] = set()
        self.last: int | CharSet | None = None
        """The item that a hyphen would follow; None where a hyphen is just a hyphen."""
        self.range_start: int | None = None

    def members(self) -> CharSet:
        return reduce(operator.or_, self.sets, CharSet.from_ranges(self.ranges))

    def read_item(self) -> None:
        cursor = self.cursor
        if posix := cursor.match(r"\[:(\^?)([^\W\d_]+):\]"):
            members = self._posix(posix[2])
            self._add_set(~members if posix[1] else members)
        elif cursor.take("["):
            members, negated = read_class(cursor)
            self._add_set(~members if negated else members)
            self.last = None
        elif cursor.take("\\"):
            if (named := escapes.read_set_escape(cursor, bracketed=True)) is not None:
                self._add_set(named)
            else:
                for point in escapes.read_code_points(cursor):
                    self.add_point(point)
        elif (char := cursor.next()) != "-" or self.last is None or cursor.sees("]", "&&"):
            self.add_point(ord(char))
        elif isinstance(self.last, int):
            self.range_start, self.last = self.last, None
        else:
            cursor.fail(r"a range starts with a class; write \- for a hyphen")

    def add_point(self, point: int) -> None:
        start = point if self.range_start is None else self.range_start
        if start > point:
            self.cursor.fail("a range ends before it starts")
        self.ranges.append((start, min(point + 1, CODE_POINTS)))
        self.last = point if self.range_start is None else None
        self.range_start = None

    def _add_set(self, members: CharSet) -> None:
        if self.range_start is not None:
            self.cursor.fail(
                r"a range that ends with a class is not supported; write \- for a hyphen"
            )
        self.sets.add(members)
        self.last = members

    def _posix(self, name: str) -> CharSet:
        if name not in escapes.POSIX_NAMES:
            self.cursor.fail(f"unknown POSIX class {name[:40]!r}")
        # [[:punct:]] takes in the symbols, which \p{Punct} does not.
        table = "bracket punct" if name == "punct" else name
        members = escapes.named_set(self.cursor, table, bracketed=True)
        return escapes.ascii_if_asked(self.cursor, name, members)
