"""What a regex means, with the dialect's shorthands, options and case folding spelled out."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from types import UnionType

from msgspec import Struct
from msgspec.structs import replace

from tokshard.engine.unicode import CharSet
from tokshard.errors import TokenizerError


class PatternError(TokenizerError):
    """A regex that is wrong, too large, or one that we cannot match as Oniguruma does."""


class Node(Struct, frozen=True):
    """A piece of a pattern."""


class Chars(Node, frozen=True):
    """One character out of a set."""

    members: CharSet


class Text(Node, frozen=True):
    """Literal text. Only the parser sees it, since case folding needs a literal whole."""

    text: str
    ignore_case: bool


class Concat(Node, frozen=True):
    items: tuple[Node, ...]


class Choice(Node, frozen=True):
    """The first item with which the whole pattern matches."""

    items: tuple[Node, ...]


class Repeat(Node, frozen=True):
    body: Node
    least: int
    most: int | None
    greedy: bool = True


class Atomic(Node, frozen=True):
    """The body's first match, which is never given back."""

    body: Node


class Look(Node, frozen=True):
    """A look-ahead or look-behind. Anchors such as ^ and \\b are made of these."""

    body: Node
    behind: bool = False
    negated: bool = False


class WordEdge(Look, frozen=True):
    r"""\b, or \B if negated."""


class Group(Node, frozen=True):
    body: Node
    number: int | None = None
    """None for a group that only sets options."""


class Backreference(Node, frozen=True):
    group: int


class Call(Node, frozen=True):
    """A group's pattern, used again. Group 0 is the whole; a name lasts until parsing ends."""

    group: int | str


class IfGroup(Node, frozen=True):
    """The first item if the group has matched, else the second."""

    group: int
    items: tuple[Node, ...]


class Marker(Node, frozen=True):
    r"""\G, where the search began, or \K, where the reported match is to start."""

    letter: str


ANY = Chars(~CharSet())
EMPTY = Concat(())


@lru_cache(maxsize=4096)
def char(character: str) -> Chars:
    return Chars(CharSet.of(character))


def concat(*items: Node) -> Node:
    return items[0] if len(items) == 1 else Concat(items)


def choice(*items: Node) -> Node:
    return items[0] if len(items) == 1 else Choice(items)


def children(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Concat | Choice | IfGroup):
        return node.items
    return (node.body,) if isinstance(node, Repeat | Atomic | Look | Group) else ()


def map_children(node: Node, change: Callable[[Node], Node]) -> Node:
    if isinstance(node, Concat | Choice | IfGroup):
        return replace(node, items=tuple(map(change, node.items)))
    if isinstance(node, Repeat | Atomic | Look | Group):
        return replace(node, body=change(node.body))
    return node


def walk(node: Node) -> Iterator[Node]:
    """The node and everything in it."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(children(node))


def holds(node: Node, kinds: type | UnionType) -> bool:
    return any(isinstance(inner, kinds) for inner in walk(node))


def sets_in(node: Node) -> list[CharSet]:
    return list(dict.fromkeys(inner.members for inner in walk(node) if isinstance(inner, Chars)))


def may_be_empty(node: Node) -> bool:
    match node:
        case Chars() | Text():
            return False
        case Concat(items):
            return all(map(may_be_empty, items))
        case Choice(items) | IfGroup(_, items):
            return any(map(may_be_empty, items))
        case Repeat(body, least):
            return least == 0 or may_be_empty(body)
        case Atomic(body) | Group(body):
            return may_be_empty(body)
    return True


def unrolled_size(node: Node, weight: Callable[[CharSet], int] = lambda _: 1) -> int:
    """The number of nodes once every repeat's required copies are written out."""
    if isinstance(node, Chars):
        return weight(node.members)
    copies = node.least + 1 if isinstance(node, Repeat) and node.least > 1 else 1
    return 1 + copies * sum(unrolled_size(child, weight) for child in children(node))
