"""A *swap* replaces single characters by single others, as a space by ▁, and moves no origin.

Text can be cut before a swap wherever it can be cut after it. So the cache can come first, and only
new chunks are ever swapped.
"""

from collections.abc import Iterator, Sequence
from typing import TypeGuard

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from tokshard.engine import program
from tokshard.engine.compiler.bare_words import special_to
from tokshard.engine.compiler.tables import boundaries, table_of_runs, texts_of, values_at
from tokshard.engine.unicode import CharSet


def is_swap(operation: program.Operation) -> TypeGuard[program.CharMap]:
    return (
        isinstance(operation, program.CharMap)
        and not operation.transform
        and all(len(text) == 1 for text in texts_of(operation.replacements))
    )


def before_swap(plan: program.Shortcut, swap: program.CharMap) -> program.Shortcut:
    """The same cuts in the text before a swap: each character has the rules of what it becomes."""
    targets = np.array([0, *map(ord, texts_of(swap.replacements))], np.uint32)

    def swapped(codes: NDArray[np.uint32]) -> NDArray[np.uint32]:
        numbers = values_at(swap.table, codes)
        return np.where(numbers, targets[numbers], codes)

    starts = boundaries(np.frombuffer(t.starts, np.uint32) for t in (plan.rules, swap.table))
    from_ascii = map(chr, swapped(np.arange(128, dtype=np.uint32)).tolist())
    return replace(
        plan,
        rules=table_of_runs(starts, values_at(plan.rules, swapped(starts))),
        followers="".join(chr(code) for code, to in enumerate(from_ascii) if to in plan.followers),
    )


def without_idle_splits(operations: Sequence[program.Operation]) -> Iterator[program.Operation]:
    """Drops a Split at characters that a swap has just replaced, such as Gemma's at spaces."""
    gone = CharSet()
    for operation in operations:
        if not isinstance(operation, program.Split) or special_to(operation) - gone:
            yield operation
        gone = CharSet()
        if is_swap(operation):
            gone = special_to(operation) - CharSet.of(texts_of(operation.replacements))
