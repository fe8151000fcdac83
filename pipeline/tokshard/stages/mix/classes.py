"""Gives a class one number in the set, whichever number it has in each source."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from tokshard.base.arrays import Integers, to_arrow, to_numpy, valid_rows
from tokshard.base.classes import Classes
from tokshard.errors import UsageError
from tokshard.inputs.features import Features, features_of
from tokshard.stages.mix.sources import Source


def shared_features(sources: list[Source], columns: list[str]) -> Features:
    """Classes are matched by their names, and numbered in the order in which sources name them."""
    by_source = {each.name: features_of(each.schema) for each in sources if each.schema}
    shared = {}
    for column in columns:
        first, *others = [features.get(column) for features in by_source.values()] or [None]
        if any(other != first for other in others):
            first = _with_names(first, list(dict.fromkeys(_all_names(column, by_source))))
        if first:
            shared[column] = first
    return shared


def shared_classes(sources: list[Source]) -> Classes | None:
    """Of the labels. Only those that are an index can be given other numbers."""
    first, *others = sources
    own = first.contents.classes
    for other in others:
        theirs = other.contents.classes
        if own != theirs and not (own and own.feature() and theirs and theirs.feature()):
            raise UsageError(
                f"the labels of {first.name} and {other.name} differ in their type or their names, "
                "so one number would mean different classes. Give both the same --label-names, or "
                "mix them apart."
            )
    names = (name for s in sources if s.contents.classes for name in s.contents.classes.names)
    return own and replace(own, names=list(dict.fromkeys(names)))


def renumbering(
    source: Source, carried: pa.Schema, column: str, in_the_set: str
) -> Integers | None:
    """For each of the source's classes, its number in the set. None if all keep theirs."""
    own = _names(features_of(source.schema).get(column)) if source.schema else None
    shared = _names(features_of(carried).get(in_the_set))
    if own is None or shared is None or own == shared[: len(own)]:
        return None
    numbers = {name: number for number, name in enumerate(shared)}
    return np.array([numbers[name] for name in own], np.int64)


def renumbered(values: Integers, numbers: Integers) -> Integers:
    """A negative value stands for no class, and stays."""
    return np.where(values < 0, values, numbers.take(values, mode="clip")).astype(values.dtype)


def renumbered_column(column: pa.Array, numbers: Integers) -> pa.Array:
    """Of a class for each row, or of lists of classes."""
    if pa.types.is_list(column.type):
        values = renumbered_column(column.values, numbers)
        return pa.Array.from_buffers(
            column.type, len(column), column.buffers()[:2], offset=column.offset, children=[values]
        )
    valid = valid_rows(column) if column.null_count else None
    return to_arrow(renumbered(to_numpy(column), numbers), valid)


def _all_names(column: str, by_source: dict[str, Features]) -> Iterator[str]:
    for source, features in by_source.items():
        if (names := _names(features.get(column))) is None:
            raise UsageError(
                f"the sources differ in the class names of the column {column!r}, and those of "
                f"{source} are missing or cannot be matched, so one number would mean different "
                "classes. Give all sources the same names, or mix them apart."
            )
        yield from names


def _names(feature: Any) -> list[str] | None:
    """Of a ClassLabel, or of a list of them."""
    if isinstance(feature, list):
        return _names(feature[0])
    if not isinstance(feature, dict) or "_type" not in feature:
        return None
    return feature["names"] if feature["_type"] == "ClassLabel" else _names(feature.get("feature"))


def _with_names(feature: Any, names: list[str]) -> Any:
    if isinstance(feature, list):
        return [_with_names(feature[0], names)]
    if feature["_type"] == "ClassLabel":
        return {"names": names, "_type": "ClassLabel"}
    return feature | {"feature": _with_names(feature["feature"], names)}
