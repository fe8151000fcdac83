"""Turns a format's raw rows into valid rows, in batches of even size."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard import _engine
from tokshard.base.arrays import (
    Integers,
    offsets_of,
    row_bytes,
    slices_by_weight,
    to_numpy,
    valid_rows,
)
from tokshard.base.rows import InputRows, OnBadRow
from tokshard.inputs.columns import is_text
from tokshard.inputs.formats import base
from tokshard.inputs.formats.base import (
    BATCH_BYTES,
    BATCH_ROWS,
    FAULTS,
    RawRows,
    direct,
    why_not_utf8,
)
from tokshard.inputs.kept import conform
from tokshard.inputs.model import Shard
from tokshard.inputs.wanted import Wanted

_LABELS = {"--text-column": "the text", "--pair-column": "the pair's second text"}


def batches(
    stored: Iterable[tuple[int, RawRows]],
    shards: Sequence[Shard],
    wanted: list[Wanted],
    kept: pa.Schema,
    on_bad_row: OnBadRow,
) -> Iterator[InputRows]:
    """Each of the `stored` rows comes with its shard's index in `shards`."""
    files = tuple(shard.input.name for shard in shards)
    class_names = tuple(shard.extent.class_names for shard in shards)
    is_csv = np.array([shard.format == "csv" for shard in shards])
    has_decimal_commas = np.array([shard.extent.decimal_commas for shard in shards])
    for raw, file_index in _joined(stored):
        columns = {}
        for each in wanted:
            array = raw.columns[each.key]
            # Bytes that are only kept need not be text.
            is_read = each.is_tokenized or each.form != "kept"
            holds_text = each.form == "text" or (is_read and is_text(array.type))
            columns[each.key] = _as_string(array) if holds_text else array
        rows = InputRows(
            columns=columns,
            kept={name: raw.columns[name] for name in kept.names},
            files=files,
            file_index=file_index,
            source_row=raw.rows,
            lines=raw.lines,
            class_names=class_names,
            in_csv=is_csv[file_index],
            has_decimal_commas=has_decimal_commas[file_index],
            faults=_missing_values(raw, columns, wanted, is_csv[file_index]),
        )
        rows = rows.without_bad(_faults(rows, wanted), on_bad_row)
        if len(rows):
            for column in kept:
                file = files[rows.file_index[0]]
                rows.kept[column.name] = conform(rows.kept[column.name], column, file)
            yield rows


def _missing_values(
    raw: RawRows, columns: dict[str, pa.Array], wanted: list[Wanted], in_csv: NDArray[np.bool_]
) -> NDArray[np.object_] | None:
    """For each row, None or a message about a value that it needs and lacks."""
    reasons = np.array(raw.columns[FAULTS].to_pylist(), object) if FAULTS in raw.columns else None
    for each in (each for each in wanted if not each.may_be_null):
        array = columns[each.key]
        is_missing = ~valid_rows(array) | (in_csv & (row_bytes(array) == 0))
        if is_missing.any():
            reasons = np.full(len(array), None) if reasons is None else reasons
            reasons[is_missing & ~reasons.astype(np.bool_)] = (
                f"{each.name!r} has no value, and {each.flag} needs one "
                "(--where can leave such rows out, with `is not None`)"
            )
    return reasons


@dataclass
class _Waiting:
    """Raw rows with columns of the same types, which are to become one batch."""

    raws: list[RawRows] = field(default_factory=list)
    file_indexes: list[int] = field(default_factory=list)
    size: int = 0
    rows: int = 0

    def has_room_for(self, raw: RawRows, size: int) -> bool:
        if not self.raws:
            return True
        last = self.raws[-1]
        return (
            self.size < BATCH_BYTES
            and self.size + size <= 2 * BATCH_BYTES
            and self.rows + len(raw.rows) <= BATCH_ROWS
            and (raw.lines is None) == (last.lines is None)
            and raw.columns.keys() == last.columns.keys()
            and all(array.type == last.columns[name].type for name, array in raw.columns.items())
        )

    def join(self) -> tuple[RawRows, Integers]:
        raws = self.raws
        file_index = np.repeat(self.file_indexes, [len(raw.rows) for raw in raws])
        if len(raws) == 1:
            return raws[0], file_index
        lines = [raw.lines for raw in raws if raw.lines is not None]
        joined = RawRows(
            {name: pa.concat_arrays([r.columns[name] for r in raws]) for name in raws[0].columns},
            np.concatenate([raw.rows for raw in raws]),
            np.concatenate(lines) if lines else None,
        )
        return joined, file_index


def _joined(stored: Iterable[tuple[int, RawRows]]) -> Iterator[tuple[RawRows, Integers]]:
    waiting = _Waiting()
    for file_index, whole in stored:
        for raw, size in _expanded(whole):
            if not waiting.has_room_for(raw, size):
                yield waiting.join()
                waiting = _Waiting()
            waiting.raws.append(raw)
            waiting.file_indexes.append(file_index)
            waiting.size += size
            waiting.rows += len(raw.rows)
            if 2 * waiting.size >= BATCH_BYTES and len(waiting.raws) == 1:  # Not worth a copy.
                yield waiting.join()
                waiting = _Waiting()
    if waiting.raws:
        yield waiting.join()


def _expanded(raw: RawRows) -> Iterator[tuple[RawRows, int]]:
    """Expands dictionaries and views, whose rows share their bytes, a batch at a time."""
    if not any(_is_indirect(array.type) for array in raw.columns.values()):
        yield from _cut(raw)
        return
    sizes = sum(map(_expanded_bytes, raw.columns.values()), np.ones(len(raw.rows), np.int64))
    for rows in slices_by_weight(sizes, BATCH_BYTES):
        some = raw[rows]
        arrays = {name: direct(array) for name, array in some.columns.items()}
        yield from _cut(RawRows(arrays, some.rows, some.lines))


_VIEWS = (pa.string_view(), pa.binary_view())


def _is_indirect(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.BaseExtensionType | pa.DictionaryType) or kind in _VIEWS


def _expanded_bytes(array: pa.Array) -> Integers:
    if isinstance(array, pa.ExtensionArray):
        return _expanded_bytes(array.storage)
    if isinstance(array, pa.DictionaryArray):
        indices = to_numpy(array.indices)
        sizes = np.append(_expanded_bytes(array.dictionary), 0)
        return sizes.take(indices.view(f"u{indices.itemsize}").astype(np.int64), mode="clip")
    if array.type in _VIEWS:  # A view is 16 bytes, and begins with its value's length.
        views = np.frombuffer(array.buffers()[1], np.uint32, 4 * (array.offset + len(array)))
        return views[4 * array.offset :: 4].astype(np.int64)
    return row_bytes(array)


def _cut(raw: RawRows) -> Iterator[tuple[RawRows, int]]:
    """Cuts rows to a batch's size, or to single rows, and gives each stretch with its bytes."""
    count = len(raw.rows)
    size = sum(map(_stored_bytes, raw.columns.values()))
    if count == 1 or (size <= 2 * BATCH_BYTES and count <= BATCH_ROWS):
        yield raw, size
    else:
        yield from _cut(raw[: count // 2])
        yield from _cut(raw[count // 2 :])


def _stored_bytes(array: pa.Array) -> int:
    """`nbytes` is slow, and is needed only for a slice of something large."""
    size: int = array.get_total_buffer_size()
    return size if size < BATCH_BYTES else int(array.nbytes)


def _as_string(array: pa.Array) -> pa.Array:
    """Relabels bytes as text without checking them: `_faults` does that, row by row."""
    if array.type == pa.null():
        return pa.nulls(len(array), pa.string())
    if pa.types.is_fixed_size_binary(array.type):
        array = array.cast(pa.large_binary())
    large = array.type in (pa.large_string(), pa.large_binary())
    return array.view(pa.large_string() if large else pa.string())


def _faults(rows: InputRows, wanted: list[Wanted]) -> dict[int, str]:
    """Why each bad row is bad, by its index in the batch."""
    if len(rows) == 1:  # A row near the limit is always alone in its batch.
        texts = (rows.columns[each.key] for each in wanted if each.is_tokenized)
        if sum(int(row_bytes(array)[0]) for array in texts) > base.MAX_ROW_BYTES:
            return {0: base.oversized()}
    faults: dict[int, str] = {}
    for each in wanted:
        array, label = rows.columns[each.key], _LABELS.get(each.flag, f"the column {each.name!r}")
        for index in _invalid(array):
            faults.setdefault(index, f"{label} {_why_invalid(array[index : index + 1])}")
    return faults


def _invalid(array: pa.Array, first: int = 0) -> Iterator[int]:
    """Bisects for the rows that Arrow rejects. Full validation includes UTF-8, at any depth."""
    if array.type in (pa.string(), pa.large_string()):  # The kernel checks plain text far sooner.
        found = _engine.invalid_utf8_rows(array.buffers()[2] or b"", offsets_of(array))
        yield from (index for index in found.tolist() if array[index].is_valid)
        return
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
