"""Parquet. A shard is a run of row groups."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from tokshard.errors import DataError
from tokshard.rows import OnBadRow
from tokshard.sources import columns
from tokshard.sources.formats.base import BATCH_BYTES, Chunk, Layout, Source, gather, numbered
from tokshard.sources.model import Span

_MOST_ROWS_A_READ = 256
"""Bounds the memory taken when long rows follow short ones without warning."""


def survey(source: Source) -> Layout:
    file = _open(source)
    schema = file.schema_arrow
    names = columns.locate_typed(source.job, schema, source.name)
    paths = [file.schema.column(index).path for index in range(len(file.schema))]
    leaves = [paths.index(names[wanted]) for wanted in columns.text_names(source.job)]

    pieces, first_row = [], 0
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        if group.num_rows:
            stored = sum(group.column(leaf).total_uncompressed_size for leaf in leaves)
            pieces.append(Span(index, index + 1, stored, first_row))
        first_row += group.num_rows
    kept = {wanted: schema.field(names[wanted]).type for wanted in source.job.keep}
    return Layout(gather(pieces, source.shard_bytes), kept)


def read(source: Source, span: Span, kept: pa.Schema, on_bad_row: OnBadRow) -> Iterator[Chunk]:
    file = _open(source)
    names = columns.locate(source.job, file.schema_arrow.names, source.name)
    groups = range(span.start, span.stop)
    row, rows_a_read = span.first_row, 1
    for batch in file.iter_batches(rows_a_read, groups, [*set(names.values())], use_threads=False):
        yield numbered(batch, names, row)
        row += batch.num_rows
        # The footer cannot tell how long rows are, so each read is sized by the one before.
        fitting = batch.num_rows * BATCH_BYTES // max(batch.get_total_buffer_size(), 1)
        rows_a_read = max(min(fitting, 4 * rows_a_read, _MOST_ROWS_A_READ), 1)
        file.reader.set_batch_size(rows_a_read)

    promised = sum(file.metadata.row_group(index).num_rows for index in groups)
    if row - span.first_row != promised:
        raise DataError(
            f"{source.name} is damaged: it gave {row - span.first_row:,} rows where its footer "
            f"lists {promised:,}. Replace it with a good copy."
        )


def _open(source: Source) -> pq.ParquetFile:
    # Pre-buffering, the default, would hold whole row groups in memory.
    return pq.ParquetFile(
        source.file, pre_buffer=False, buffer_size=4 << 20, page_checksum_verification=True
    )
