"""Turns a tree into a graph of steps, whose forks are ordered as a backtracker would try them."""

from msgspec import Struct

from tokshard.engine.patterns.tree import (
    Atomic,
    Backreference,
    Chars,
    Choice,
    Concat,
    Group,
    Look,
    Node,
    Repeat,
    char,
    choice,
    concat,
    map_children,
    may_be_empty,
    walk,
)
from tokshard.engine.unicode import CharSet

_MAX_SPELLED_OUT = 128


class Inexpressible(Exception):
    """The pattern needs more than an automaton within the limits can do."""


class Budget:
    """Bounds the work of compiling. Counting steps, not time, gives one result on any machine."""

    def __init__(self, steps: int) -> None:
        self.left = steps

    def spend(self, steps: int = 1) -> None:
        self.left -= steps
        if self.left < 0:
            raise Inexpressible


class Step(Struct, eq=False):
    """A place in the graph. It is equal only to itself, since the graph has loops."""


class Take(Step):
    members: CharSet
    then: Step


class Require(Step):
    look: Look
    then: Step


class Fork(Step):
    ways: list[Step] = []


class RoundStart(Step):
    """Opens a round of a loop whose body can match nothing."""

    loop: Fork
    then: Step


class RoundEnd(Step):
    """Goes back to the loop, or out of it if the round took no character."""

    loop: Fork
    out: Step


class Accept(Step):
    """The end of the pattern."""


def build(node: Node, then: Step, budget: Budget) -> Step:
    """The first step of matching `node` and going on with `then`."""
    budget.spend(4)
    match node:
        case Chars(members):
            return Take(members, then)
        case Look():
            return Require(node, then)
        case Group(body):
            return build(body, then, budget)
        case Concat(items):
            for item in reversed(items):
                then = build(item, then, budget)
            return then
        case Choice(items):
            return Fork([build(item, then, budget) for item in items])
        case Repeat():
            return _build_repeat(node, then, budget)
        case Atomic(body):
            return build(_without_giving_back(body), then, budget)
    raise Inexpressible


def _build_repeat(repeat: Repeat, out: Step, budget: Budget) -> Step:
    def ways(again: Step) -> list[Step]:
        return [again, out] if repeat.greedy else [out, again]

    step = out
    if repeat.most is None:
        step = loop = Fork()
        if may_be_empty(repeat.body):
            loop.ways = ways(RoundStart(loop, build(repeat.body, RoundEnd(loop, out), budget)))
        else:
            loop.ways = ways(build(repeat.body, loop, budget))
    else:
        for _ in range(repeat.most - repeat.least):
            step = Fork(ways(build(repeat.body, step, budget)))
    for _ in range(repeat.least):
        step = build(repeat.body, step, budget)
    return step


def _without_giving_back(node: Node) -> Node:
    """A possessive repeat of one class stops only at its limit or before another character."""
    match node:
        case Chars() | Look() | Atomic():
            return node
        case Group(body):
            return _without_giving_back(body)
        case Concat(items) if items and all(isinstance(item, Chars) for item in items[:-1]):
            return concat(*items[:-1], _without_giving_back(items[-1]))
        case Repeat(Chars() as body, _, most, greedy=True):
            stopped = concat(node, Look(body, negated=True))
            return stopped if most is None else choice(Repeat(body, most, most), stopped)
        case Repeat(Chars() as body, least, greedy=False):
            return Repeat(body, least, least)
    raise Inexpressible


def spell_out_references(node: Node, budget: Budget) -> Node:
    r"""Rewrites ([ab])\1* as aa*|bb*, where a group holds one character out of a few."""
    budget.spend()
    for index, item in enumerate(node.items if isinstance(node, Concat) else ()):
        match node, item:
            case Concat(items), Group(Chars(members), int(number)):
                rest = Concat(items[index + 1 :])
                budget.spend(len(rest.items))
                if 0 < len(members) <= _MAX_SPELLED_OUT and Backreference(number) in walk(rest):
                    singles = (char(chr(point)) for point in members)
                    ways = (concat(one, _substitute(rest, number, one, budget)) for one in singles)
                    node = concat(*items[:index], choice(*ways))
                    break
    return map_children(node, lambda child: spell_out_references(child, budget))


def _substitute(node: Node, group: int, content: Node, budget: Budget) -> Node:
    budget.spend(4)
    if node == Backreference(group):
        return content
    return map_children(node, lambda child: _substitute(child, group, content, budget))
