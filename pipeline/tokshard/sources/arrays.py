"""Arrow arrays from Python values. `pa.array` imports pandas, which costs a worker a second."""

from collections.abc import Sequence
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from tokshard.buffers import joined

_NUMBERS = {pa.int64(): (int, np.int64), pa.float64(): (float, np.float64)}


def array_of(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """What `pa.array` gives, by a shorter way for text and numbers."""
    present = set(map(type, values))
    buffers: list[Any]
    if kind == pa.string() and present <= {str, NoneType}:
        starts, data = joined(list(values))
        buffers = [starts.astype(np.int32), data]
    elif kind in _NUMBERS and present <= {_NUMBERS[kind][0], NoneType}:
        buffers = [np.array([0 if v is None else v for v in values], _NUMBERS[kind][1])]
    else:
        return pa.array(values, kind)
    validity = None
    if NoneType in present:
        validity = pa.py_buffer(np.packbits([v is not None for v in values], bitorder="little"))
    return pa.Array.from_buffers(kind, len(values), [validity, *map(pa.py_buffer, buffers)])


def unchecked_text(values: Sequence[bytes]) -> pa.Array:
    """An array of text that may not be UTF-8. It is validated later, row by row."""
    offsets = np.zeros(len(values) + 1, np.int32)
    np.cumsum(np.fromiter(map(len, values), np.int32, len(values)), out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)
