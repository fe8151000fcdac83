"""JSON: a row a line, or one array of rows. A key that a row lacks is null."""

import contextlib
import functools
import json
import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tokshard.errors import UsageError
from tokshard.sources import columns
from tokshard.sources.formats import json_document, records
from tokshard.sources.formats.base import Division, OpenInput, RawRows, oversized, why_not_utf8
from tokshard.sources.formats.records import Records
from tokshard.sources.formats.streams import Line, LongLine, TextStream
from tokshard.sources.kept import from_values, infer, widen
from tokshard.sources.model import Extent
from tokshard.tables.arrays import array_of
from tokshard.tables.rows import BadRow, OnBadRow

_ROWS_SEARCHED = 1_000_000
"""How far a text column is looked for, before its name is taken to be wrong."""
_KINDS = {
    dict: "an object",
    list: "a list",
    str: "a string",
    bool: "true or false",
    type(None): "null",
}
_WRONG_KIND_REMEDY = (
    "Name a column of text with --text-column. For a list of messages use --chat, for a list of "
    "words --words-column, and for a field of an object a name such as meta.title."
)
_REFUSALS = (msgspec.MsgspecError, ValueError, TypeError, RecursionError)


class _BadRecordError(Exception):
    """Says why one row is bad."""


class _WrongKindError(_BadRecordError):
    """The row's text is a list, a number or the like."""


def survey(opened: OpenInput) -> Division:
    options, text = opened.options, TextStream(opened)
    parser = _Parser(opened, text)
    _refuse_whole_table(opened, text, parser)
    absent = _absent(opened, text, parser)
    for name in columns.text_names(options):
        if name in absent:
            raise UsageError(absent[name])

    types = dict.fromkeys(options.keep, pa.null())
    # The last row can change a column's type, so all are looked at.
    for batch in _all_records(opened, text, text.whole()) if options.keep else ():
        _, values = parser.columns(batch, lambda bad: None)
        types = {name: widen(kind, infer(values[name])) for name, kind in types.items()}

    if not json_document.is_document(text.head):
        extents = records.divide_lines(opened, text)
    else:
        extents = text.in_portions() if next(_all_records(opened, text, text.whole()), None) else []
    return Division(extents, types, absent)


def read(
    opened: OpenInput, extent: Extent, kept: pa.Schema, on_bad_row: OnBadRow
) -> Iterator[RawRows]:
    text, texts = TextStream(opened), columns.text_names(opened.options)
    parser = _Parser(opened, text)
    for batch in records.of_extent(opened, extent, _all_records(opened, text, extent)):
        good, values = parser.columns(batch, on_bad_row)
        arrays = {name: array_of(values.pop(name), pa.string()) for name in texts}
        arrays |= {n: from_values(rest, kept.field(n), opened.name) for n, rest in values.items()}
        if good:
            yield RawRows(arrays, np.fromiter(good, np.int64, len(good)) + batch.first_row)


def _all_records(opened: OpenInput, text: TextStream, extent: Extent) -> Iterator[Records]:
    if json_document.is_document(text.head):
        return json_document.all_records(text.blocks(), opened.name)
    return records.line_records(text, extent)


def _rows(opened: OpenInput, text: TextStream) -> Iterator[Line]:
    return chain.from_iterable(batch.rows for batch in _all_records(opened, text, text.whole()))


def _refuse_whole_table(opened: OpenInput, text: TextStream, parser: "_Parser") -> None:
    """Names a file that is one object with the rows inside it, rather than call it a bad row."""
    rows = list(islice(_rows(opened, text), 2))
    if len(rows) != 1:
        return
    try:
        found = parser.whole(rows[0])
    except _BadRecordError:
        return
    wanted = opened.options.text_column
    inside = {key: found[key] for key in columns.matches(wanted, found)} or found
    for key, value in inside.items():
        first = value[0] if isinstance(value, list) and value else None
        if isinstance(first, dict):
            if not columns.matches(wanted, first):
                continue
            remedy = f"Take them out first: jq -c '.[{json.dumps(key)}][]'"
        elif isinstance(value, dict | list) and (
            inside is not found or columns.matches(wanted, map(str, value))
        ):
            remedy = 'Save a row a line. In pandas: to_json(orient="records", lines=True)'
            if isinstance(value, list) and inside is not found:
                raise UsageError(
                    f"{opened.name} has one row, and its {key!r} is a list, not a string.",
                    f"{_WRONG_KIND_REMEDY} If each item is a row: {remedy}",
                )
        else:
            continue
        raise UsageError(f"{opened.name} is one JSON object, with its rows inside. {remedy}")


def _absent(opened: OpenInput, text: TextStream, parser: "_Parser") -> dict[str, str]:
    """The job's columns that no row has, each with its error."""
    missing = columns.wanted_names(opened.options)
    keys: dict[str, None] = {}
    any_object = False
    for encoded in islice(_rows(opened, text), None if opened.options.keep else _ROWS_SEARCHED):
        try:
            found = parser.whole(encoded)
        except _BadRecordError:
            continue
        any_object = True
        if not found.keys() <= keys.keys():
            keys |= dict.fromkeys(found)
            missing = [name for name in missing if not columns.matches(name, found)]
            if not missing:
                break
    if not any_object:
        return {}  # Reading will say what is wrong with each row.
    return {
        name: columns.no_such_column(name, opened.options, [*keys], opened.name) for name in missing
    }


class _Parser:
    """Takes the job's columns from rows. A usual row needs only a decoder made for those columns,
    and any that it refuses gets a closer look."""

    def __init__(self, opened: OpenInput, text: TextStream) -> None:
        self._file = opened.name
        self._names = columns.wanted_names(opened.options)
        self._texts = columns.text_names(opened.options)
        self._row, self._decode = _decoder(tuple(self._names), len(self._texts))
        self._bare = re.match(rb'\s*(\[\s*)?"', text.head) is not None
        """Whether the file begins with a string. Its rows are then texts, with no object around."""

    def columns(
        self, batch: Records, on_bad_row: OnBadRow
    ) -> tuple[Sequence[int], dict[str, list[Any]]]:
        """The places of the good rows in the batch, and their values."""
        good: Sequence[int] = range(len(batch.rows))
        rows = None
        with contextlib.suppress(*_REFUSALS):
            rows = list(map(self._decode, batch.rows)) if self._decode else None
        if rows is None:
            numbered = self._one_by_one(batch, on_bad_row)
            good, rows = list(numbered), list(numbered.values())
        fields = zip(self._names, self._row.__struct_fields__, strict=True)
        return good, {name: list(map(attrgetter(field), rows)) for name, field in fields}

    def _one_by_one(self, batch: Records, on_bad_row: OnBadRow) -> dict[int, Any]:
        good, bad = {}, []
        for index, (encoded, line) in enumerate(zip(batch.rows, batch.lines, strict=True)):
            try:
                good[index] = self._row(*self._values(encoded))
            except _BadRecordError as error:
                bad.append((batch.first_row + index, str(error), line, type(error)))
        # If no row has text, then skipping the bad ones would leave nothing.
        hopeless = not good and batch.first_row == 0
        for row, reason, line, kind in bad:
            remedy = _WRONG_KIND_REMEDY if hopeless and kind is _WrongKindError else msgspec.UNSET
            on_bad_row(BadRow(self._file, row, reason, line, remedy))
        return good

    def _values(self, encoded: Line) -> list[Any]:
        found = self.whole(encoded, self._names)
        values = [found[name] if name in found else _loosely(found, name) for name in self._names]
        for index, name in enumerate(self._texts):
            value = values[index]
            if type(value) is float and math.isnan(value):  # How pandas spells a missing text.
                values[index] = None
            elif type(value) is not str and value is not None:
                raise _WrongKindError(f"{name!r} is {_kind(value)}, not a string")
        return values

    def whole(self, encoded: Line, names: Sequence[str] = ()) -> dict[str, Any]:
        """Decodes all of a row, in which the columns `names` hold only valid text."""
        if isinstance(encoded, LongLine):
            raise _BadRecordError(oversized())
        try:
            return self._as_object(msgspec.json.decode(encoded))
        except _REFUSALS:
            encoded = bytes(encoded).removeprefix(records.BOM)
        found = self._as_object(_parse_leniently(encoded))
        try:
            for key in chain.from_iterable(columns.matches(name, found) for name in names):
                json.dumps(found[key], ensure_ascii=False).encode()
        except UnicodeError as error:
            raise _not_utf8(encoded) or _BadRecordError(f"the row {why_not_utf8(error)}") from None
        return found

    def _as_object(self, value: Any) -> dict[str, Any]:
        if isinstance(value, dict):
            return value
        if self._bare and isinstance(value, str | None):
            return {self._texts[0]: value}
        raise _BadRecordError(f"the row is {_kind(value)}, not a JSON object")


@functools.lru_cache(maxsize=1)
def _decoder(names: tuple[str, ...], texts: int) -> tuple[Any, Any]:
    """A class for the columns, of which the first `texts` are text, and its decoder."""
    keys = {f"column{index}": name for index, name in enumerate(names)}
    fields: Any = [(field, str | None if at < texts else Any) for at, field in enumerate(keys)]
    if re.search(r'["\\\0-\x1f]', "".join(names)):  # msgspec takes no key that needs an escape.
        return msgspec.defstruct("Row", fields), None
    row = msgspec.defstruct("Row", fields, rename=keys, gc=False)
    return row, msgspec.json.Decoder(row).decode


def _parse_leniently(encoded: bytes) -> Any:
    """Accepts NaN and lone surrogates, which Python writes though JSON forbids them, and bytes
    that are not UTF-8. Those matter only in a column that is read."""
    try:
        return json.loads(encoded.decode("utf-8", "surrogateescape"))
    except json.JSONDecodeError as error:
        why = f"not valid JSON ({json_document.problem(error)}, column {error.pos + 1:,})"
        if error.doc.lstrip().startswith(("//", "/*", "#")):
            why = "a comment, and JSON has none"
        raise _not_utf8(encoded) or _BadRecordError(f"the row is {why}") from None
    except (ValueError, RecursionError):
        raise _BadRecordError("the row is nested too deeply, or has too long a number") from None


def _not_utf8(encoded: bytes) -> _BadRecordError | None:
    try:
        encoded.decode()
    except UnicodeError as error:
        return _BadRecordError(f"the row {why_not_utf8(error)}")
    return None


_spellings = functools.lru_cache(maxsize=256)(columns.matches)


def _loosely(found: dict[str, Any], name: str) -> Any:
    keys = _spellings(name, tuple(found))
    if len(keys) > 1:
        raise _BadRecordError(f"both {keys[0]!r} and {keys[1]!r} could be the column {name!r}")
    return found[keys[0]] if keys else None


def _kind(value: Any) -> str:
    return _KINDS.get(type(value), "a number")
