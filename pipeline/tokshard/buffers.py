"""The buffers behind Arrow strings and lists, as the sources, engine and shaping all need them."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard import _columns


def offsets_of(array: pa.Array) -> NDArray[Any]:
    """Where each string or list of `array` starts in its values, and where the last ends."""
    is_large = isinstance(array, pa.LargeStringArray | pa.LargeBinaryArray | pa.LargeListArray)
    dtype = np.int64 if is_large else np.int32
    if not len(array):
        return np.zeros(1, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array) + 1)[array.offset :]


def joined(texts: list[str | None]) -> tuple[NDArray[np.int64], pa.Buffer]:
    """The offsets and the UTF-8 of `texts`, with None as "".

    Raises TypeError or UnicodeError for anything else that is no text.
    """
    starts = np.empty(len(texts) + 1, np.int64)
    _columns.measure_texts(texts, starts)
    data = pa.allocate_buffer(int(starts[-1]))
    _columns.join_texts(texts, np.frombuffer(data, np.uint8))
    return starts, data
