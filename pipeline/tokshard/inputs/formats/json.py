"""JSON: a row a line, or one array of rows."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tokshard.base.arrays import array_of, unchecked_text
from tokshard.base.rows import OnBadRow
from tokshard.errors import UsageError
from tokshard.inputs import formats
from tokshard.inputs.formats import json_document, json_wrappers, records
from tokshard.inputs.formats.base import FAULTS, Division, OpenInput, RawRows
from tokshard.inputs.formats.json_rows import BadRecordError, RowParser, lacks, leaf_names
from tokshard.inputs.formats.json_values import spelled
from tokshard.inputs.formats.records import Records
from tokshard.inputs.formats.streams import Line, LongLine, TextStream
from tokshard.inputs.formats.tape import Tape
from tokshard.inputs.kept import from_values, infer, own_type, widen
from tokshard.inputs.model import Extent
from tokshard.inputs.wanted import JSON_TEXT, Wanted

_ROWS_SEARCHED = 1_000_000
"""How far a column is looked for, before its name is taken to be wrong."""
_MOST_NAMES_NOTED = 1000
_FIRST_MESSAGE = re.compile(rb'\s*\[\s*\{\s*"(role|content|from|value|human)"')


RowsOf = Callable[[Extent], Iterator[Records]]
"""Gives the rows of an extent of one file, each spelled as JSON."""
OpenRows = Callable[[OpenInput, TextStream], RowsOf]


def survey(opened: OpenInput) -> Division:
    text = TextStream(opened)
    rows_of = _open_rows(opened, text)
    if other := _other_format(opened, text, rows_of):
        return replace(formats.load(other).survey(opened), format=other)
    is_document = json_document.is_document(text.head) and not _has_a_list_a_line(opened, text)
    return _survey(opened, text, rows_of, has_a_row_a_line=not is_document)


def read(opened: OpenInput, extent: Extent, on_bad_row: OnBadRow) -> Iterator[RawRows]:
    return _read(_open_rows, opened, extent, on_bad_row)


def survey_and_read(open_rows: OpenRows) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The two functions of any format that can spell its rows as JSON."""

    def survey(opened: OpenInput) -> Division:
        text = TextStream(opened)
        return _survey(opened, text, open_rows(opened, text), has_a_row_a_line=False)

    return survey, partial(_read, open_rows)


def _survey(
    opened: OpenInput, text: TextStream, rows_of: RowsOf, *, has_a_row_a_line: bool
) -> Division:
    options, parser = opened.options, RowParser(opened, text)
    absent = _absent(opened, _rows(text, rows_of), parser)

    types = dict.fromkeys(options.keep, pa.null())
    # The last row can change a column's type, so all are looked at.
    for batch in rows_of(text.whole()) if options.keep else ():
        values = parser.columns(batch, lambda bad: None).values
        types = {name: widen(kind, infer(values[name])) for name, kind in types.items()}

    if has_a_row_a_line:
        extents = records.divide_lines(opened, text)
    else:
        extents = text.in_portions() if next(rows_of(text.whole()), None) else []
    return Division(extents, types, absent)


def _read(
    open_rows: OpenRows, opened: OpenInput, extent: Extent, on_bad_row: OnBadRow
) -> Iterator[RawRows]:
    def begin() -> tuple[RowParser, Tape[Records]]:
        text = TextStream(opened)
        return RowParser(opened, text), records.tape_of(open_rows(opened, text)(extent))

    parser, tape = opened.reader(begin)
    for batch in tape.between(*extent.rows_wanted):
        places, values, faults, lines = parser.columns(batch, on_bad_row)
        arrays = {w.key: _array(values[w.name], w, opened) for w in opened.columns.wanted}
        if faults:
            arrays[FAULTS] = array_of(faults, pa.string())
        if places:
            rows = np.fromiter(places, np.int64, len(places)) + batch.first_row
            yield RawRows(arrays, rows, np.array(lines, np.int64) if any(lines) else None)


def _array(values: list[Any] | pa.Array, wanted: Wanted, opened: OpenInput) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    if wanted.form == "text":
        return array_of(values, pa.string())
    if wanted.form == "kept":
        assert opened.kept
        return from_values(values, opened.kept.field(wanted.name), opened.name)
    if wanted.form == "filtered":
        return spelled(values)
    if wanted.form != "json":
        kind = own_type(values) if wanted.form == "any" else pa.string()
        return from_values(values, pa.field(wanted.name, kind), opened.name)
    if values.count(None) == len(values):
        return pa.nulls(len(values))
    encoded = unchecked_text(list(map(msgspec.json.encode, values)))
    return pa.Array.from_buffers(JSON_TEXT, len(values), [None], children=[encoded])


def _open_rows(opened: OpenInput, text: TextStream) -> RowsOf:
    if not json_document.is_document(text.head) or _has_a_list_a_line(opened, text):
        return partial(records.line_records, text)
    are_rows = _lists_are_rows(opened, text)
    return lambda _: json_document.Scanner(text.blocks(), opened.name).records(are_rows)


def _lists_are_rows(opened: OpenInput, text: TextStream) -> bool:
    """Whether the file's first list is one row's messages or words, and not a list of rows."""
    if not (name := opened.columns.list_name):
        return False
    if opened.columns.wanted[0].form != "json":
        return re.match(rb'\s*\[\s*"', text.head) is not None
    has_column = re.search(rb'(?i)"%b"\s*:' % re.escape(name.partition(".")[0].encode()), text.head)
    return not has_column and _FIRST_MESSAGE.match(text.head) is not None


def _has_a_list_a_line(opened: OpenInput, text: TextStream) -> bool:
    if not _lists_are_rows(opened, text):
        return False
    first, ending, _ = text.head.lstrip().partition(b"\n")
    return not ending or first.rstrip().endswith(b"]")


def _rows(text: TextStream, rows_of: RowsOf) -> Iterator[Line]:
    return chain.from_iterable(batch.rows for batch in rows_of(text.whole()))


def _other_format(opened: OpenInput, text: TextStream, rows_of: RowsOf) -> str | None:
    """The format of a file that is one object with the rows inside it."""
    rows = list(islice(_rows(text, rows_of), 2))
    if len(rows) != 1 or not text.head.lstrip().startswith(b"{"):
        return None
    if isinstance(only := rows[0], LongLine) or json_wrappers.is_row(only, opened):
        return None
    if json_wrappers.is_squad(only, opened):
        return "squad"
    return "wrapped" if json_wrappers.rows_inside(only, opened) else None


def _absent(opened: OpenInput, rows: Iterator[Line], parser: RowParser) -> dict[str, str]:
    """The columns that no row has, each with its error. Raises that of one that is required."""
    columns = opened.columns
    missing = [
        w for w in columns.wanted if w.needed_in != "no file" and w.name not in columns.partition
    ]
    names: dict[str, None] = {}
    any_object = False
    for encoded in islice(rows, None if opened.options.keep else _ROWS_SEARCHED):
        with contextlib.suppress(BadRecordError):
            found, any_object = parser.whole(encoded), True
            if not (missing := [each for each in missing if lacks(found, each.name)]):
                break
            if len(names) < _MOST_NAMES_NOTED:
                names |= dict.fromkeys(leaf_names(found))
    if not any_object:
        return {}  # Reading will say what is wrong with each row.
    for wanted in missing:
        if wanted.needed_in == "every file":
            raise UsageError(columns.no_such_column(wanted, [*names]))
    return {wanted.name: columns.no_such_column(wanted, [*names]) for wanted in missing}
