"""Parquet. A shard is a run of row groups, or some rows of a large one."""

import statistics
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokshard.base.rows import OnBadRow
from tokshard.errors import DataError
from tokshard.inputs.columns import Found, is_text
from tokshard.inputs.formats.base import (
    BATCH_BYTES,
    Division,
    OpenInput,
    RawRows,
    direct,
    gather,
    numbered,
    portions,
)
from tokshard.inputs.formats.parquet_pages import RowSizes
from tokshard.inputs.formats.tape import Tape
from tokshard.inputs.model import Extent
from tokshard.storage.locations import is_local

_ROWS_SAMPLED = 32
_SMALL_GROUP_BYTES = 32 << 20
"""In a file of several row groups, one up to this size is never divided."""


def survey(opened: OpenInput) -> Division:
    file = _open(opened)
    schema = file.schema_arrow
    if not schema.names and not file.metadata.num_rows:  # As pandas saves an empty DataFrame.
        return Division([])
    found = opened.columns.find(schema)
    texts = [each for wanted, each in found.items() if wanted.is_tokenized]
    leaves = _leaves(file, texts)
    least_a_row = sum(_repeated_row_bytes(file, each) for each in texts if is_text(each.type))

    groups, rows, first_row = [], [], 0
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        if group.num_rows:
            stored = sum(group.column(leaf).total_uncompressed_size for leaf in leaves)
            text_bytes = max(stored, least_a_row * group.num_rows)
            groups.append(Extent(index, index + 1, text_bytes, first_row))
            rows.append(group.num_rows)
        first_row += group.num_rows
    _check_count(opened, first_row, file.metadata.num_rows)
    return Division.of_typed(opened, list(_divided(opened, groups, rows)), schema, found)


def _leaves(file: pq.ParquetFile, columns: Iterable[Found]) -> list[int]:
    """The stored columns that hold these. Of a struct, only the fields that are named."""
    paths = list(enumerate(map(tuple, file.reader.column_paths)))
    return sorted({i for each in columns for i, p in paths if p[: len(each.path)] == each.path})


def _repeated_row_bytes(file: pq.ParquetFile, column: Found) -> int:
    """The size of a usual row if the column is all in a dictionary, and else 0.

    The footer counts a repeated text once, so it can be far too low for such a column.
    """
    if not file.num_row_groups or file.metadata.row_group(0).num_rows == 0:
        return 0
    (leaf,) = _leaves(file, [column])
    stored = file.metadata.row_group(0).column(leaf)
    if not stored.has_dictionary_page:
        return 0
    dictionary_bytes = stored.data_page_offset - stored.dictionary_page_offset
    statistics_bytes = 2 * 4096
    if stored.total_compressed_size - dictionary_bytes > 4 * stored.num_values + statistics_bytes:
        return 0
    first = islice(file.reader.iter_batches(1, [0], [leaf], False), _ROWS_SAMPLED)
    texts = (text for batch in first for text in direct(column.values(batch)) if text.is_valid)
    usual = statistics.median_low([0, *(text.as_buffer().size for text in texts)])
    # A sample is rougher than the footer, so it overrules only one that is clearly too low.
    return int(usual) if usual * stored.num_values > 2 * stored.total_uncompressed_size else 0


def _divided(opened: OpenInput, groups: list[Extent], rows: list[int]) -> Iterator[Extent]:
    """Gathers small row groups into shards, and divides large ones by their rows."""
    small: list[Extent] = []
    for group, count in zip(groups, rows, strict=True):
        size = opened.portion_bytes(max(opened.size, group.text_bytes))
        if group.text_bytes <= max(2 * size, _SMALL_GROUP_BYTES if len(groups) > 1 else 0):
            small.append(group)
            continue
        yield from gather(small, opened.shard_bytes)
        small = []
        step = -(-count * size // group.text_bytes)
        for start, stop in portions(count, step):
            text_bytes = group.text_bytes * (min(stop, count) - start) // count
            first_row = group.first_row + start
            yield Extent(group.start, group.stop, text_bytes, first_row, portion=(start, stop))
    yield from gather(small, opened.shard_bytes)


def read(opened: OpenInput, extent: Extent, on_bad_row: OnBadRow) -> Iterator[RawRows]:
    tape = opened.reader(
        lambda: Tape(_read_groups(opened, extent), lambda raw: np.ones_like(raw.rows))
    )
    return tape.between(*extent.rows_wanted)


def _read_groups(opened: OpenInput, extent: Extent) -> Iterator[RawRows]:
    file = _open(opened)
    found = opened.columns.find(file.schema_arrow)
    leaves = _leaves(file, found.values())
    # Each read of a dictionary-typed column copies its dictionary, so those reads must be few.
    plain = _leaves(
        file, (each for each in found.values() if not pa.types.is_dictionary(each.type))
    )
    group_start = extent.first_row - extent.rows_wanted[0]
    for index in range(extent.start, extent.stop):
        group, row = file.metadata.row_group(index), 0
        # On a server, each page's header would cost a request.
        sizes = RowSizes(opened.file if is_local(opened.name) else None, group, plain)
        rows_a_read = min(sizes.rows_in_a_batch(0), sizes.most_rows)
        for batch in file.reader.iter_batches(rows_a_read, [index], leaves, use_threads=False):
            yield numbered(batch, found, group_start + row)
            row += batch.num_rows
            rows_a_read = min(sizes.rows_in_a_batch(row), sizes.most_rows, _rows_that_fit(batch))
            file.reader.set_batch_size(rows_a_read)
        _check_count(opened, row, group.num_rows)
        group_start += row


def _check_count(opened: OpenInput, found: int, listed: int) -> None:
    if found != listed:
        raise DataError(
            f"{opened.name} is damaged: it has {found:,} rows where its footer lists {listed:,}. "
            "Replace it with a good copy."
        )


def _rows_that_fit(last: pa.RecordBatch) -> int:
    """As many rows as make a batch, if they are like those of the last read."""
    plain = [array for array in last.columns if not pa.types.is_dictionary(array.type)]
    size = sum(array.get_total_buffer_size() for array in plain)
    return int(max(last.num_rows * BATCH_BYTES // max(size, 1), 1))


def _open(opened: OpenInput) -> pq.ParquetFile:
    # Pre-buffering, the default, would hold whole row groups in memory.
    return pq.ParquetFile(
        opened.file, pre_buffer=False, buffer_size=4 << 20, page_checksum_verification=True
    )
