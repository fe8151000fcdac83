"""Spells JSON values for `--where`, as a CSV file would have them.

A key may hold values of any type, and a type for the whole batch would make a row's meaning depend
on its neighbours.
"""

import math
from collections.abc import Sequence
from types import NoneType
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tokshard.base.arrays import array_of, valid_rows

TEXTS_AND_OBJECTS = pa.struct({"text, or null for an object": pa.string()})
"""The type of a batch of spelled values that has objects among them."""


def spelled(values: Sequence[Any]) -> pa.Array:
    kinds = set(map(type, values))
    texts = array_of(values if kinds <= {str, NoneType} else [*map(_spell, values)], pa.string())
    if dict not in kinds:
        return texts
    present = valid_rows(texts) | [type(value) is dict for value in values]
    validity = pa.py_buffer(np.packbits(present, bitorder="little"))
    return pa.Array.from_buffers(TEXTS_AND_OBJECTS, len(values), [validity], children=[texts])


def _spell(value: Any) -> str | None:
    kind = type(value)
    if kind is str:
        return str(value)
    if kind is float:
        return None if math.isnan(value) else repr(value)
    if kind in (list, bool):
        return msgspec.json.encode(value).decode()
    return None if value is None or kind is dict else str(value)
