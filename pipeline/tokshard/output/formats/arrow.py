"""Arrow IPC streams, uncompressed: the layout that `datasets` keeps on disk and memory-maps."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from tokshard.output.formats.base import Batches, Files, Sink
from tokshard.output.formats.rebatch import rebatch

_BATCH_BYTES = 4 << 20


class ArrowSink(Sink):
    def write(self, batches: Batches, schema: pa.Schema, files: Files) -> None:
        writer = pa.ipc.new_stream(files[0], schema)
        for rows in rebatch(batches, schema, _BATCH_BYTES):
            writer.write_batch(pa.concat_batches(rows.slices))
        writer.close()

    def read(
        self, files: Files, columns: Sequence[str] | None = None, first_row: int = 0
    ) -> Iterator[pa.RecordBatch]:
        for batch in pa.ipc.open_stream(files[0]):
            if first_row < len(batch):
                batch.validate(full=True)
                yield (batch if columns is None else batch.select(columns))[first_row:]
            first_row = max(first_row - len(batch), 0)
