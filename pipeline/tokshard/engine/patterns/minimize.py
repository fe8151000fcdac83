"""Finds the states of a DFA that behave alike, by Hopcroft's refinement."""

from collections import defaultdict

from tokshard.engine.patterns.dfa import Dfa

_Incoming = list[list[tuple[int, int]]]
"""For each state, the states that lead to it, each with the classes on which it does."""


def merge_states(dfa: Dfa) -> list[int]:
    """Each state's number in the minimal DFA. Those that can never accept again get 0."""
    incoming: _Incoming = [[] for _ in dfa.moves]
    for state, moves in enumerate(dfa.moves):
        for target, mask in moves.items():
            incoming[target].append((state, mask))

    by_accepts = defaultdict(set)
    for state in _live_states(dfa, incoming):
        by_accepts[dfa.accepts[state]].add(state)
    blocks = list(by_accepts.values())
    block_of = {state: index for index, block in enumerate(blocks) for state in block}

    splitters = list(range(len(blocks)))
    while splitters:
        for index, subsets in _subsets(blocks[splitters.pop()], incoming, block_of).items():
            for subset in subsets:
                blocks[index] -= subset
            # The largest subset keeps the block's number, which is what bounds the work.
            *smaller, blocks[index] = sorted(filter(None, [*subsets, blocks[index]]), key=len)
            for subset in smaller:
                block_of.update(dict.fromkeys(subset, len(blocks)))
                splitters.append(len(blocks))
                blocks.append(subset)

    numbers: dict[int | None, int] = {None: 0}
    return [numbers.setdefault(block_of.get(state), len(numbers)) for state in range(len(incoming))]


def _live_states(dfa: Dfa, incoming: _Incoming) -> set[int]:
    pending = [state for state, mask in enumerate(dfa.accepts) if mask]
    live = set(pending)
    while pending:
        found = {origin for origin, _ in incoming[pending.pop()]} - live
        live |= found
        pending += found
    return live


def _subsets(
    splitter: set[int], incoming: _Incoming, block_of: dict[int, int]
) -> dict[int, list[set[int]]]:
    """For each block, its states that lead into the splitter, sorted by the classes that do."""
    masks: defaultdict[int, int] = defaultdict(int)
    for target in splitter:
        for origin, mask in incoming[target]:
            masks[origin] |= mask
    by_block: dict[int, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    for origin, mask in masks.items():
        by_block[block_of[origin]][mask].add(origin)
    return {index: list(by_mask.values()) for index, by_mask in by_block.items()}
