"""Packs Python values into the kernel's table shapes."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tokshard import _engine
from tokshard.engine.program import NO_ID, Automaton, CharTable, Strings, Trie, Vocabulary
from tokshard.engine.unicode import CODE_POINTS, CharSet


def packed(values: ArrayLike, dtype: DTypeLike) -> memoryview:
    return memoryview(np.asarray(values, dtype).tobytes())


def strings(texts: Collection[str]) -> Strings:
    encoded = list(map(str.encode, texts))
    sizes = np.fromiter(map(len, encoded), np.int64, len(encoded))
    return Strings(memoryview(b"".join(encoded)), packed(np.append(0, sizes.cumsum()), np.uint32))


def texts_of(table: Strings) -> Iterator[str]:
    return (str(table.data[start:end], "utf-8") for start, end in pairwise(table.bounds.cast("I")))


def vocabulary(ids: Mapping[str, int]) -> Vocabulary:
    return Vocabulary(strings(ids), packed(list(ids.values()), np.int32))


def trie(values: Mapping[str, int]) -> Trie:
    return memoryview(_engine.build_trie(strings(values), packed(list(values.values()), np.uint32)))


def byte_token_ids(ids: Mapping[str, int]) -> NDArray[np.int32]:
    """The ids of the tokens <0x00> to <0xFF>, for byte fallback."""
    return np.array([ids.get(f"<0x{byte:02X}>", NO_ID) for byte in range(256)], np.int32)


def char_table(
    sets: Iterable[tuple[CharSet, int]] = (), points: Mapping[int, int] | None = None
) -> CharTable:
    """Each code point's value is the OR of those of the sets that hold it, and of its own."""
    sets = list(sets)
    points = points or {}
    codes = np.fromiter(points, np.uint32, len(points))
    starts = boundaries([codes, codes + 1, *(chars.bounds for chars, _ in sets)])
    values = np.zeros(len(starts), np.uint32)
    values[starts.searchsorted(codes)] = list(points.values())
    for chars, value in sets:
        values[chars.contains_each(starts)] |= value
    return CharTable(packed(starts, np.uint32), packed(values, np.uint32))


def table_of_runs(starts: NDArray[Any], values: NDArray[Any]) -> CharTable:
    """Code points from each start up to the next have its value. The first start is 0."""
    changes = np.append(True, values[1:] != values[:-1])
    return CharTable(packed(starts[changes], np.uint32), packed(values[changes], np.uint32))


def boundaries(arrays: Iterable[NDArray[np.uint32]]) -> NDArray[np.uint32]:
    """0 and every value of the arrays, sorted, each once."""
    values = np.sort(np.concatenate([np.zeros(1, np.uint32), *arrays]))
    distinct: NDArray[np.uint32] = values[np.append(True, values[1:] != values[:-1])]
    return distinct


def chosen_ranges(starts: NDArray[np.uint32], chosen: NDArray[np.bool_]) -> CharSet:
    """The characters from each start that is `chosen` up to the next start."""
    stops = np.append(starts[1:], CODE_POINTS)
    return CharSet.from_ranges(zip(starts[chosen].tolist(), stops[chosen].tolist(), strict=True))


def values_at(table: CharTable, codes: NDArray[np.uint32]) -> NDArray[np.uint32]:
    ranges = np.frombuffer(table.starts, np.uint32).searchsorted(codes, side="right") - 1
    return np.frombuffer(table.values, np.uint32)[ranges]


def arrays_of(automaton: Automaton) -> tuple[NDArray[Any], NDArray[Any], NDArray[np.bool_]]:
    """Its `starts` by class, and its `next` and `accepts` by state and class."""
    starts = np.frombuffer(automaton.starts, np.uint16)
    moves = np.frombuffer(automaton.next, np.uint16).reshape(-1, len(starts))
    return starts, moves, np.frombuffer(automaton.accepts, np.bool_).reshape(moves.shape)


def is_plain(automaton: Automaton) -> bool:
    """Whether it neither looks behind nor matches the empty string."""
    starts, _, accepts = arrays_of(automaton)
    return not ((starts != starts[0]).any() or accepts[starts[0]].any())
