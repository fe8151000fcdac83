"""Decides which token columns of a row group are worth compressing.

zstd takes longer than all the encoding does. The aim is only to be no larger than a general
writer's file, with its dictionaries and snappy. In long rows of ordinary text, delta-coded offsets
win by so much that neither they nor the ids need a codec.
"""

import numpy as np
import pyarrow as pa

from tokshard import _columns
from tokshard.tables.arrays import flat_values

ZSTD = pa.Codec("zstd", 1)

_LONG_ROW_TOKENS = 256
_SAMPLE_TOKENS = 1 << 15
_ORDINARY_OFFSET_BYTES = 0.2
"""Below this a token, offsets are mostly padding or single characters: any codec shrinks them."""


def left_uncompressed(first_page: list[pa.RecordBatch]) -> tuple[str, ...]:
    names = first_page[0].schema.names
    if "offset_mapping" not in names:
        # Packed rows are meant to be as quick as the default ones.
        return ("input_ids",) if "position_ids" in names else ()
    offsets = [flat_values(batch.column("offset_mapping")) for batch in first_page]
    if sum(map(len, offsets)) // 2 < _LONG_ROW_TOKENS * sum(map(len, first_page)):
        return ()
    sample = np.concatenate([values[: 2 * _SAMPLE_TOKENS] for values in offsets])
    sample = sample[: 2 * _SAMPLE_TOKENS]
    size = len(ZSTD.compress(_columns.encode_deltas([sample])))
    ordinary = size >= _ORDINARY_OFFSET_BYTES * len(sample) / 2
    return ("input_ids", "offset_mapping") if ordinary else ()
