"""The numbers and truths that parts of an expression give for a batch.

An array has an item for each row, or a single item that serves them all, as for a literal.
"""

import contextlib
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokshard.inputs.filtering.spellings import Number
from tokshard.options.expression import Place

Mask = NDArray[np.bool_]

EXACT_IN_DOUBLES = 2**53
FALSE, NULL, TRUE = range(3)


class Doubt(NamedTuple):
    """A value that cannot be read as the kind that is wanted, or has two meanings."""

    place: Place
    why: str
    """Such as "score is 'high', where a number must be"."""


Doubts = dict[int, Doubt]
"""By the row's index in the batch."""


class Numbers(NamedTuple):
    """Whole numbers are exact at any size, and the others are doubles."""

    values: NDArray[Any]
    """Doubles if that loses nothing, and else Python's numbers. Times are int64."""
    null: Mask
    doubts: Doubts
    is_literal: bool = False

    @classmethod
    def of(cls, values: Sequence[Number | None]) -> "Numbers":
        if {*map(type, values)} == {int}:
            with contextlib.suppress(OverflowError):
                return cls.of_array(np.array(values, np.int64), np.zeros(len(values), np.bool_))
        exact = [_exact(value) for value in values]
        null = np.array([value is None for value in exact], np.bool_)
        filled = [value or 0 for value in exact]
        fits = max(map(abs, filled), default=0) < EXACT_IN_DOUBLES
        return cls(np.array(filled, np.float64 if fits else object), null, {})

    @classmethod
    def of_array(cls, values: NDArray[Any], null: Mask) -> "Numbers":
        doubles = values.astype(np.float64)
        null = null | np.isnan(doubles)
        doubles[null] = 0
        if _fits(doubles):
            return cls(doubles, null, {})
        if values.dtype.kind == "f":
            return cls.of(doubles.tolist())._replace(null=null)
        return cls(values.astype(object), null, {})

    def combined(self, operation: Callable[[Any, Any], Any], other: "Numbers") -> "Numbers":
        """Arithmetic. Division by zero gives null."""
        null, doubts = self.null | other.null, other.doubts | self.doubts
        one, two = self.values, other.values
        if operation in (np.true_divide, np.remainder):
            null, two = null | (two == 0), np.where(two == 0, 1, two)
        with np.errstate(all="ignore"):
            if one.dtype == two.dtype == np.float64 and _fits(result := operation(one, two)):
                return Numbers(result, null, doubts)
            exact = Numbers.of(operation(_as_objects(one), _as_objects(two)).tolist())
        return Numbers(exact.values, null | exact.null, doubts)

    def compared(self, comparison: Callable[[Any, Any], Any], other: "Numbers") -> "Truth":
        holds = comparison(self.values, other.values)
        return Truth.of(holds, self.null | other.null, other.doubts | self.doubts)

    def among(self, wanted: "Numbers") -> "Truth":
        if object in (self.values.dtype, wanted.values.dtype):
            known = set(wanted.values.tolist())
            found = np.fromiter(map(known.__contains__, self.values.tolist()), np.bool_)
        else:
            found = np.isin(self.values, wanted.values)
        return Truth.of(found, self.null, self.doubts)

    def null_as_zero(self) -> "Numbers":
        return Numbers(np.where(self.null, 0, self.values), np.zeros_like(self.null), self.doubts)


def _exact(value: Number | None) -> Number | None:
    """An int if it is whole. Past the range of doubles it is infinite, so that none grows long."""
    if value is None or value != value:
        return None
    if abs(value) > sys.float_info.max:
        return math.inf if value > 0 else -math.inf
    return int(value) if value == int(value) else value


def _fits(doubles: NDArray[np.float64]) -> bool:
    return bool(np.abs(doubles).max(initial=0) < EXACT_IN_DOUBLES)


def _as_objects(values: NDArray[Any]) -> NDArray[Any]:
    return values if values.dtype == object else np.array([*map(_exact, values.tolist())], object)


class Truth(NamedTuple):
    """The least and the most that a test may be, in the order FALSE, NULL, TRUE.

    The two differ for a row with a value that could not be read. `and` takes the lesser of two
    truths and `or` the greater, which is SQL's logic, and may leave no doubt: `False and x`.
    """

    least: NDArray[np.int8]
    most: NDArray[np.int8]
    doubts: Doubts

    @classmethod
    def of(cls, holds: Mask | np.bool_, null: Mask | np.bool_, doubts: Doubts) -> "Truth":
        least = most = np.where(null, np.int8(NULL), holds * np.int8(TRUE))
        if doubts:
            least, most = least.copy(), most.copy()
            least[[*doubts]], most[[*doubts]] = FALSE, TRUE
        return cls(least, most, doubts)

    def __and__(self, other: "Truth") -> "Truth":
        return self._joined(np.minimum, other)

    def __or__(self, other: "Truth") -> "Truth":
        return self._joined(np.maximum, other)

    def __invert__(self) -> "Truth":
        return Truth(TRUE - self.most, TRUE - self.least, self.doubts)

    def _joined(self, choose: np.ufunc, other: "Truth") -> "Truth":
        least, most = choose(self.least, other.least), choose(self.most, other.most)
        doubts = other.doubts | self.doubts
        return Truth(
            least, most, {row: why for row, why in doubts.items() if least[row] < most[row]}
        )

    def where(self, rows: Mask, other: "Truth") -> "Truth":
        """This truth in `rows`, and the other one in the rest."""
        doubts = {row: why for row, why in self.doubts.items() if rows[row]}
        doubts |= {row: why for row, why in other.doubts.items() if not rows[row]}
        least, most = np.where(rows, self.least, other.least), np.where(rows, self.most, other.most)
        return Truth(least, most, doubts)

    def or_maybe(self, other: "Truth", doubted: Callable[[Mask], Doubts]) -> "Truth":
        """For two readings of a test. `doubted` describes the rows in which they differ."""
        least, most = np.minimum(self.least, other.least), np.maximum(self.most, other.most)
        doubts = other.doubts | self.doubts
        differ = least < most
        differ[[*doubts]] = False
        return Truth(least, most, doubted(differ) | doubts)

    @property
    def is_true(self) -> Mask:
        is_true: Mask = self.least == TRUE
        return is_true

    def as_numbers(self) -> Numbers:
        return Numbers(self.is_true.astype(np.float64), self.least == NULL, self.doubts)
