"""JSON: a row a line, or one array of rows."""

import contextlib
import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tokshard.base.arrays import array_of, unchecked_text
from tokshard.base.rows import OnBadRow
from tokshard.errors import UsageError
from tokshard.inputs.columns import matches
from tokshard.inputs.formats import json_document, records
from tokshard.inputs.formats.base import Division, OpenInput, RawRows
from tokshard.inputs.formats.json_rows import (
    WRONG_KIND_REMEDY,
    BadRecordError,
    RowParser,
    leaf_names,
    look_up,
)
from tokshard.inputs.formats.records import Records
from tokshard.inputs.formats.streams import Line, TextStream
from tokshard.inputs.formats.tape import Tape
from tokshard.inputs.kept import from_values, infer, own_type, widen
from tokshard.inputs.model import Extent
from tokshard.inputs.wanted import JSON_TEXT, Wanted

_ROWS_SEARCHED = 1_000_000
"""How far a column is looked for, before its name is taken to be wrong."""
_MOST_NAMES_NOTED = 1000


def survey(opened: OpenInput) -> Division:
    options, text = opened.options, TextStream(opened)
    parser = RowParser(opened, text)
    _refuse_whole_table(opened, text, parser)
    absent = _absent(opened, text, parser)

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
    def begin() -> tuple[RowParser, Tape[Records]]:
        text = TextStream(opened)
        return RowParser(opened, text), records.tape_of(_all_records(opened, text, extent))

    parser, tape = opened.reader(begin)
    for batch in tape.between(*extent.rows_wanted):
        good, values = parser.columns(batch, on_bad_row)
        arrays = {
            w.key: _array(values[w.name], w, kept, opened.name) for w in opened.columns.wanted
        }
        if good:
            yield RawRows(arrays, np.fromiter(good, np.int64, len(good)) + batch.first_row)


def _array(values: list[Any], wanted: Wanted, kept: pa.Schema, file: str) -> pa.Array:
    if wanted.form == "text":
        return array_of(values, pa.string())
    if wanted.form == "kept":
        return from_values(values, kept.field(wanted.name), file)
    if wanted.form != "json":
        kind = own_type(values) if wanted.form == "any" else pa.string()
        return from_values(values, pa.field(wanted.name, kind), file)
    if values.count(None) == len(values):
        return pa.nulls(len(values))
    spelled = unchecked_text(list(map(msgspec.json.encode, values)))
    return pa.Array.from_buffers(JSON_TEXT, len(values), [None], children=[spelled])


def _all_records(opened: OpenInput, text: TextStream, extent: Extent) -> Iterator[Records]:
    if json_document.is_document(text.head):
        return json_document.all_records(text.blocks(), opened.name)
    return records.line_records(text, extent)


def _rows(opened: OpenInput, text: TextStream) -> Iterator[Line]:
    return chain.from_iterable(batch.rows for batch in _all_records(opened, text, text.whole()))


def _refuse_whole_table(opened: OpenInput, text: TextStream, parser: RowParser) -> None:
    """Names a file that is one object with the rows inside it, rather than call it a bad row."""
    rows = list(islice(_rows(opened, text), 2))
    if len(rows) != 1:
        return
    try:
        found = parser.whole(rows[0])
    except BadRecordError:
        return
    wanted = opened.columns.main_name
    inside = {key: found[key] for key in matches(wanted, found)} or found
    if inside is not found and opened.columns.wanted[0].form != "text":
        return
    for key, value in inside.items():
        first = value[0] if isinstance(value, list) and value else None
        if isinstance(first, dict):
            if not matches(wanted, first):
                continue
            remedy = f"Take them out first: jq -c '.[{json.dumps(key)}][]'"
        elif isinstance(value, dict | list) and (
            inside is not found or matches(wanted, map(str, value))
        ):
            remedy = 'Save a row a line. In pandas: to_json(orient="records", lines=True)'
            if isinstance(value, list) and inside is not found:
                raise UsageError(
                    f"{opened.name} has one row, and its {key!r} is a list, not a string.",
                    f"{WRONG_KIND_REMEDY} If each item is a row: {remedy}",
                )
        else:
            continue
        raise UsageError(f"{opened.name} is one JSON object, with its rows inside. {remedy}")


def _absent(opened: OpenInput, text: TextStream, parser: RowParser) -> dict[str, str]:
    """The columns that no row has, each with its error. Raises that of one that is required."""
    columns = opened.columns
    missing = [
        w for w in columns.wanted if w.needed_in != "no file" and w.name not in columns.partition
    ]
    names: dict[str, None] = {}
    any_object = False
    for encoded in islice(_rows(opened, text), None if opened.options.keep else _ROWS_SEARCHED):
        with contextlib.suppress(BadRecordError):
            found, any_object = parser.whole(encoded), True
            if not (missing := [each for each in missing if _lacks(found, each.name)]):
                break
            if len(names) < _MOST_NAMES_NOTED:
                names |= dict.fromkeys(leaf_names(found))
    if not any_object:
        return {}  # Reading will say what is wrong with each row.
    for wanted in missing:
        if wanted.needed_in == "every file":
            raise UsageError(columns.no_such_column(wanted, [*names]))
    return {wanted.name: columns.no_such_column(wanted, [*names]) for wanted in missing}


def _lacks(found: dict[str, Any], name: str) -> bool:
    try:
        return look_up(found, name, msgspec.UNSET) is msgspec.UNSET
    except BadRecordError:  # It has the key in two spellings.
        return False
