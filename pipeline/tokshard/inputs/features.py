"""Keeps the names of a kept column's classes, which `datasets` has in a schema's metadata."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from tokshard.errors import UsageError

_KEY = b"huggingface"

Features = dict[str, Any]
"""By column: how `datasets` describes it, in JSON."""


def features_of(schema: pa.Schema) -> Features:
    with contextlib.suppress(LookupError, TypeError, ValueError):
        return dict(json.loads((schema.metadata or {})[_KEY])["info"]["features"])
    return {}


def with_features(schema: pa.Schema, features: Features) -> pa.Schema:
    if not features:
        return schema
    return schema.with_metadata({_KEY: json.dumps({"info": {"features": features}})})


def class_labels(schema: pa.Schema, paths: Mapping[str, tuple[str, ...]]) -> Features:
    """Of the columns or fields at these `paths`, those that hold a ClassLabel at any depth."""
    found, features = {}, features_of(schema) if paths else {}
    for name, path in paths.items():
        feature: Any = features
        for step in path:
            feature = feature.get(step) if isinstance(feature, dict) else None
        if '"_type": "ClassLabel"' in json.dumps(feature):
            found[name] = feature
    return found


def class_names(feature: Any) -> tuple[str, ...]:
    """The names of a ClassLabel, even inside a list, which `datasets` spells in several ways."""
    if isinstance(feature, list):
        return class_names(feature[0])
    if "feature" in feature:
        return class_names(feature["feature"])
    return tuple(map(str, feature.get("names") or ()))


def agreed(schemas: Iterable[pa.Schema]) -> Features:
    """The schemas' features. Raises UsageError if two differ on a column."""
    features: Features = {}
    for schema in schemas:
        for name, feature in features_of(schema).items():
            if features.setdefault(name, feature) != feature:
                raise UsageError(
                    f"the inputs have different class names for the column {name!r}, so one number "
                    "would mean different classes. Leave it out of --keep, or give each input its "
                    "own output."
                )
    return features
