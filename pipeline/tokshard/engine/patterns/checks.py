"""Refuses well-formed patterns that would never end, or that we could not match exactly."""

from graphlib import CycleError, TopologicalSorter

from tokshard.engine.patterns.tree import (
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
    WordEdge,
    children,
    holds,
    may_be_empty,
    unrolled_size,
    walk,
)

MAX_UNROLLED = 150_000


def check(tree: Node) -> None:
    if unrolled_size(tree) > MAX_UNROLLED:
        raise PatternError(f"with its repeats written out, it has over {MAX_UNROLLED:,} items")
    nodes = list(walk(tree))
    for node in nodes:
        if isinstance(node, Repeat):
            _check_repeat(node)
        elif isinstance(node, Look) and node.behind:
            _check_look_behind(node.body)
        if isinstance(node, Atomic | Look | Repeat) and Marker("K") in walk(node):
            raise PatternError(r"\K in a look-around, a repeat or (?>...) is not supported")
    if holds(tree, Call):
        if holds(tree, Backreference | IfGroup):
            raise PatternError("calls together with back-references are not supported")
        _check_recursion(
            {0: tree} | {n.number: n for n in nodes if isinstance(n, Group) and n.number}
        )


def _check_look_behind(body: Node) -> None:
    """Oniguruma runs a look-behind forwards and `regex` backwards. Refuses where that matters."""
    if holds(body, Atomic | Backreference | Call | IfGroup):
        raise PatternError(
            r"anything possessive, \R or a reference to a group in a look-behind is not supported"
        )
    for branch in body.items if isinstance(body, Choice) else (body,):
        if holds(branch, WordEdge) and _fixed_length(branch) is None:
            raise PatternError(r"\b or \B in a look-behind of varying length is not supported")


def _fixed_length(node: Node) -> int | None:
    if isinstance(node, Chars | Look | Marker):
        return int(isinstance(node, Chars))
    of_children = [_fixed_length(child) for child in children(node)]
    lengths = [length for length in of_children if length is not None]
    if len(lengths) < len(of_children):
        return None
    if isinstance(node, Choice):
        return lengths[0] if len(set(lengths)) == 1 else None
    if isinstance(node, Repeat):
        return lengths[0] * node.least if node.least == node.most else None
    return sum(lengths)


def _check_repeat(repeat: Repeat) -> None:
    """Oniguruma ends a counted repeat at an empty round only if the compiled body is large."""
    counted = max(repeat.least, repeat.most or 0) > 1
    if counted and not _empty_comes_last(repeat.body):
        raise PatternError(
            "a counted repeat of something that prefers to match nothing is not supported"
        )


def _empty_comes_last(node: Node) -> bool:
    """Whether an empty match, if there can be one, is the last resort and always possible."""
    if not may_be_empty(node):
        return True
    match node:
        case Repeat(body, greedy=True) | Group(body):
            return _empty_comes_last(body)
        case Concat(items):
            return all(map(_empty_comes_last, items))
        case Choice(items):
            return not any(map(may_be_empty, items[:-1])) and _empty_comes_last(items[-1])
    # A back-reference or a possessive repeat has one match only, so the rounds have no choice.
    return isinstance(node, Atomic | Backreference)


def _check_recursion(groups: dict[int, Node]) -> None:
    try:
        TopologicalSorter({n: _first_calls(group) for n, group in groups.items()}).prepare()
    except CycleError:
        raise PatternError(
            "a group that calls itself before it takes a character is not supported"
        ) from None


def _first_calls(node: Node) -> set[int | str]:
    """The groups that the node may call before it takes a character."""
    if isinstance(node, Call):
        return {node.group}
    calls: set[int | str] = set()
    for child in children(node):
        calls |= _first_calls(child)
        if isinstance(node, Concat) and not may_be_empty(child):
            break
    return calls
