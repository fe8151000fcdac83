"""Standard Parquet with page checksums.

pyarrow spends most of its time on token columns working out levels that we know in advance. So
`pages` encodes those columns, pyarrow encodes any others, and `writer` joins the two in one file.
"""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from tokshard.base.arrays import IdType
from tokshard.base.columns import is_token_column
from tokshard.errors import UsageError
from tokshard.output.formats.base import Batches, Files, RowEnds, Sink, with_id_type
from tokshard.output.formats.parquet import reader
from tokshard.output.formats.parquet.chunks import own_chunks
from tokshard.output.formats.parquet.writer import write_parquet, write_with_pyarrow

_READ_BYTES = 4 << 20


class ParquetSink(Sink):
    measures_damaged_files_safely = True

    def write(self, batches: Batches, schema: pa.Schema, files: Files) -> None:
        write_parquet(batches, schema, files[0])

    def compact_schema(self, schema: pa.Schema, id_type: IdType) -> pa.Schema:
        """It lacks `position_ids`, which are encoded straight from `seq_lengths`."""
        stated = (f for f in schema if not (f.name == "position_ids" and is_token_column(f)))
        return with_id_type(pa.schema(stated), id_type)

    def read(
        self, files: Files, columns: Sequence[str] | None = None, first_row: int = 0
    ) -> Iterator[pa.RecordBatch]:
        part = pq.ParquetFile(files[0], pre_buffer=False, page_checksum_verification=True)
        for index in range(part.num_row_groups):
            group = part.metadata.row_group(index)
            if first_row >= group.num_rows:
                first_row -= group.num_rows
                continue
            rows = max(group.num_rows * _READ_BYTES // max(group.total_byte_size, _READ_BYTES), 1)
            for batch in part.iter_batches(rows, [index], columns, use_threads=False):
                if first_row < len(batch):
                    yield (batch if columns is None else batch.select(columns))[first_row:]
                first_row = max(first_row - len(batch), 0)

    def read_schema(self, files: Files) -> pa.Schema:
        return pq.ParquetFile(files[0]).schema_arrow

    def read_checked(
        self, files: Files, per_token: Sequence[str], per_row: Sequence[str], id_type: IdType
    ) -> Iterator[pa.RecordBatch]:
        groups = own_chunks(files[0])
        ours = [name for name in per_token if all(name in chunks for chunks in groups)]
        batches = reader.read_token_columns(files[0], groups, ours, id_type)
        others = [name for name in (*per_token, *per_row) if name not in ours]
        return _side_by_side(batches, self.read(files, others)) if others else batches

    def read_row_ends(self, files: Files) -> Iterator[RowEnds]:
        return reader.read_row_ends(files[0])

    def check(self, schema: pa.Schema) -> None:
        for field in schema:
            try:
                write_with_pyarrow(pa.schema([field]), [])
            except pa.ArrowException:
                raise UsageError(
                    f"Parquet cannot store the column {field.name!r}, which is {field.type}. "
                    "Do not keep it, or pass --format arrow."
                ) from None


def _side_by_side(left: Batches, right: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Joins the columns of the same rows, whose batches may end at different places."""
    beside = pa.record_batch({})
    for batch in left:
        while len(batch):
            beside = beside if len(beside) else next(right)
            rows = min(len(batch), len(beside))
            columns = batch[:rows].columns + beside[:rows].columns
            yield pa.RecordBatch.from_arrays(columns, batch.schema.names + beside.schema.names)
            batch, beside = batch[rows:], beside[rows:]
