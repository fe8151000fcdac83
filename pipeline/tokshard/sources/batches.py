"""Turns a format's raw rows into what the engine takes: valid rows, in batches of even size."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from tokshard.options.job import RowOptions
from tokshard.sources import columns
from tokshard.sources.formats import base
from tokshard.sources.formats.base import (
    BATCH_BYTES,
    BATCH_ROWS,
    CAUTIOUS_ROWS,
    RawRows,
    direct,
    why_not_utf8,
)
from tokshard.sources.kept import conform
from tokshard.tables.arrays import offsets_of
from tokshard.tables.rows import BadRow, OnBadRow, Rows


def batches(
    stored: Iterable[RawRows], file: str, options: RowOptions, kept: pa.Schema, on_bad_row: OnBadRow
) -> Iterator[Rows]:
    texts = columns.text_names(options)
    for raw in _joined(_portions(stored)):
        strings = {name: _as_string(raw.columns[name]) for name in texts}
        rows = Rows(
            text=strings[options.text_column],
            pair=None if options.pair_column is None else strings[options.pair_column],
            kept={field.name: raw.columns[field.name] for field in kept},
            source_file=file,
            source_row=raw.rows,
        )
        if faults := _faults(rows):
            for index, reason in faults.items():
                line = None if raw.lines is None else int(raw.lines[index])
                on_bad_row(BadRow(file, int(raw.rows[index]), reason, line))
            rows = _without(rows, faults)
        if len(rows.text):
            for field in kept:
                rows.kept[field.name] = conform(rows.kept[field.name], field, file)
            yield rows


def _portions(stored: Iterable[RawRows]) -> Iterator[tuple[RawRows, int]]:
    """Cuts raw rows to a batch's size, or to single rows, and gives each with its bytes."""
    for raw in stored:
        if not any(_is_indirect(array.type) for array in raw.columns.values()):
            yield from _cut(raw)
            continue
        for start in range(0, len(raw.rows), CAUTIOUS_ROWS):
            portion = raw[start : start + CAUTIOUS_ROWS]
            arrays = {name: direct(array) for name, array in portion.columns.items()}
            yield from _cut(RawRows(arrays, portion.rows, portion.lines))


def _is_indirect(kind: pa.DataType) -> bool:
    """Dictionaries and views share their bytes, so a slice of one does not tell its size.

    An extension type may be stored as either.
    """
    if isinstance(kind, pa.BaseExtensionType):
        return True
    return pa.types.is_dictionary(kind) or kind in (pa.string_view(), pa.binary_view())


def _cut(raw: RawRows) -> Iterator[tuple[RawRows, int]]:
    count = len(raw.rows)
    size = sum(array.nbytes for array in raw.columns.values())
    if count == 1 or (size <= 2 * BATCH_BYTES and count <= BATCH_ROWS):
        yield raw, size
    else:
        yield from _cut(raw[: count // 2])
        yield from _cut(raw[count // 2 :])


def _joined(portions: Iterable[tuple[RawRows, int]]) -> Iterator[RawRows]:
    waiting: list[RawRows] = []
    total_bytes = total_rows = 0
    for portion, size in portions:
        full = total_bytes >= BATCH_BYTES or total_bytes + size > 2 * BATCH_BYTES
        if waiting and (full or total_rows + len(portion.rows) > BATCH_ROWS):
            yield _join(waiting)
            waiting, total_bytes, total_rows = [], 0, 0
        waiting.append(portion)
        total_bytes += size
        total_rows += len(portion.rows)
    if waiting:
        yield _join(waiting)


def _join(stored: list[RawRows]) -> RawRows:
    if len(stored) == 1:
        return stored[0]
    lines = [raw.lines for raw in stored if raw.lines is not None]
    return RawRows(
        {name: pa.concat_arrays([c.columns[name] for c in stored]) for name in stored[0].columns},
        np.concatenate([raw.rows for raw in stored]),
        np.concatenate(lines) if lines else None,
    )


def _as_string(array: pa.Array) -> pa.Array:
    """Relabels bytes as text without checking them: `_faults` does that, row by row."""
    if array.type == pa.null():
        return pa.nulls(len(array), pa.string())
    if pa.types.is_fixed_size_binary(array.type):
        array = array.cast(pa.large_binary())
    large = array.type in (pa.large_string(), pa.large_binary())
    return array.view(pa.large_string() if large else pa.string())


def _faults(rows: Rows) -> dict[int, str]:
    """Why each bad row is bad, by its index in the batch, in order."""
    texts = {"the text": rows.text}
    if rows.pair is not None:
        texts["the pair's second text"] = rows.pair
    # A row near the limit is always alone in its batch.
    if sum(map(_text_bytes, texts.values())) > base.MAX_ROW_BYTES and len(rows.text) == 1:
        return {0: base.oversized()}

    faults: dict[int, str] = {}
    arrays = texts | {f"the column {name!r}": array for name, array in rows.kept.items()}
    for label, array in arrays.items():
        for index in _invalid(array):
            faults.setdefault(index, f"{label} {_why_invalid(array[index : index + 1])}")
    return dict(sorted(faults.items()))


def _text_bytes(array: pa.Array) -> int:
    offsets = offsets_of(array)
    return int(offsets[-1] - offsets[0])


def _invalid(array: pa.Array, first: int = 0) -> Iterator[int]:
    """Bisects for the rows that Arrow rejects. Full validation includes UTF-8, at any depth."""
    try:
        # A slice is validated with the whole of its children, so nested rows are copied out.
        (pa.concat_arrays([array]) if array.type.num_fields else array).validate(full=True)
    except pa.ArrowInvalid:
        middle = len(array) // 2
        if middle == 0:
            yield first
        else:
            yield from _invalid(array[:middle], first)
            yield from _invalid(array[middle:], first + middle)


def _why_invalid(row: pa.Array) -> str:
    try:
        row.to_pylist()
    except UnicodeDecodeError as error:
        return why_not_utf8(error)
    return "is not a valid value of its type"


def _without(rows: Rows, bad: Iterable[int]) -> Rows:
    gaps = list(bad)
    runs = [slice(a + 1, b) for a, b in zip([-1, *gaps], [*gaps, len(rows.text)], strict=True)]

    def rest(array: pa.Array) -> pa.Array:
        return pa.concat_arrays([array[run] for run in runs])

    return Rows(
        text=rest(rows.text),
        pair=None if rows.pair is None else rest(rows.pair),
        kept={name: rest(array) for name, array in rows.kept.items()},
        source_file=rows.source_file,
        source_row=np.delete(rows.source_row, gaps),
    )
