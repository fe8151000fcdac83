"""Moves between NumPy and Arrow through buffers: no copy, and pyarrow does not import pandas."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard import _columns
from tokshard.buffers import joined, offsets_of

Integers = NDArray[np.int64]

FILL = -1
"""In place of a start, makes `splice` repeat a value instead of copying from the source."""

_INTEGERS = {1: pa.int8(), 4: pa.int32(), 8: pa.int64()}
_STRINGS = (pa.StringArray, pa.BinaryArray, pa.LargeStringArray, pa.LargeBinaryArray)
_GUESSED_BYTES = 64


def splice(source: NDArray[Any], starts: Integers, lengths: Integers, fills: Any) -> NDArray[Any]:
    """Joins runs: `source[start:start + length]`, or `length` times the fill if start is FILL.

    The runs may come as a table, which is read row by row. `fills` is broadcast over it.
    """
    out = np.empty(int(lengths.sum()), source.dtype)
    each_fill = np.empty(lengths.shape, source.dtype)
    each_fill[...] = fills
    _columns.splice(source, starts.ravel(), lengths.ravel(), each_fill.ravel(), out)
    return out


def repeat(values: Any, lengths: Integers, dtype: type[np.generic]) -> NDArray[Any]:
    """`np.repeat`, at the speed of memset."""
    return splice(np.empty(0, dtype), np.full(lengths.shape, FILL), lengths, values)


def starts_of(lengths: NDArray[np.integer[Any]]) -> Integers:
    """Where each of these lengths starts when they lie back to back, and where the last ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def cuts(weights: Integers, limit: int) -> Iterator[slice]:
    """Splits items into stretches that weigh less than `limit` without their last item."""
    borders = np.flatnonzero(np.diff(starts_of(weights)[:-1] // limit)) + 1
    for start, stop in pairwise([0, *borders.tolist(), len(weights)]):
        if stop > start:
            yield slice(start, stop)


def to_arrow(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    validity = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(_INTEGERS[values.itemsize], len(values), buffers)


def to_lists(starts: NDArray[Any], values: pa.Array, kind: pa.DataType | None = None) -> pa.Array:
    """Giving the lists' type saves making it."""
    buffers = [None, pa.py_buffer(starts.astype(np.int32, copy=False))]
    kind = pa.list_(values.type) if kind is None else kind
    return pa.Array.from_buffers(kind, len(starts) - 1, buffers, children=[values])


def to_strings(texts: list[str | None]) -> pa.Array:
    starts, data = joined(texts)
    return pa.Array.from_buffers(pa.large_string(), len(texts), [None, pa.py_buffer(starts), data])


def repeated_string(text: str, count: int) -> pa.Array:
    data = text.encode(errors="backslashreplace")
    starts = np.arange(count + 1, dtype=np.int32) * len(data)
    buffers = [None, pa.py_buffer(starts), pa.py_buffer(data * count)]
    return pa.Array.from_buffers(pa.string(), count, buffers)


def lengths_of(array: pa.Array) -> NDArray[Any]:
    offsets = offsets_of(array)
    lengths: NDArray[Any] = offsets[1:] - offsets[:-1]
    return lengths


def flat_values(array: pa.Array) -> NDArray[Any]:
    """The integers of a column of lists, or of lists of pairs, that has no nulls."""
    offsets = offsets_of(array)
    start, stop, values = int(offsets[0]), int(offsets[-1]), array.values
    if pa.types.is_fixed_size_list(values.type):
        size = values.type.list_size
        start, stop = (values.offset + start) * size, (values.offset + stop) * size
        values = values.values
    dtype = np.dtype(f"i{values.type.byte_width}")
    if start == stop:
        return np.empty(0, dtype)
    return np.frombuffer(values.buffers()[1], dtype, values.offset + stop)[values.offset + start :]


def valid_rows(array: pa.Array) -> NDArray[np.bool_]:
    if array.null_count in (0, len(array)):
        return np.full(len(array), not array.null_count)
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(np.bool_)


def row_bytes(array: pa.Array) -> Integers:
    """The bytes of each row's content. It does not depend on the rows around it."""
    if isinstance(array, _STRINGS):
        sizes = lengths_of(array).astype(np.int64)
    elif isinstance(array, pa.ListArray | pa.LargeListArray):  # maps too
        if width := _fixed_width(array.values.type):
            sizes = lengths_of(array).astype(np.int64) * width
        else:
            offsets = offsets_of(array)
            values = array.values[offsets[0] : offsets[-1]]
            sizes = np.diff(starts_of(row_bytes(values))[offsets - offsets[0]])
    elif isinstance(array, pa.StructArray):
        sizes = sum(map(row_bytes, array.flatten()), np.zeros(len(array), np.int64))
    elif isinstance(array, pa.ExtensionArray):
        sizes = row_bytes(array.storage)
    else:
        sizes = np.full(len(array), _fixed_width(array.type) or _GUESSED_BYTES)
    return sizes * valid_rows(array) if array.null_count else sizes


def _fixed_width(kind: pa.DataType) -> int:
    """The bytes that each value takes, or 0 if that varies."""
    if pa.types.is_fixed_size_list(kind):
        return int(kind.list_size) * _fixed_width(kind.value_type)
    return int(kind.bit_width + 7) // 8 if pa.types.is_primitive(kind) else 0
