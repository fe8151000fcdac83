"""Compares values. A literal says what kind the other side is. Two columns go by their values."""

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokshard.base.arrays import array_of, lengths_of, true_rows, valid_rows
from tokshard.inputs.filtering import spellings
from tokshard.inputs.filtering.cells import Cells, Parse
from tokshard.inputs.filtering.results import Mask, Numbers, Truth
from tokshard.options.expression import Place

Value = Cells | Numbers | Truth
Comparison = Callable[[Any, Any], Any]

_MIRRORED: dict[Comparison, Comparison] = {
    operator.eq: operator.eq,
    operator.lt: operator.gt,
    operator.le: operator.ge,
    operator.gt: operator.lt,
    operator.ge: operator.le,
}
_FOR_TEXT: dict[Comparison, str] = {
    operator.eq: "equal",
    operator.lt: "less",
    operator.le: "less_equal",
    operator.gt: "greater",
    operator.ge: "greater_equal",
}
_MAY_BE_NUMBER_OR_DATE = r"(?i)^\s*(.{0,40}\d.{0,40}|true|false|[-+]?inf(inity)?)\s*$"
_MISSING = rf"(?i)^\s*({'|'.join(map(re.escape, spellings.MISSING))})\s*$"
_DAY_ALONE = len("2025-01-31")
_AS_TEXT = "to compare text, put str() around the column's name"


def numbers_of(value: Value) -> Numbers:
    if isinstance(value, Truth):
        return value.as_numbers()
    return value.numbers if isinstance(value, Cells) else value


def cells_of(value: Value, place: Place) -> Cells:
    if not isinstance(value, Cells):
        raise place.mistake("this is a number or a test, where text must be.")
    return value


def is_null(value: Value) -> Truth:
    if not isinstance(value, Cells):
        numbers = numbers_of(value)
        return Truth.of(numbers.null, np.False_, numbers.doubts)
    null = Truth.of(value.missing, np.False_, {})
    if value.kind != "spelled" or not value.in_csv.any():
        return null
    spelled = Truth.of(value.null | (value.in_csv & value.matching(_MISSING)), np.False_, {})
    why = "which in CSV may be text or a missing value (choose as in: x not in (None, 'NA'))"
    return null.or_maybe(spelled, partial(value.doubted, why=why))


def compare(comparison: Comparison, one: Value, other: Value, place: Place) -> Truth:
    """If one side is a `Truth`, such as the literal True, the other side is read as a flag."""
    if comparison is operator.ne:
        return ~compare(operator.eq, one, other, place)
    if isinstance(one, Truth) or isinstance(other, Truth):
        return _flags_of(one).compared(comparison, _flags_of(other))
    if _literal_text(one) is not None and _literal_text(other) is None:
        return compare(_MIRRORED[comparison], other, one, place)
    if (literal := _literal_text(other)) is not None:
        assert isinstance(other, Cells)
        if comparison is operator.eq:
            return Choices([literal], other.place).hold(one, place)
        return _ordered_by_literal(comparison, cells_of(one, place), other, literal)
    if not isinstance(one, Cells) or not isinstance(other, Cells):
        return _as_stored_in(other, one).compared(comparison, _as_stored_in(one, other))
    kinds = {one.kind, other.kind}
    if "time" in kinds:
        return one.times.compared(comparison, other.times)
    if "number" in kinds:
        return one.numbers.compared(comparison, other.numbers)
    texts = _as_texts(comparison, one, other)
    return texts if "text" in kinds else _by_their_spelling(comparison, one, other, texts)


def _literal_text(value: Value) -> str | None:
    return value.array[0].as_py() if isinstance(value, Cells) and value.is_literal else None


def _flags_of(value: Value) -> Numbers:
    return value.flags if isinstance(value, Cells) else numbers_of(value)


def _as_stored_in(column: Value, value: Value) -> Numbers:
    """Beside a float32, a literal is rounded as the column's values were."""
    numbers = numbers_of(value)
    is_narrow = isinstance(column, Cells) and column.array.type in (pa.float16(), pa.float32())
    if not is_narrow or not numbers.is_literal:
        return numbers
    assert isinstance(column, Cells)
    with np.errstate(over="ignore"):
        rounded = numbers.values.astype(f"f{column.array.type.byte_width}")
    return Numbers.of(rounded.astype(str).astype(np.float64).tolist())


def _as_texts(comparison: Comparison, one: Cells, other: Cells) -> Truth:
    right = other.texts[0] if other.is_literal else other.texts
    holds = true_rows(pc.call_function(_FOR_TEXT[comparison], [one.texts, right]))
    return Truth.of(holds, one.null | other.null, other.doubts | one.doubts)


def _ordered_by_literal(comparison: Comparison, cells: Cells, literal: Cells, text: str) -> Truth:
    is_date = re.match(spellings.ANY_DATE, text) and re.search(r"\d{4}|/", text)
    if cells.kind == "time" or (is_date and cells.kind != "text"):
        return cells.times.compared(comparison, literal.times)
    texts = _as_texts(comparison, cells, literal)
    if cells.kind == "text" or not re.match(r"[-+.]?\d", text):
        return texts
    # As text, "10" is less than "9", and "30/12/2023" is greater than "2024".
    is_misordered = cells.matching(spellings.ANY_DATE) & cells.matching(r"\D\d{4}(\s|$)")
    doubts = cells.doubted(is_misordered, "a date (compare it with a whole one, as '2025-01-31')")
    texts = Truth.of(is_misordered, np.False_, doubts).where(is_misordered, texts)
    (numbers, is_number), (limit, has_limit) = map(_numbers_among, (cells, literal))
    as_numbers = numbers.compared(comparison, limit).where(is_number & has_limit, texts)
    why = f"which is ordered differently as a number (take the quotes away; {_AS_TEXT})"
    return texts.or_maybe(as_numbers, partial(cells.doubted, why=why))


def _by_their_spelling(comparison: Comparison, one: Cells, other: Cells, truth: Truth) -> Truth:
    """Two columns of text: as numbers in the rows where both are numbers, and so for dates."""
    one_missing, other_missing = one.matching(_MISSING), other.matching(_MISSING)
    null = Truth.of(one.null, np.True_, {})
    why = f"which may be text or a missing value (leave such rows out first; {_AS_TEXT})"
    as_missing = null.where(one_missing & other_missing, truth)
    truth = truth.or_maybe(as_missing, partial(one.doubted, why=why))
    truth = null.where(one.missing & other.missing, truth)
    left = ~(one.null | other.null)
    for find in (_numbers_among, _times_among):
        (ones, is_one), (others, is_other) = find(one.only(left)), find(other.only(left))
        are_alike = is_one & (is_other | other_missing) | is_other & one_missing
        truth = ones.compared(comparison, others).where(are_alike, truth)
        if comparison is not operator.eq:
            unlike = (is_one | is_other) & ~are_alike
            doubts = one.doubted(unlike, f"and {other.place} is of another kind ({_AS_TEXT})")
            truth = Truth.of(unlike, np.False_, doubts).where(unlike, truth)
        left &= ~are_alike
    return truth


def _numbers_among(cells: Cells) -> tuple[Numbers, Mask]:
    """The texts as numbers, and the rows that have a number, be it an ambiguous one."""
    likely = cells.only(cells.matching(_MAY_BE_NUMBER_OR_DATE))
    return _found(likely.read_numbers(partial(_or_null, spellings.number)))


def _times_among(cells: Cells) -> tuple[Numbers, Mask]:
    likely = cells.only(cells.matching(spellings.ANY_DATE))
    return _found(likely.read_times(partial(_or_null, spellings.time)))


def _found(numbers: Numbers) -> tuple[Numbers, Mask]:
    found = ~numbers.null
    found[[*numbers.doubts]] = True
    return numbers, found


def _or_null(parse: Parse, text: str) -> spellings.Number | None:
    try:
        return parse(text)
    except spellings.AmbiguousError:
        raise
    except ValueError:
        return None


class Choices:
    """The literals of `x in (...)`, by their kinds. They are sorted out once for all batches."""

    def __init__(self, literals: Sequence[Any], place: Place) -> None:
        self._place = place
        self._has_null = None in literals
        self._flags = Numbers.of([each for each in literals if type(each) is bool])
        numbers = Numbers.of([each for each in literals if type(each) in (int, float)])
        self._numbers = numbers._replace(is_literal=True)
        self._texts = [each for each in literals if type(each) is str]
        self._has_empty_text = "" in self._texts
        self._are_dates = all(re.fullmatch(spellings.ISO_DATE, each) for each in self._texts)

    def hold(self, value: Value, place: Place) -> Truth:
        """`place` is that of the value."""
        null = value.missing if isinstance(value, Cells) else numbers_of(value).null
        tests = list(self._tests(value, place)) or [Truth.of(np.False_, null, {})]
        if self._has_null:
            tests.append(Truth.of(null, np.False_, {}))
        return reduce(operator.or_, tests)

    def _tests(self, value: Value, place: Place) -> Iterator[Truth]:
        is_mixed = bool(self._texts) and isinstance(value, Cells) and value.kind == "spelled"
        if len(self._flags.values):
            yield _flags_of(value).among(self._flags)
        if len(self._numbers.values) and is_mixed:
            assert isinstance(value, Cells)
            numbers, _ = _numbers_among(value)
            yield Truth.of(numbers.among(self._numbers).is_true, value.null, numbers.doubts)
        elif len(self._numbers.values):
            yield numbers_of(value).among(_as_stored_in(value, self._numbers))
        if self._texts:
            yield self._among_texts(cells_of(value, place))

    def _among_texts(self, cells: Cells) -> Truth:
        if cells.kind == "time" or (self._are_dates and cells.kind != "text"):
            (days, moments), times = self._days_and_moments, cells.times
            in_days = times._replace(values=times.values - times.values % spellings.DAY)
            return in_days.among(days) | times.among(moments)
        cells = cells.with_blanks_as_text() if self._has_empty_text else cells
        return cells.truth(pc.is_in(cells.texts, self._literals.array.cast(cells.texts.type)))

    @cached_property
    def _literals(self) -> Cells:
        return Cells.of_literals(array_of(self._texts, pa.string()), self._place)

    @cached_property
    def _days_and_moments(self) -> tuple[Numbers, Numbers]:
        """A date with no time is equal to every time of that day."""
        times = self._literals.times
        is_day = (lengths_of(self._literals.array) <= _DAY_ALONE) & ~times.null
        days, moments = times.values[is_day], times.values[~is_day & ~times.null]
        return times._replace(values=days), times._replace(values=moments)

    def are_in(self, cells: Cells) -> Truth:
        """`literal in column`: an item of a list, or a part of a text."""
        items = cells.items
        is_found = np.zeros(len(items.is_list), np.bool_)
        if len(items.rows):
            is_found[items.rows[self.hold(items.values, cells.place).is_true]] = True
        if cells.kind != "list" and self._texts:
            in_text = true_rows(pc.match_substring(cells.texts, self._texts[0]))
            is_found |= in_text & ~items.is_list
        doubts = items.doubts
        if cells.kind != "list" and not self._texts:
            why = "where a list must be (to look in text, put the number in quotes)"
            is_text = valid_rows(cells.texts) & ~items.is_list & ~cells.null
            doubts = cells.doubted(is_text, why) | doubts
        return Truth.of(is_found, cells.null, doubts)
