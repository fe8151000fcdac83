"""The two dictionaries of a column chunk. Each turns a page's values into indices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokshard import _columns
from tokshard.base.parquet import thrift

Values = list[NDArray[Any]]
"""Those of a page, in the pieces in which they came. int16 holds each id's low 16 bits."""
Body = list[bytes | memoryview]

_SAMPLE_IDS = 1 << 17
_LEAST_SAVING = 0.02


class GrowingDictionary:
    """Holds the values that have occurred, in the order in which they first did."""

    def __init__(self) -> None:
        self._kernel = _columns.Dictionary()

    def encode(self, values: Values) -> Body:
        if values[0].dtype == np.int8:
            return [self._kernel.encode_runs(values)]
        if values[0].dtype == np.int16:
            values = [ids.view(np.uint16).astype(np.int32) for ids in values]
        return [self._kernel.encode_ids(values)]

    def values(self) -> bytes:
        return self._kernel.values()


class IdentityDictionary:
    """Holds 0 to 65,535. Each id is its own index, so 16-bit ids are written as they are."""

    @staticmethod
    def suits(first_page: Values) -> bool:
        """Not if the ids are few, or if runs of padding or narrower indices would save room."""
        if first_page[0].dtype != np.int16 or sum(map(len, first_page)) < 2 * _SAMPLE_IDS:
            return False
        sample = np.concatenate([ids[:_SAMPLE_IDS] for ids in first_page])[:_SAMPLE_IDS]
        (encoded,) = GrowingDictionary().encode([sample])
        return len(encoded) > (1 - _LEAST_SAVING) * sample.nbytes

    def encode(self, values: Values) -> Body:
        """One bit-packed run, whose length is counted in eights of ids."""
        count = sum(map(len, values))
        head = bytearray([16])
        if count:
            thrift.write_varint(head, -(-count // 8) << 1 | 1)
        return [bytes(head), *(ids.view(np.uint8).data for ids in values), bytes(-count % 8 * 2)]

    def values(self) -> bytes:
        return np.arange(1 << 16, dtype="<i4").tobytes()
