"""Makes of a column what JSON would give, without the nulls that a struct has added.

It works a field at a time, since that is quicker than mending each row of `to_pylist`.
"""

import contextlib
from itertools import compress, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokshard.base.arrays import starts_of, to_numpy, valid_rows
from tokshard.examples.chat.messages import is_usual_message
from tokshard.examples.chat.values import parse_json
from tokshard.inputs.lists import parse_spelled
from tokshard.inputs.wanted import JSON_TEXT


def values_of(column: pa.Array) -> list[Any]:
    """Raises BadConversationError and RecursionError."""
    if column.type in (pa.string(), pa.large_string()):
        return list(map(_messages_or_text, column.to_pylist()))
    return [None] * len(column) if column.null_count == len(column) else _values(column)


def _messages_or_text(text: str | None) -> Any:
    """A column of text, as in a CSV file, may spell messages."""
    if text and text.startswith(("[{", "{", "[\n", "[ ")):
        with contextlib.suppress(ValueError):
            value = parse_spelled(text)
            if value and all(map(is_usual_message, value if isinstance(value, list) else [value])):
                return value
    return text


def _values(array: pa.Array) -> list[Any]:
    kind = array.type
    if kind == JSON_TEXT or isinstance(kind, pa.JsonType):
        texts = array.flatten()[0] if kind == JSON_TEXT else array.storage
        return [text and parse_json(text, "a value") for text in texts.to_pylist()]
    if pa.types.is_struct(kind):
        return _with_nulls(_objects(array), array)
    if pa.types.is_map(kind):
        entries = pa.list_(pa.struct([kind.key_field, kind.item_field]))
        key, item = kind.key_field.name, kind.item_field.name
        return [
            None if listed is None else {each[key]: each.get(item) for each in listed}
            for listed in _values(array.view(entries))
        ]
    if kind.num_fields:
        return _with_nulls(_lists(array), array)
    values: list[Any] = array.to_pylist()
    if pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        return [None if each is None else str(each) for each in values]
    return values


def _objects(structs: pa.StructArray) -> list[dict[str, Any]]:
    objects: list[dict[str, Any]] = [{} for _ in range(len(structs))]
    for name, field in zip(structs.type.names, structs.flatten(), strict=True):
        pairs = zip(objects, _values(field), strict=True)
        for holder, value in compress(pairs, valid_rows(field).tolist()):
            holder[name] = value
    return objects


def _lists(lists: pa.Array) -> list[list[Any]]:
    items = _values(lists.flatten())
    lengths = to_numpy(pc.list_value_length(lists)) * valid_rows(lists)
    return [items[start:stop] for start, stop in pairwise(starts_of(lengths).tolist())]


def _with_nulls(values: list[Any], array: pa.Array) -> list[Any]:
    for index in np.flatnonzero(~valid_rows(array)).tolist():
        values[index] = None
    return values
