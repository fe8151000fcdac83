"""Gives each kept column one type for the whole job, whatever types the files give it.

Types widen without loss: null to anything, a number to a wider one, a struct to one with more
fields. Where nothing else holds all the values, the column is text, with other values as JSON.
"""

import json
import operator
from collections.abc import Iterable, Sequence
from itertools import chain
from types import NoneType
from typing import Any

import msgspec
import pyarrow as pa

from tokshard.base.arrays import array_of
from tokshard.base.wording import describe
from tokshard.errors import DataError, UsageError
from tokshard.inputs.features import Features, agreed, with_features
from tokshard.inputs.model import Survey

_MOST_FIELDS = 256
_MOST_DEPTH = 32
"""Readers of Parquet and Arrow refuse a schema that is nested much deeper."""


def kept_schema(surveys: Iterable[Survey]) -> pa.Schema:
    """The one type of each kept column, in the order of `--keep`.

    A new input can widen a type, and parts written with the narrower one must then be redone.
    """
    surveys = list(surveys)
    filled = [survey for survey in surveys if survey.shards]
    for name, message in filled[0].absent.items() if filled else ():
        if all(name in survey.absent for survey in filled):
            raise UsageError(message)
    types: dict[str, pa.DataType] = {}
    packed = dict.fromkeys(survey.kept for survey in filled or surveys if survey.kept)
    schemas = [pa.ipc.read_schema(pa.py_buffer(each)) for each in packed]
    for field in chain.from_iterable(schemas):
        types[field.name] = widen(types.get(field.name, pa.null()), field.type)
    schema = pa.schema({name: _storable(kind) for name, kind in types.items()})
    return with_features(schema, agreed(schemas))


def pack(types: dict[str, pa.DataType], features: Features) -> bytes:
    """The form in which a `Survey` holds a file's types."""
    if not types:
        return b""
    schema = pa.schema({name: _usable(kind) for name, kind in types.items()})
    return bytes(with_features(schema, features).serialize())


def own_type(values: Sequence[Any]) -> pa.DataType:
    """For JSON values that are not kept, and so need no type that all batches share."""
    return _usable(infer(values))


def _usable(kind: pa.DataType) -> pa.DataType:
    return plain_type(kind) if _is_shallow(kind, _MOST_DEPTH) else pa.string()


def _is_shallow(kind: pa.DataType, levels: int) -> bool:
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return levels >= 0 and all(_is_shallow(each, levels - 1) for each in inner)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Drops what is only a way to store the values."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    if kind in (pa.large_string(), pa.string_view()):
        return pa.string()
    if kind in (pa.large_binary(), pa.binary_view()):
        return pa.binary()
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(plain_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct({field.name: plain_type(field.type) for field in kind})
    return kind


def _storable(kind: pa.DataType) -> pa.DataType:
    """Readers disagree about a column of the null type, and Parquet has no empty struct."""
    if kind in (pa.null(), pa.struct([])):
        return pa.string()
    if pa.types.is_list(kind):
        return pa.list_(_storable(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct({field.name: _storable(field.type) for field in kind})
    return kind


def widen(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """A type that holds the values of both."""
    if pa.types.is_list(one) and pa.types.is_list(other):
        return pa.list_(widen(one.value_type, other.value_type))
    if pa.types.is_struct(one) and pa.types.is_struct(other):
        fields: dict[str, pa.DataType] = {}
        for field in chain(one, other):
            fields[field.name] = widen(fields.get(field.name, pa.null()), field.type)
        return one if one == other else _struct(fields)
    if pa.uint64() in (one, other) and any(map(pa.types.is_signed_integer, (one, other))):
        return pa.string()
    try:
        schemas = [pa.schema({"value": kind}) for kind in (one, other)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.string()


def _struct(fields: dict[str, pa.DataType]) -> pa.DataType:
    """Objects whose keys are data, such as word counts, would make a column of every key."""
    return pa.struct(fields) if len(fields) <= _MOST_FIELDS else pa.string()


def infer(values: Sequence[Any], depth: int = 0) -> pa.DataType:
    """The type of some JSON values. Text stays text, even if it looks like a date."""
    kinds = set(map(type, values)) - {NoneType}
    present = [value for value in values if value is not None]
    if not kinds or depth > _MOST_DEPTH:  # `pack` makes text of what is deeper.
        return pa.null()
    if kinds == {bool}:
        return pa.bool_()
    if kinds <= {int, float}:
        # A double holds whole numbers exactly only up to 2**53.
        limit = 2**63 if kinds == {int} else 2**53
        whole = present if kinds == {int} else [value for value in present if type(value) is int]
        if not whole or (-limit <= min(whole) and max(whole) < limit):
            return pa.int64() if kinds == {int} else pa.float64()
    if kinds == {list}:
        return pa.list_(infer(list(chain.from_iterable(present)), depth + 1))
    if kinds == {dict}:
        fields: dict[str, list[Any]] = {}
        for name, value in chain.from_iterable(map(dict.items, present)):
            fields.setdefault(name, []).append(value)
        return _struct({name: infer(column, depth + 1) for name, column in fields.items()})
    return pa.string()


def from_values(values: Sequence[Any], field: pa.Field, file: str) -> pa.Array:
    """Builds a kept column from Python values."""
    try:
        return array_of(_fitted(values, field.type), field.type)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError) as error:
        raise DataError(
            f"{file}: the column {field.name!r} must be {field.type} to hold every input's values, "
            f"but one does not fit ({describe(error)}). "
            "Give the column one type in all inputs, or leave it out of --keep."
        ) from None


def _fitted(values: Sequence[Any], kind: pa.DataType) -> Sequence[Any]:
    if kind == pa.string():
        if set(map(type, values)) <= {str, NoneType}:
            return values
        return [value if value is None else _as_text(value) for value in values]
    if pa.types.is_list(kind):
        return [value and _fitted(value, kind.value_type) for value in values]
    if pa.types.is_struct(kind):
        names = [field.name for field in kind]
        given = [[(value or {}).get(name) for value in values] for name in names]
        fields = [_fitted(column, field.type) for column, field in zip(given, kind, strict=True)]
        if all(map(operator.is_, given, fields)):
            return values
        rows = zip(values, zip(*fields, strict=True), strict=True)
        return [None if v is None else dict(zip(names, row, strict=True)) for v, row in rows]
    return values


def _as_text(value: Any) -> str:
    if not isinstance(value, str):
        value = msgspec.to_builtins(value, enc_hook=str)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def conform(array: pa.Array, field: pa.Field, file: str) -> pa.Array:
    """Converts a file's column to the job's type for it."""
    if array.type == field.type:
        return array
    try:
        return array.cast(field.type)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
        return from_values(array.to_pylist(), field, file)
