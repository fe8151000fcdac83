"""JSON: an object a line, or one array of objects. A key that a row lacks is null."""

import functools
import json
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec
import pyarrow as pa

from tokshard.errors import UsageError
from tokshard.rows import BadRow, OnBadRow
from tokshard.sources import columns
from tokshard.sources.formats import json_document, records
from tokshard.sources.formats.base import Chunk, Layout, Source, oversized, why_not_utf8
from tokshard.sources.formats.streams import Line, LongLine, TextStream
from tokshard.sources.kept import from_values, infer, widen
from tokshard.sources.model import Span

_ROWS_SEARCHED = 1_000_000
"""How far a text column is looked for, before its name is taken to be wrong."""
_KINDS = {
    dict: "an object",
    list: "a list",
    str: "a string",
    bool: "true or false",
    type(None): "null",
}


class _BadRecordError(Exception):
    """Says why one row is bad."""


def survey(source: Source) -> Layout:
    job, text = source.job, TextStream(source)
    absent = _absent(source, text)
    for name in columns.text_names(job):
        if name in absent:
            raise UsageError(absent[name])

    types = dict.fromkeys(job.keep, pa.null())
    if job.keep:
        # The last row can change a column's type, so all are looked at.
        names = columns.wanted_names(job)
        for group in records.groups(_records(source, text, text.whole(), lambda bad: None)):
            for name in job.keep:
                index = names.index(name)
                column = [values[index] for *_, values in group]
                types[name] = widen(types[name], infer(column))

    if not json_document.is_document(text.head):
        spans = records.divide_lines(source, text)
    else:
        spans = [text.whole()] if next(_encoded(source, text, text.whole()), None) else []
    return Layout(spans, types, absent)


def read(source: Source, span: Span, kept: pa.Schema, on_bad_row: OnBadRow) -> Iterator[Chunk]:
    builders: dict[str, Callable[[Sequence[Any]], pa.Array]]
    builders = dict.fromkeys(columns.text_names(source.job), _texts)
    for name in source.job.keep:
        build = functools.partial(from_values, field=kept.field(name), file=source.name)
        builders.setdefault(name, build)
    return records.chunks(_records(source, TextStream(source), span, on_bad_row), builders)


def _texts(values: Sequence[str | None]) -> pa.Array:
    return records.strings([None if value is None else value.encode() for value in values])


def _absent(source: Source, text: TextStream) -> dict[str, str]:
    """The job's columns that no row has, each with its error."""
    missing = columns.wanted_names(source.job)
    keys: dict[str, None] = {}
    any_object = False
    rows = _encoded(source, text, text.whole())
    for _, _, encoded in rows if source.job.keep else islice(rows, _ROWS_SEARCHED):
        try:
            found = _parse(encoded, ())
        except _BadRecordError:
            continue
        any_object = True
        if found.keys() - keys.keys():
            keys |= dict.fromkeys(found)
            missing = [name for name in missing if not columns.matches(name, found)]
            if not missing:
                break
    if not any_object:
        return {}  # Reading will say what is wrong with each row.
    return {
        name: columns.no_such_column(name, source.job, [*keys], source.name) for name in missing
    }


def _encoded(source: Source, text: TextStream, span: Span) -> Iterator[tuple[int, int, Line]]:
    """Each row's index, line number and JSON."""
    if json_document.is_document(text.head):
        return json_document.elements(text.blocks(), source.name)
    return records.numbered_lines(text, span)


def _records(
    source: Source, text: TextStream, span: Span, on_bad_row: OnBadRow
) -> Iterator[records.Record]:
    names, texts = columns.wanted_names(source.job), columns.text_names(source.job)
    for row, line, encoded in _encoded(source, text, span):
        try:
            found = _parse(encoded, names)
            values = [found[name] if name in found else _loosely(found, name) for name in names]
            for name, value in zip(texts, values, strict=False):
                if type(value) is not str and value is not None:
                    raise _BadRecordError(f"{name!r} is {_kind(value)}, not a string")
        except _BadRecordError as error:
            on_bad_row(BadRow(source.name, row, str(error), line))
        else:
            yield row, line, len(encoded), values


def _parse(encoded: Line, names: Sequence[str]) -> dict[str, Any]:
    """Decodes one row, in which the columns `names` hold only valid text."""
    if isinstance(encoded, LongLine):
        raise _BadRecordError(oversized())
    try:
        found = msgspec.json.decode(encoded)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        found = _parse_leniently(encoded, names)
    if not isinstance(found, dict):
        raise _BadRecordError(f"the row is {_kind(found)}, not a JSON object")
    return found


def _parse_leniently(encoded: bytes, names: Sequence[str]) -> Any:
    """Accepts what Python writes though JSON forbids it: NaN, and lone surrogates."""
    try:
        found = json.loads(encoded.removeprefix(records.BOM).decode())
        for name in names if isinstance(found, dict) else ():
            for key in columns.matches(name, found):
                json.dumps(found[key], ensure_ascii=False).encode()
    except UnicodeError as error:
        raise _BadRecordError(f"the row {why_not_utf8(error)}") from None
    except json.JSONDecodeError as error:
        if error.doc.lstrip().startswith(("//", "/*", "#")):
            raise _BadRecordError("the row is a comment, and JSON has none") from None
        problem = json_document.problem(error)
        raise _BadRecordError(
            f"the row is not valid JSON ({problem}, column {error.pos + 1:,})"
        ) from None
    except (ValueError, RecursionError):
        raise _BadRecordError("the row is nested too deeply, or has too long a number") from None
    return found


def _loosely(found: dict[str, Any], name: str) -> Any:
    keys = columns.matches(name, found)
    if len(keys) > 1:
        raise _BadRecordError(f"both {keys[0]!r} and {keys[1]!r} could be the column {name!r}")
    return found[keys[0]] if keys else None


def _kind(value: Any) -> str:
    return _KINDS.get(type(value), "a number")
