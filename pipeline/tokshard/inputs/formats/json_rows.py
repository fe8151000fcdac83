"""Takes a job's columns from rows of JSON. A key that a row lacks is null."""

import contextlib
import functools
import json
import math
import re
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import NODEFAULT, UNSET

from tokshard import _columns, _engine
from tokshard.base.arrays import array_of
from tokshard.base.rows import BadRow, OnBadRow
from tokshard.base.wording import some
from tokshard.inputs.columns import divisions, matches
from tokshard.inputs.formats import json_document, records
from tokshard.inputs.formats.base import OpenInput, oversized, why_not_utf8
from tokshard.inputs.formats.records import Records, Unreadable
from tokshard.inputs.formats.streams import Line, LongLine, TextStream

WRONG_KIND_REMEDY = (
    "Name a column of text with --text-column. For a list of messages use --chat, for a list of "
    "words --words-column, and for a field of an object a name such as meta.title."
)
_KINDS = {
    dict: "an object",
    list: "a list",
    str: "a string",
    bool: "true or false",
    type(None): "null",
}
_REFUSALS = (msgspec.MsgspecError, ValueError, TypeError, RecursionError)
_decode_text = msgspec.json.Decoder(str | None).decode


class Parsed(NamedTuple):
    places: Sequence[int]
    """Of the rows that could be read, in their batch."""
    values: dict[str, list[Any] | pa.Array]
    """By the column's name. Only a column of text may be an array."""
    faults: Sequence[str | None] = ()
    """For each of those rows, the key that it lacks and needs. Empty if no row lacks one."""
    lines: Sequence[int | None] = ()
    """Where those rows start, if there are faults."""


class BadRecordError(Exception):
    """Says why one row is bad."""


class _WrongKindError(BadRecordError):
    """The row's text is a list, a number or the like."""


class RowParser:
    """A usual row needs only a decoder that is made for the job's columns.

    A batch with a row that this decoder refuses gets a closer look, a row at a time.
    """

    def __init__(self, opened: OpenInput, text: TextStream) -> None:
        wanted, self._file = opened.columns.wanted, opened.name
        self._names = list(dict.fromkeys(each.name for each in wanted))
        self._texts = [each.name for each in wanted if each.form == "text"]
        self._defaults: dict[str, Any] = {w.name: None for w in wanted if w.needed_in == "no file"}
        self._defaults |= opened.columns.partition
        parsed = {each.name for each in wanted if each.form != "json"}
        own = [w for w in wanted if w.form != "json" and w.name not in self._defaults]
        self._needed = [[each.name] for each in own if each.needed_in == "every file"]
        """A row must have a key of each of these lists."""
        if not self._needed and (composed := [each.name for each in own if each.is_tokenized]):
            self._needed.append(composed)
        self._list_name = opened.columns.list_name
        self._plain_texts = {n for n in self._texts if "." not in n and n not in self._defaults}
        """The columns that are needed as nothing but text, and so go straight to Arrow."""
        self._plain_texts -= {w.name for w in wanted if w.form != "text"}
        self._plain_texts -= {name.partition(".")[0] for name in self._names if "." in name}
        parsed -= self._plain_texts
        fields: dict[str, tuple[Any, ...]] = {}
        for name in self._names:
            kind = msgspec.Raw if name not in parsed else str | None if name in self._texts else Any
            fields[name] = (kind, self._defaults.get(name, UNSET if "." in name else NODEFAULT))
        for name in self._names:
            if "." in name and (outer := name.partition(".")[0]) not in self._texts:
                fields[outer] = (Any, fields.get(outer, (Any, UNSET))[1])
        self._attributes = {name: attrgetter(f"key{index}") for index, name in enumerate(fields)}
        self._decode = _decoder(tuple(fields.items()))
        self._bare = re.match(rb'\s*(\[\s*)?"', text.head) is not None
        """Whether the file begins with a string. Its rows are then texts, with no object around."""

    def columns(self, batch: Records, on_bad_row: OnBadRow) -> Parsed:
        with contextlib.suppress(*_REFUSALS, BadRecordError):
            if self._decode:
                rows = list(map(self._decode, batch.rows))
                values = {name: self._column(rows, name) for name in self._names}
                return Parsed(range(len(rows)), values)
        return self._one_by_one(batch, on_bad_row)

    def _column(self, rows: list[Any], name: str) -> list[Any] | pa.Array:
        values = list(map(self._attributes[name], rows))
        if name in self._plain_texts:
            return _texts_of(values)
        if "." not in name:
            return values
        outer, _, inner = name.partition(".")
        default = UNSET if any(name in names for names in self._needed) else None
        for index, holder in enumerate(map(self._attributes[outer], rows)):
            if values[index] is UNSET:
                values[index] = look_up(holder, inner, default)
                if holder is UNSET or values[index] is UNSET:
                    raise BadRecordError  # It may be spelled otherwise.
        return [_as_text(value, name) for value in values] if name in self._texts else values

    def _one_by_one(self, batch: Records, on_bad_row: OnBadRow) -> Parsed:
        good, faults, lines, bad = {}, [], [], []
        for index, (encoded, line) in enumerate(zip(batch.rows, batch.lines, strict=True)):
            try:
                found = self.whole(encoded, self._names)
                row = {name: look_up(found, name, self._defaults.get(name)) for name in self._names}
                good[index] = row | {name: _as_text(row[name], name) for name in self._texts}
                faults.append(self._lacked(found) if None in row.values() else None)
                lines.append(line)
            except BadRecordError as error:
                bad.append((batch.first_row + index, str(error), line, type(error)))
        # If no row has text, then skipping the bad ones would leave nothing.
        hopeless = not good and batch.first_row == 0
        for number, reason, line, kind in bad:
            remedy = WRONG_KIND_REMEDY if hopeless and kind is _WrongKindError else UNSET
            on_bad_row(BadRow(self._file, number, reason, line, remedy))
        values = {name: [row[name] for row in good.values()] for name in self._names}
        return Parsed([*good], values, faults, lines) if any(faults) else Parsed([*good], values)

    def _lacked(self, found: dict[str, Any]) -> str | None:
        """Such a row may well have its text under another key. A field of a null is only null."""
        for names in self._needed:
            outer = (look_up(found, name.partition(".")[0], UNSET) for name in names)
            if all(lacks(found, name) for name in names) and None not in outer:
                keys = some([repr(key[:60]) for key in leaf_names(found)], 8) or "none"
                return f"the row has no key {names[0]!r} (its keys: {keys})"
        return None

    def whole(self, encoded: Line, names: Sequence[str] = ()) -> dict[str, Any]:
        """Decodes all of a row, in which the columns `names` hold only valid text."""
        if isinstance(encoded, LongLine):
            raise BadRecordError(oversized())
        if isinstance(encoded, Unreadable):
            raise BadRecordError(encoded.decode())
        try:
            return self._as_object(msgspec.json.decode(encoded))
        except _REFUSALS:
            encoded = bytes(encoded).removeprefix(records.BOM)
        found = self._as_object(_parse_leniently(encoded))
        try:
            for name in names:
                json.dumps(look_up(found, name, None), ensure_ascii=False).encode()
        except UnicodeError as error:
            raise _not_utf8(encoded) or BadRecordError(f"the row {why_not_utf8(error)}") from None
        return found

    def _as_object(self, value: Any) -> dict[str, Any]:
        if isinstance(value, dict):
            return value
        if self._bare and self._texts and isinstance(value, str | None):
            return {self._texts[0]: value}
        if self._list_name and isinstance(value, list):
            return {self._list_name: value}
        raise BadRecordError(f"the row is {_kind(value)}, not a JSON object")


def _texts_of(values: list[msgspec.Raw]) -> pa.Array:
    """Raises one of `_REFUSALS` unless each value is a valid string or null."""
    starts = np.empty(len(values) + 1, np.int32)
    data = pa.allocate_buffer(sum(map(len, values)))
    with contextlib.suppress(ValueError):
        _columns.unescape_strings(values, starts, np.frombuffer(data, np.uint8))
        if not len(_engine.invalid_utf8_rows(data, starts)):
            buffers = [None, pa.py_buffer(starts), data[: starts[-1]]]
            return pa.Array.from_buffers(pa.string(), len(values), buffers)
    return array_of([*map(_decode_text, values)], pa.string())


@functools.lru_cache(maxsize=1)
def _decoder(keys: tuple[tuple[str, tuple[Any, Any]], ...]) -> Any:
    """For rows with these keys, each with its type and default. None if a key needs an escape."""
    names = {f"key{index}": name for index, (name, _) in enumerate(keys)}
    if re.search(r'["\\\0-\x1f]', "".join(names.values())):
        return None
    fields: Any = [(field, *declared) for field, (_, declared) in zip(names, keys, strict=True)]
    row = msgspec.defstruct("Row", fields, rename=names, gc=False, kw_only=True)
    return msgspec.json.Decoder(row).decode


_spellings = functools.lru_cache(maxsize=256)(matches)


def look_up(found: Any, name: str, default: Any) -> Any:
    """The value of a key, or of a field inside one, by the rules of `inputs.columns`."""
    if not isinstance(found, dict):
        return default
    if (value := _own_value(found, name)) is not UNSET:
        return value
    for outer, inner in divisions(name) if "." in name else ():
        if (value := look_up(_own_value(found, outer), inner, UNSET)) is not UNSET:
            return value
    return default


def _own_value(found: dict[str, Any], name: str) -> Any:
    if name in found:
        return found[name]
    keys = _spellings(name, tuple(found))
    if len(keys) > 1:
        raise BadRecordError(f"both {keys[0]!r} and {keys[1]!r} could be the column {name!r}")
    return found[keys[0]] if keys else UNSET


def lacks(found: dict[str, Any], name: str) -> bool:
    try:
        return look_up(found, name, UNSET) is UNSET
    except BadRecordError:  # It has the key in two spellings.
        return False


def leaf_names(found: dict[str, Any], depth: int = 3) -> Iterator[str]:
    """The keys, with the fields of an object in its place."""
    for key, value in found.items():
        if isinstance(value, dict) and value and depth:
            yield from (f"{key}.{inner}" for inner in leaf_names(value, depth - 1))
        else:
            yield key


def _as_text(value: Any, name: str) -> str | None:
    if type(value) is float and math.isnan(value):  # How pandas spells a missing text.
        return None
    if type(value) is not str and value is not None:
        raise _WrongKindError(f"{name!r} is {_kind(value)}, not a string")
    return value


def _parse_leniently(encoded: bytes) -> Any:
    """Accepts NaN and lone surrogates, which Python writes though JSON forbids them, and bytes
    that are not UTF-8. Those matter only in a column that is read."""
    try:
        return json.loads(encoded.decode("utf-8", "surrogateescape"))
    except json.JSONDecodeError as error:
        why = f"not valid JSON ({json_document.problem(error)}, column {error.pos + 1:,})"
        if error.doc.lstrip().startswith(("//", "/*", "#")):
            why = "a comment, and JSON has none"
        raise _not_utf8(encoded) or BadRecordError(f"the row is {why}") from None
    except (ValueError, RecursionError):
        raise BadRecordError("the row is nested too deeply, or has too long a number") from None


def _not_utf8(encoded: bytes) -> BadRecordError | None:
    try:
        encoded.decode()
    except UnicodeError as error:
        return BadRecordError(f"the row {why_not_utf8(error)}")
    return None


def _kind(value: Any) -> str:
    return _KINDS.get(type(value), "a number")
