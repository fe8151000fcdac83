"""Composes a text of several columns, for `--text-format`."""

from collections import Counter
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokshard.base.arrays import (
    character_counts,
    row_bytes,
    to_arrow,
    to_lists,
    to_numpy,
    to_strings,
    valid_rows,
)
from tokshard.base.rows import InputRows, OnBadRow, Passage
from tokshard.inputs.formats import base
from tokshard.inputs.kept import from_values
from tokshard.options.text_format import parse_text_format
from tokshard.shaping.kind import TooMuchTextError

_MOST_BATCH_BYTES = 4 * base.BATCH_BYTES


def formatted(format: str, rows: InputRows, on_bad_row: OnBadRow) -> tuple[InputRows, Passage]:
    """The good rows and their texts. A null counts as no text, and a list is spelled as in JSON."""
    items = parse_text_format(format)
    copies = Counter(name for _, name in items if name)
    texts = {name: _as_text(rows.columns[name], name) for name in copies}
    sizes = np.full(len(rows), sum(len(fixed.encode()) for fixed, _ in items))
    sizes += sum(count * row_bytes(texts[name]) for name, count in copies.items())
    total = int(sizes.sum()) + 16 * len(items) * len(rows)
    if len(rows) > 1 and total > _MOST_BATCH_BYTES:
        raise TooMuchTextError(_MOST_BATCH_BYTES / total)
    too_large = dict.fromkeys(np.flatnonzero(sizes > base.MAX_ROW_BYTES).tolist(), base.oversized())
    if too_large:
        return formatted(format, rows.without_bad(too_large, on_bad_row), on_bad_row)
    lengths = {name: to_numpy(character_counts(t)) * valid_rows(t) for name, t in texts.items()}
    parts, borders, place = [], [], np.zeros(len(rows), np.int64)
    for fixed, name in items:
        parts.append(_fixed_text(fixed))
        place = place + len(fixed)
        if name:
            parts.append(texts[name])
            borders += [place, place := place + lengths[name]]
    text = pc.binary_join_element_wise(*parts, _fixed_text(""), null_handling="replace")
    starts = np.arange(len(rows) + 1) * len(borders)
    return rows, Passage(
        [text], {"fields": to_lists(starts, to_arrow(np.column_stack(borders).ravel()))}
    )


@lru_cache
def _fixed_text(text: str) -> pa.Scalar:
    return to_strings([text])[0]


def _as_text(array: pa.Array, name: str) -> pa.Array:
    if not (pa.types.is_integer(array.type) or array.type in (pa.string(), pa.large_string())):
        array = from_values(array.to_pylist(), pa.field(name, pa.string()), "")
    return array.cast(pa.large_string())
