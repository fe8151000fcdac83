"""Arrow IPC, as a file (Feather) or a stream. A shard is a run of record batches.

A span counts batches in a file, which has an index of them, and bytes in a stream.
"""

import io
import mmap
from collections.abc import Iterator

import pyarrow as pa

from tokshard.errors import DataError
from tokshard.rows import OnBadRow
from tokshard.sources import columns
from tokshard.sources.formats.base import BATCH_BYTES, Chunk, Layout, Source, gather, numbered
from tokshard.sources.model import Span

_END_OF_STREAM = bytes(4)
_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


class _Reader:
    """Maps a local file, so that a huge batch takes no memory, and reads any other."""

    def __init__(self, source: Source) -> None:
        source.file.seek(0)
        indexed = source.file.read(6) == b"ARROW1"
        if not indexed and not source.ends_with(_END_OF_STREAM):
            raise _cut_short(source)
        self._source = source
        source.file.seek(0)
        self._map: mmap.mmap | None = None
        if isinstance(source.file, io.BufferedReader):
            self._map = mmap.mmap(source.file.fileno(), 0, access=mmap.ACCESS_READ)
            self._file = pa.BufferReader(pa.py_buffer(self._map))
        else:
            self._file = pa.PythonFile(source.file, "r")
        opener = pa.ipc.open_file if indexed else pa.ipc.open_stream
        self._reader = opener(self._file, options=_OPTIONS)
        self.schema = self._reader.schema
        self.divisible = indexed or "dictionary" not in str(self.schema)
        """A stream's dictionaries lie among its batches, so none of it can be jumped over."""
        self._indexed = indexed

    def batches(self, span: Span | None = None) -> Iterator[tuple[int, int, pa.RecordBatch]]:
        """Each batch of `span`, or of the file, with where it starts and stops."""
        if self._indexed:
            start, stop = (span.start, span.stop) if span else (0, self._reader.num_record_batches)
            for index in range(start, stop):
                yield index, index + 1, self._reader.get_batch(index)
            return
        if span and self.divisible:
            self._file.seek(span.start)
        start = self._file.tell()
        for batch in self._reader:
            stop = self._file.tell()
            yield start, stop, batch
            if span and stop >= span.stop:
                return
            start = stop
        # Arrow takes the end of the file for the end of a stream, and reads no second stream.
        if self._file.tell() == start:
            raise _cut_short(self._source)
        if self._file.tell() < self._source.size:
            raise DataError(
                f"{self._source.name} goes on after the end of its Arrow stream. "
                "If it is several files joined, give them one by one."
            )

    def release(self) -> None:
        """Gives back the mapped pages read so far. They return if they are touched again."""
        if self._map is not None and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)


def _cut_short(source: Source) -> DataError:
    return DataError(f"{source.name} is cut short. Replace it with a whole copy.")


def survey(source: Source) -> Layout:
    reader = _Reader(source)
    names = columns.locate_typed(source.job, reader.schema, source.name)
    texts = [names[wanted] for wanted in columns.text_names(source.job)]
    pieces, first_row = [], 0
    for start, stop, batch in reader.batches():
        if batch.num_rows:
            text_bytes = sum(batch.column(name).get_total_buffer_size() for name in texts)
            pieces.append(Span(start, stop, text_bytes, first_row))
        first_row += batch.num_rows
        reader.release()
    kept = {wanted: reader.schema.field(names[wanted]).type for wanted in source.job.keep}
    return Layout(gather(pieces, source.shard_bytes if reader.divisible else 2**63), kept)


def read(source: Source, span: Span, kept: pa.Schema, on_bad_row: OnBadRow) -> Iterator[Chunk]:
    reader = _Reader(source)
    names = columns.locate(source.job, reader.schema.names, source.name)
    row = span.first_row
    for _, _, batch in reader.batches(span):
        chunk = numbered(batch, names, row)
        row += batch.num_rows
        size = sum(array.get_total_buffer_size() for array in chunk.columns.values())
        step = max(batch.num_rows * 8 * BATCH_BYTES // max(size, 1), 1)
        # Checking a slice of a nested column checks all of it, so that is done only once.
        flat = [name for name, array in chunk.columns.items() if _is_flat(array.type)]
        for name in chunk.columns.keys() - flat:
            _check_bounds(chunk.columns[name])
        for start in range(0, batch.num_rows, step):
            piece = chunk[start : start + step]
            for name in flat:
                _check_bounds(piece.columns[name])
            yield piece
            reader.release()


def _is_flat(kind: pa.DataType) -> bool:
    return not (kind.num_fields or pa.types.is_dictionary(kind))


def _check_bounds(array: pa.Array) -> None:
    """IPC buffers are used as they lie, so offsets in a damaged file could point anywhere."""
    try:
        array.validate(full=True)
    except pa.ArrowInvalid as error:
        if "UTF8" not in str(error):  # That is a bad row, and is reported with its number later.
            raise
