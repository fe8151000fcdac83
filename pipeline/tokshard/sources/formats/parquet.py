"""Parquet. A shard is a run of row groups."""

import statistics
from collections.abc import Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from tokshard.errors import DataError
from tokshard.sources import columns
from tokshard.sources.formats.base import (
    BATCH_BYTES,
    BATCH_ROWS,
    CAUTIOUS_ROWS,
    Division,
    OpenInput,
    RawRows,
    direct,
    gather,
    numbered,
)
from tokshard.sources.model import Extent
from tokshard.tables.rows import OnBadRow

_ROWS_SAMPLED = 32
_SMALL_GROUP_BYTES = 32 << 20


def survey(opened: OpenInput) -> Division:
    file = _open(opened)
    schema = file.schema_arrow
    if not schema.names and not file.metadata.num_rows:  # As pandas saves an empty DataFrame.
        return Division([], {})
    names = columns.locate_typed(opened.options, schema, opened.name)
    paths = [file.schema.column(index).path for index in range(len(file.schema))]
    leaves = [paths.index(names[wanted]) for wanted in columns.text_names(opened.options)]
    least_a_row = sum(_repeated_row_bytes(file, leaf) for leaf in leaves)

    portions, first_row = [], 0
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        if group.num_rows:
            stored = sum(group.column(leaf).total_uncompressed_size for leaf in leaves)
            text_bytes = max(stored, least_a_row * group.num_rows)
            portions.append(Extent(index, index + 1, text_bytes, first_row))
        first_row += group.num_rows
    _check_count(opened, first_row, file.metadata.num_rows)
    kept = {wanted: schema.field(names[wanted]).type for wanted in opened.options.keep}
    return Division(gather(portions, opened.shard_bytes), kept)


def _repeated_row_bytes(file: pq.ParquetFile, leaf: int) -> int:
    """The size of a usual row if the column is all in a dictionary, and else 0.

    The footer counts a repeated text once, so it can be far too low for such a column.
    """
    if file.num_row_groups < 2 or file.metadata.row_group(0).num_rows == 0:
        return 0
    stored = file.metadata.row_group(0).column(leaf)
    if not stored.has_dictionary_page:
        return 0
    dictionary_bytes = stored.data_page_offset - stored.dictionary_page_offset
    statistics_bytes = 2 * 4096
    if stored.total_compressed_size - dictionary_bytes > 4 * stored.num_values + statistics_bytes:
        return 0
    first = islice(file.iter_batches(_ROWS_SAMPLED, [0], [stored.path_in_schema], False), 1)
    texts = (text for batch in first for text in direct(batch.column(0)) if text.is_valid)
    usual = statistics.median_low([0, *(text.as_buffer().size for text in texts)])
    # A sample is rougher than the footer, so it overrules only one that is clearly too low.
    return int(usual) if usual * stored.num_values > 2 * stored.total_uncompressed_size else 0


def read(
    opened: OpenInput, extent: Extent, kept: pa.Schema, on_bad_row: OnBadRow
) -> Iterator[RawRows]:
    file = _open(opened)
    names = columns.locate(opened.options, file.schema_arrow.names, opened.name)
    groups, stored = range(extent.start, extent.stop), list(dict.fromkeys(names.values()))
    row, rows_a_read, most = extent.first_row, 1, _most_rows(file, groups, stored)
    for batch in file.iter_batches(rows_a_read, groups, stored, use_threads=False):
        yield numbered(batch, names, row)
        row += batch.num_rows
        rows_a_read = min(_rows_that_fit(batch), 4 * rows_a_read, most)
        file.reader.set_batch_size(rows_a_read)

    listed = sum(file.metadata.row_group(index).num_rows for index in groups)
    _check_count(opened, row - extent.first_row, listed)


def _check_count(opened: OpenInput, found: int, listed: int) -> None:
    if found != listed:
        raise DataError(
            f"{opened.name} is damaged: it has {found:,} rows where its footer lists {listed:,}. "
            "Replace it with a good copy."
        )


def _most_rows(file: pq.ParquetFile, groups: range, names: list[str]) -> int:
    """A bound on one read, for when long rows follow short ones without warning."""
    if any(pa.types.is_dictionary(file.schema_arrow.field(name).type) for name in names):
        return BATCH_ROWS  # Each read copies the dictionary, so reads must be few.
    largest = max(file.metadata.row_group(index).total_byte_size for index in groups)
    return 4 * CAUTIOUS_ROWS if largest <= _SMALL_GROUP_BYTES else CAUTIOUS_ROWS


def _rows_that_fit(last: pa.RecordBatch) -> int:
    """The footer cannot tell how long the next rows are, so a read is sized by the one before."""
    plain = [array for array in last.columns if not pa.types.is_dictionary(array.type)]
    size = sum(array.get_total_buffer_size() for array in plain)
    return int(max(last.num_rows * BATCH_BYTES // max(size, 1), 1))


def _open(opened: OpenInput) -> pq.ParquetFile:
    # Pre-buffering, the default, would hold whole row groups in memory.
    return pq.ParquetFile(
        opened.file, pre_buffer=False, buffer_size=4 << 20, page_checksum_verification=True
    )
