"""Sets of code points, held as sorted ranges."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

CODE_POINTS = 0x110000


class CharSet:
    """An immutable set of code points."""

    __slots__ = ("_key", "bounds")

    bounds: NDArray[np.uint32]
    """Start, stop, start, stop... of half-open ranges, strictly increasing."""

    def __init__(self, bounds: ArrayLike = ()) -> None:
        self._key = np.asarray(bounds, np.uint32).tobytes()
        self.bounds = np.frombuffer(self._key, np.uint32)

    @classmethod
    def of(cls, chars: Iterable[str | int]) -> "CharSet":
        """The set of these characters or code points."""
        points = (char if isinstance(char, int) else ord(char) for char in chars)
        return cls.from_ranges((point, point + 1) for point in points)

    @classmethod
    def from_ranges(cls, ranges: Iterable[tuple[int, int]]) -> "CharSet":
        """The union of half-open ranges, in any order."""
        bounds: list[int] = []
        for start, stop in sorted(ranges):
            if bounds and start <= bounds[-1]:
                bounds[-1] = max(bounds[-1], stop)
            elif start < stop:
                bounds += (start, stop)
        return cls(bounds)

    def ranges(self) -> list[tuple[int, int]]:
        return list(zip(self.bounds[::2].tolist(), self.bounds[1::2].tolist(), strict=True))

    def contains_each(self, points: NDArray[np.uint32]) -> NDArray[np.bool_]:
        return (self.bounds.searchsorted(points, side="right") & 1).astype(np.bool_)

    def __contains__(self, char: str | int) -> bool:
        point = np.uint32(ord(char) if isinstance(char, str) else char)
        return bool(self.bounds.searchsorted(point, side="right") & 1)

    def __or__(self, other: "CharSet") -> "CharSet":
        return self._combine(other, np.logical_or)

    def __and__(self, other: "CharSet") -> "CharSet":
        return self._combine(other, np.logical_and)

    def __sub__(self, other: "CharSet") -> "CharSet":
        return self._combine(other, np.greater)

    def __invert__(self) -> "CharSet":
        return CharSet((0, CODE_POINTS)) - self

    def __iter__(self) -> Iterator[int]:
        for start, stop in self.ranges():
            yield from range(start, stop)

    def __len__(self) -> int:
        return int((self.bounds[1::2] - self.bounds[::2]).sum())

    def __bool__(self) -> bool:
        return bool(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CharSet) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"CharSet([{', '.join(map(hex, self.bounds.tolist()))}])"

    def _combine(self, other: "CharSet", operation: np.ufunc) -> "CharSet":
        # Membership can only change at a bound of either set.
        points = np.sort(np.concatenate((self.bounds, other.bounds)))
        inside = operation(self.contains_each(points), other.contains_each(points))
        return CharSet(points[inside != np.concatenate(([False], inside[:-1]))])
