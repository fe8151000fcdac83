"""A column's values in a batch, read as whichever kind a test asks for.

Arrow converts a whole batch where it can. Otherwise `spellings` reads each distinct text, and
gives the same values for the texts that Arrow takes.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokshard.base.arrays import (
    array_of,
    character_counts,
    lengths_of,
    to_arrow,
    to_numpy,
    true_rows,
    valid_rows,
)
from tokshard.inputs.filtering import spellings
from tokshard.inputs.filtering.results import EXACT_IN_DOUBLES, Doubt, Doubts, Mask, Numbers, Truth
from tokshard.inputs.formats.base import direct
from tokshard.inputs.formats.json_values import TEXTS_AND_OBJECTS, spelled
from tokshard.inputs.lists import ShortenedListError, parse_spelled
from tokshard.options.expression import Place

Kind = Literal["spelled", "text", "number", "time", "list", "object"]
"""A spelled value is text that may stand for any of the others, as a CSV field does."""
Parse = Callable[[str], spellings.Number | None]

_MICROSECONDS = {"s": 10**6, "ms": 1000, "us": 1}
_USUAL_MISSING = array_of(["", "NA", "N/A", "null", "NULL", "None", "nan", "NaN"], pa.string())
_SHOWN_CHARACTERS = 40


@dataclass(frozen=True)
class Cells:
    array: pa.Array
    kind: Kind
    place: Place
    null: Mask
    in_csv: Mask | np.bool_ = np.False_
    has_decimal_commas: Mask | np.bool_ = np.False_
    """These two masks are those of `InputRows`."""
    doubts: Doubts = field(default_factory=dict)
    is_literal: bool = False

    @classmethod
    def of(
        cls,
        array: pa.Array,
        place: Place,
        in_csv: Mask | np.bool_ = np.False_,
        has_decimal_commas: Mask | np.bool_ = np.False_,
    ) -> "Cells":
        array, doubts = direct(array), {}
        null = ~valid_rows(array)
        if array.type == TEXTS_AND_OBJECTS:
            array = array.field(0)
            doubt = Doubt(place, f"{place} is an object (name one of its fields, as in meta.url)")
            doubts = dict.fromkeys(np.flatnonzero(~valid_rows(array) & ~null).tolist(), doubt)
        kind = _kind_of(array.type)
        if kind == "spelled" and array.type not in (pa.string(), pa.large_string()):
            try:
                array = array.cast(pa.string())
            except pa.ArrowException:
                raise place.mistake(f"this is {array.type}, which cannot be tested.") from None
        if kind == "spelled" and in_csv.any():
            null |= in_csv & (lengths_of(array) == 0)
        elif pa.types.is_floating(array.type):
            null |= np.isnan(_floats(array))
        return cls(array, kind, place, null, in_csv, has_decimal_commas, doubts)

    @classmethod
    def of_literals(cls, texts: pa.Array, place: Place) -> "Cells":
        return cls(texts, "text", place, np.zeros(len(texts), np.bool_), is_literal=True)

    @property
    def texts(self) -> pa.Array:
        self._require("text", "spelled", "text")
        return self.array

    @cached_property
    def missing(self) -> Mask:
        """The nulls, and NaN as a CSV file spells it."""
        if self.kind != "spelled" or not self.in_csv.any():
            return self.null
        return self.null | (self.in_csv & self.matching("(?i)^nan$"))

    def matching(self, pattern: str) -> Mask:
        return true_rows(pc.match_substring_regex(self.texts, pattern))

    def only(self, rows: Mask) -> "Cells":
        """The values of these rows, and null in all others."""
        taken = self.array.take(to_arrow(np.arange(len(rows)), rows))
        return replace(self, array=taken, null=self.null | ~rows)

    def with_blanks_as_text(self) -> "Cells":
        """For a test that asks for empty text, which in CSV is spelled as null is."""
        if self.kind not in ("spelled", "text"):
            return self
        return replace(self, null=self.null & ~valid_rows(self.array))

    def doubted(self, rows: Mask, why: str) -> Doubts:
        return {row: self._doubt(row, why) for row in np.flatnonzero(rows).tolist()}

    def truth(self, holds: pa.Array) -> Truth:
        return Truth.of(true_rows(holds), self.null, self.doubts)

    @cached_property
    def numbers(self) -> Numbers:
        return self.read_numbers(spellings.number)

    @cached_property
    def flags(self) -> Numbers:
        """An absent flag is false."""
        return self.read_numbers(spellings.flag).null_as_zero()

    @cached_property
    def condition(self) -> Truth:
        if self.kind in ("text", "list"):
            holds = ~self.null & (self.lengths.values > 0)
        elif self.kind in ("time", "object"):
            holds = ~self.null
        else:
            numbers = self.read_numbers(spellings.condition)
            holds = ~numbers.null & (numbers.values != 0)
        return Truth.of(holds, np.zeros_like(holds), self.doubts)

    @cached_property
    def times(self) -> Numbers:
        return self.read_times(spellings.time)

    def read_numbers(self, parse: Parse) -> Numbers:
        self._require("a number", "spelled", "text", "number")
        array = self.array
        if pa.types.is_decimal(array.type):
            return replace(self, array=array.cast(pa.string()), kind="spelled").numbers
        if self.kind == "number":
            return Numbers.of_array(_stored_numbers(array), self.null)
        numbers = self._texts_as_numbers(parse)
        if not self.has_decimal_commas.any():
            return numbers
        unclear = self.has_decimal_commas & self.matching(spellings.ONE_MARK)
        doubts = self.doubted(unclear, spellings.THOUSANDS_OR_DECIMALS)
        return numbers._replace(doubts=numbers.doubts | doubts)

    def _texts_as_numbers(self, parse: Parse) -> Numbers:
        texts = self._without_usual_missing()
        null = ~valid_rows(texts)
        with contextlib.suppress(pa.ArrowInvalid):
            doubles = _floats(texts.cast(pa.float64()))
            # A double may round a long whole number, and Arrow takes "nan(1)" for NaN.
            if np.abs(doubles[~null]).max(initial=0) < EXACT_IN_DOUBLES:
                return Numbers.of_array(doubles, null)._replace(doubts=self.doubts)
            whole = texts.cast(pa.int64() if (doubles[~null] < 0).any() else pa.uint64())
            return Numbers.of_array(_stored_numbers(whole), null)._replace(doubts=self.doubts)
        return self.read_each(parse)

    def read_times(self, parse: Parse) -> Numbers:
        self._require("a date", "spelled", "text", "time")
        if self.kind == "time":
            return Numbers(_microseconds(self.array), self.null, self.doubts)
        texts = self._without_usual_missing()
        for zone in (None, "UTC"):  # Arrow takes times that all lack a zone, or all have one.
            with contextlib.suppress(pa.ArrowInvalid):
                times = texts.cast(pa.timestamp("us", zone))
                values, null = _microseconds(times), ~valid_rows(times)
                if np.abs(values[~null]).max(initial=0) < EXACT_IN_DOUBLES:  # not the year 0
                    return Numbers(values, null, self.doubts)
        read = self.read_each(parse)
        return read._replace(values=read.values.astype(np.int64))

    def read_each(self, parse: Parse) -> Numbers:
        encoded = self.texts.dictionary_encode()
        values: list[spellings.Number | None] = []
        reasons: dict[int, str] = {}
        for text in encoded.dictionary.to_pylist():
            try:
                values.append(parse(text))
            except ValueError as error:
                reasons[len(values)] = str(error)
                values.append(None)
        indexes = np.where(valid_rows(self.array), to_numpy(encoded.indices), len(values))
        distinct = Numbers.of([*values, None])
        unread = np.flatnonzero(np.isin(indexes, [*reasons])).tolist()
        doubts = {row: self._doubt(row, reasons[indexes[row]]) for row in unread}
        return Numbers(distinct.values[indexes], distinct.null[indexes], doubts | self.doubts)

    @cached_property
    def lengths(self) -> Numbers:
        """Of a list in items, and of a text in characters."""
        if self.kind == "list":
            return Numbers.of_array(to_numpy(pc.list_value_length(self.array)), self.null)
        counts = to_numpy(character_counts(self.texts)).astype(np.float64)
        lists, doubts = self._spelled_lists
        counts[[*lists]] = [*map(len, lists.values())]
        return Numbers(counts, self.null, doubts)

    @cached_property
    def items(self) -> "Items":
        if self.kind == "list":
            lists = self.array
            if pa.types.is_map(lists.type):  # As in Python, `in` looks among the keys.
                lists = pa.ListArray.from_arrays(lists.offsets, lists.keys)
            counts = pc.list_value_length(lists)
            rows = np.repeat(np.arange(len(lists)), to_numpy(counts) * valid_rows(counts))
            return Items(Cells.of(lists.flatten(), self.place), rows, ~self.null, {})
        parsed, doubts = self._spelled_lists
        values = spelled([item for items in parsed.values() for item in items])
        rows = np.repeat([*parsed], [*map(len, parsed.values())]).astype(np.int64)
        is_list = np.isin(np.arange(len(self.array)), [*parsed])
        return Items(Cells.of(values, self.place), rows, is_list, doubts)

    @cached_property
    def _spelled_lists(self) -> tuple[dict[int, list[Any]], Doubts]:
        """By row: the lists that texts spell, and a doubt for each that NumPy has shortened."""
        lists, doubts = {}, dict(self.doubts)
        if self.kind == "spelled":
            rows = np.flatnonzero(true_rows(pc.starts_with(self.array, "[")))
            texts = self.array.take(to_arrow(rows)).to_pylist()
            for row, text in zip(rows.tolist(), texts, strict=True):
                try:
                    lists[row] = parse_spelled(text)
                except ShortenedListError as error:
                    doubts[row] = self._doubt(row, str(error))
                except ValueError:
                    continue
        return lists, doubts

    def _without_usual_missing(self) -> pa.Array:
        is_missing = pc.is_in(self.array, _USUAL_MISSING.cast(self.array.type))
        return self.only(~true_rows(is_missing)).array if is_missing.true_count else self.array

    def _doubt(self, row: int, why: str) -> Doubt:
        value = self.array[row].as_py()[:_SHOWN_CHARACTERS]
        if self.is_literal:
            raise self.place.mistake(f"this is {value!r}, {why}.")
        return Doubt(self.place, f"{self._name} is {value!r}, {why}")

    @cached_property
    def _name(self) -> str:
        return str(self.place)

    def _require(self, wanted: str, *kinds: Kind) -> None:
        if self.kind not in kinds:
            raise self.place.mistake(f"this is {self.array.type}, where {wanted} must be.")


@dataclass(frozen=True)
class Items:
    """The items of all the lists in a batch."""

    values: Cells
    rows: np.ndarray[Any, Any]
    """The row of each item."""
    is_list: Mask
    doubts: Doubts


def _kind_of(kind: pa.DataType) -> Kind:
    types = pa.types
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
        return "number"
    if types.is_boolean(kind):
        return "number"
    if types.is_timestamp(kind) or types.is_date(kind):
        return "time"
    if types.is_struct(kind):
        return "object"
    return "list" if kind.num_fields == 1 else "spelled"


def _floats(array: pa.Array) -> np.ndarray[Any, Any]:
    return to_numpy(array).view(f"f{array.type.byte_width}")


def _stored_numbers(array: pa.Array) -> np.ndarray[Any, Any]:
    """A float32 is the number that it prints as: 0.7, and not 0.699999988079071."""
    if array.type == pa.bool_():
        return true_rows(array)
    if array.type == pa.float16():
        return _floats(array).astype(str).astype(np.float64)
    if array.type == pa.float32():
        array = array.cast(pa.string()).cast(pa.float64())
    if array.type == pa.float64():
        return _floats(array)
    values = to_numpy(array)
    return (
        values.view(f"u{values.itemsize}") if pa.types.is_unsigned_integer(array.type) else values
    )


def _microseconds(array: pa.Array) -> np.ndarray[Any, Any]:
    counts = to_numpy(array).astype(np.int64)
    if array.type == pa.date32():
        return counts * spellings.DAY
    unit = getattr(array.type, "unit", "ms")  # A date64 has no unit to ask for.
    return counts // 1000 if unit == "ns" else counts * _MICROSECONDS[unit]
