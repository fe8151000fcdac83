"""Moves values between Python, NumPy and Arrow through their buffers.

That saves copies, and `pa.array` would import pandas, which costs a worker a second.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, pairwise
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard import _columns

Integers = NDArray[np.int64]
IdType = np.dtype[Any]

FILL = -1
"""In place of a start, makes `splice` repeat a value instead of copying."""

_INTEGERS = {1: pa.int8(), 2: pa.int16(), 4: pa.int32(), 8: pa.int64()}
_SIGNED = {size: np.dtype(f"i{size}") for size in _INTEGERS}
_STRINGS = (pa.StringArray, pa.BinaryArray, pa.LargeStringArray, pa.LargeBinaryArray)
_WITH_LARGE_OFFSETS = (pa.LargeStringArray, pa.LargeBinaryArray, pa.LargeListArray)
_NUMBERS = {pa.int64(): (int, np.int64), pa.float64(): (float, np.float64)}
_GUESSED_BYTES = 64


def splice(values: NDArray[Any], starts: Integers, lengths: Integers, fills: Any) -> NDArray[Any]:
    """Joins runs: `values[start:start + length]`, or `length` times the fill if start is FILL.

    `starts` and `lengths` may have two dimensions, and `fills` is broadcast to their shape.
    """
    out = np.empty(int(lengths.sum()), values.dtype)
    each_fill = np.empty(lengths.shape, values.dtype)
    each_fill[...] = fills
    signed = f"i{values.itemsize}"
    runs = starts.ravel(), lengths.ravel(), each_fill.ravel().view(signed)
    _columns.splice(values.view(signed), *runs, out.view(signed))
    return out


def splice_many(
    arrays: list[NDArray[Any]], array_of_run: Integers, starts: Integers, lengths: Integers
) -> NDArray[Any]:
    """Joins runs, each of which is `arrays[array_of_run[i]][starts[i]:][:lengths[i]]`."""
    out = np.empty(int(lengths.sum()), arrays[0].dtype)
    _columns.splice_many(out, arrays, array_of_run, starts, lengths)
    return out


def repeat(values: Any, lengths: Integers, dtype: type[np.generic]) -> NDArray[Any]:
    """`np.repeat`, at the speed of memset."""
    return splice(np.empty(0, dtype), np.full(lengths.shape, FILL), lengths, values)


def starts_of(lengths: NDArray[np.integer[Any]]) -> Integers:
    """Where each of these lengths starts when they lie back to back, and where the last ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def slices_by_weight(weights: Integers, limit: int) -> Iterator[slice]:
    """Cuts a list of items into slices of about `limit`. A slice's last item may run over it."""
    borders = np.flatnonzero(np.diff(starts_of(weights)[:-1] // limit)) + 1
    for start, stop in pairwise([0, *borders.tolist(), len(weights)]):
        if stop > start:
            yield slice(start, stop)


def to_arrow(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    validity = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [validity, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(_INTEGERS[values.itemsize], len(values), buffers)


def to_numpy(array: pa.Array) -> NDArray[Any]:
    """The integers of an array. A null gives whatever lies in its place."""
    dtype = _SIGNED[array.type.byte_width]
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def to_lists(starts: NDArray[Any], values: pa.Array, kind: pa.DataType | None = None) -> pa.Array:
    """Lists that start at `starts` in `values`. A caller that knows their type can give it."""
    buffers = [None, pa.py_buffer(starts.astype(np.int32, copy=False))]
    kind = pa.list_(values.type) if kind is None else kind
    return pa.Array.from_buffers(kind, len(starts) - 1, buffers, children=[values])


def to_strings(texts: Sequence[str | None]) -> pa.Array:
    """A large_string array, with None as "". Raises TypeError or UnicodeError for other values."""
    items, starts = list(texts), np.empty(len(texts) + 1, np.int64)
    _columns.measure_texts(items, starts)
    data = pa.allocate_buffer(int(starts[-1]))
    _columns.join_texts(items, np.frombuffer(data, np.uint8))
    return pa.Array.from_buffers(pa.large_string(), len(items), [None, pa.py_buffer(starts), data])


def array_of(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """What `pa.array` gives, by a shorter way for text, numbers and lists of them."""
    present = set(map(type, values))
    buffers: list[Any]
    if pa.types.is_list(kind) and present == {list}:
        starts = starts_of(np.fromiter(map(len, values), np.int64, len(values)))
        return to_lists(starts, array_of([*chain.from_iterable(values)], kind.value_type), kind)
    if kind == pa.string() and present <= {str, NoneType}:
        texts = to_strings(values)
        buffers = [offsets_of(texts).astype(np.int32), texts.buffers()[2]]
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
    offsets = np.fromiter(accumulate(map(len, values), initial=0), np.int32, len(values) + 1)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def offsets_of(array: pa.Array) -> NDArray[Any]:
    """Where each string or list of `array` starts in its values, and where the last ends."""
    dtype = np.int64 if isinstance(array, _WITH_LARGE_OFFSETS) else np.int32
    if not len(array):
        return np.zeros(1, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array) + 1)[array.offset :]


def text_buffer(texts: pa.Array) -> NDArray[np.int8]:
    """The bytes that `offsets_of(texts)` points into. A slice has those of the whole array."""
    return np.frombuffer(texts.buffers()[2] or b"", np.int8)


def lengths_of(array: pa.Array) -> NDArray[Any]:
    offsets = offsets_of(array)
    lengths: NDArray[Any] = offsets[1:] - offsets[:-1]  # np.diff takes three times as long.
    return lengths


def flat_values(array: pa.Array) -> NDArray[Any]:
    """The integers of a column of lists, or of lists of pairs, that has no nulls."""
    offsets = offsets_of(array)
    start, stop, values = int(offsets[0]), int(offsets[-1]), array.values
    if pa.types.is_fixed_size_list(values.type):
        size = values.type.list_size
        start, stop = (values.offset + start) * size, (values.offset + stop) * size
        values = values.values
    return to_numpy(values)[start:stop]


def row_sums(lists: pa.Array, values: NDArray[Any]) -> Integers:
    """Adds `values` up row by row. There is one for each item of the `lists`."""
    return np.diff(starts_of(values)[starts_of(lengths_of(lists))])


def character_counts(texts: pa.Array) -> pa.Array:
    """The length of each text, or null where it is null."""
    counts = np.empty(len(texts), np.int64)
    _columns.count_characters(text_buffer(texts), offsets_of(texts).astype(np.int64), counts)
    return to_arrow(counts, valid_rows(texts) if texts.null_count else None)


def byte_offsets(texts: pa.Array, rows: Integers, characters: Integers) -> Integers:
    """Converts offsets in these rows of `texts` from characters to bytes."""
    borders = offsets_of(texts).astype(np.int64)
    data = text_buffer(texts)[borders[0] : borders[-1]]
    if data.min(initial=0) >= 0:
        return characters
    borders -= borders[0]
    # As an int8, a byte that continues a character is below -64.
    character_starts = np.append(np.flatnonzero(data >= -64), len(data))
    firsts = character_starts.searchsorted(borders)
    at = np.minimum(firsts[rows] + characters, firsts[rows + 1])
    offsets: Integers = character_starts[at] - borders[rows]
    return offsets


def valid_rows(array: pa.Array) -> NDArray[np.bool_]:
    if array.null_count in (0, len(array)):
        return np.full(len(array), not array.null_count)
    return _bits(array, 0)


def true_rows(array: pa.Array) -> NDArray[np.bool_]:
    """Of an array of booleans. A null is not true."""
    valid = valid_rows(array)
    return valid & _bits(array, 1) if valid.any() else valid


def _bits(array: pa.Array, buffer: int) -> NDArray[np.bool_]:
    bits = np.unpackbits(np.frombuffer(array.buffers()[buffer], np.uint8), bitorder="little")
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
