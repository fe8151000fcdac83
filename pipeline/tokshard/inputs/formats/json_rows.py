"""Takes a job's columns from rows of JSON. A key that a row lacks is null."""

import contextlib
import functools
import json
import math
import re
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import NODEFAULT, UNSET

from tokshard.base.rows import BadRow, OnBadRow
from tokshard.inputs.columns import divisions, matches
from tokshard.inputs.formats import json_document, records
from tokshard.inputs.formats.base import OpenInput, oversized, why_not_utf8
from tokshard.inputs.formats.records import Records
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

Values = dict[str, list[Any]]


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
        fields: dict[str, tuple[Any, ...]] = {}
        for name in self._names:
            kind = str | None if name in self._texts else Any if name in parsed else msgspec.Raw
            fields[name] = (kind, self._defaults.get(name, UNSET if "." in name else NODEFAULT))
        for name in self._names:
            if "." in name and (outer := name.partition(".")[0]) not in self._texts:
                fields[outer] = (Any, fields.get(outer, (Any, UNSET))[1])
        self._attributes = {name: attrgetter(f"key{index}") for index, name in enumerate(fields)}
        self._decode = _decoder(tuple(fields.items()))
        self._bare = re.match(rb'\s*(\[\s*)?"', text.head) is not None
        """Whether the file begins with a string. Its rows are then texts, with no object around."""

    def columns(self, batch: Records, on_bad_row: OnBadRow) -> tuple[Sequence[int], Values]:
        """The places of the good rows in the batch, and their values by name."""
        with contextlib.suppress(*_REFUSALS, BadRecordError):
            if self._decode:
                rows = list(map(self._decode, batch.rows))
                return range(len(rows)), {name: self._column(rows, name) for name in self._names}
        good = self._one_by_one(batch, on_bad_row)
        values = {name: [row[name] for row in good.values()] for name in self._names}
        return list(good), values

    def _column(self, rows: list[Any], name: str) -> list[Any]:
        values = list(map(self._attributes[name], rows))
        if "." not in name:
            return values
        outer, _, inner = name.partition(".")
        for index, holder in enumerate(map(self._attributes[outer], rows)):
            if values[index] is UNSET:
                if holder is UNSET:
                    raise BadRecordError  # It may be spelled otherwise.
                values[index] = look_up(holder, inner, None)
        return [_as_text(value, name) for value in values] if name in self._texts else values

    def _one_by_one(self, batch: Records, on_bad_row: OnBadRow) -> dict[int, dict[str, Any]]:
        good, bad = {}, []
        for index, (encoded, line) in enumerate(zip(batch.rows, batch.lines, strict=True)):
            try:
                found = self.whole(encoded, self._names)
                row = {name: look_up(found, name, self._defaults.get(name)) for name in self._names}
                good[index] = row | {name: _as_text(row[name], name) for name in self._texts}
            except BadRecordError as error:
                bad.append((batch.first_row + index, str(error), line, type(error)))
        # If no row has text, then skipping the bad ones would leave nothing.
        hopeless = not good and batch.first_row == 0
        for number, reason, line, kind in bad:
            remedy = WRONG_KIND_REMEDY if hopeless and kind is _WrongKindError else UNSET
            on_bad_row(BadRow(self._file, number, reason, line, remedy))
        return good

    def whole(self, encoded: Line, names: Sequence[str] = ()) -> dict[str, Any]:
        """Decodes all of a row, in which the columns `names` hold only valid text."""
        if isinstance(encoded, LongLine):
            raise BadRecordError(oversized())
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
        raise BadRecordError(f"the row is {_kind(value)}, not a JSON object")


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
    if name in found:
        return found[name]
    if keys := _spellings(name, tuple(found)):
        if len(keys) > 1:
            raise BadRecordError(f"both {keys[0]!r} and {keys[1]!r} could be the column {name!r}")
        return found[keys[0]]
    for outer, inner in divisions(name):
        if (value := look_up(look_up(found, outer, None), inner, UNSET)) is not UNSET:
            return value
    return default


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
