"""Arrow IPC, as a file (Feather) or a stream. A shard is a run of record batches.

An extent counts batches in a file, which has an index of them, and bytes in a stream.
"""

import io
import mmap
from collections.abc import Iterator

import pyarrow as pa

from tokshard.base.rows import OnBadRow
from tokshard.errors import DataError
from tokshard.inputs.formats.base import BATCH_BYTES, Division, OpenInput, RawRows, gather, numbered
from tokshard.inputs.model import Extent

_END_OF_STREAM = bytes(4)
_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


class _Reader:
    """Maps a local file, so that a huge batch takes no memory, and reads any other."""

    def __init__(self, opened: OpenInput) -> None:
        opened.file.seek(0)
        indexed = opened.file.read(6) == b"ARROW1"
        if not indexed and not opened.ends_with(_END_OF_STREAM):
            raise _cut_short(opened)
        self._opened = opened
        opened.file.seek(0)
        self._map: mmap.mmap | None = None
        if isinstance(opened.file, io.BufferedReader):
            self._map = mmap.mmap(opened.file.fileno(), 0, access=mmap.ACCESS_READ)
            self._file = pa.BufferReader(pa.py_buffer(self._map))
        else:
            self._file = pa.PythonFile(opened.file, "r")
        opener = pa.ipc.open_file if indexed else pa.ipc.open_stream
        self._reader = opener(self._file, options=_OPTIONS)
        self.schema = self._reader.schema
        self.divisible = indexed or "dictionary" not in str(self.schema)
        """A stream's dictionaries lie among its batches, so none of it can be jumped over."""
        self._indexed = indexed

    def batches(self, extent: Extent | None = None) -> Iterator[tuple[int, int, pa.RecordBatch]]:
        """Each batch of `extent`, or of the file, with where it starts and stops."""
        if self._indexed:
            count = self._reader.num_record_batches
            for index in range(extent.start, extent.stop) if extent else range(count):
                yield index, index + 1, self._reader.get_batch(index)
            return
        if extent and self.divisible:
            self._file.seek(extent.start)
        start = self._file.tell()
        for batch in self._reader:
            stop = self._file.tell()
            yield start, stop, batch
            if extent and stop >= extent.stop:
                return
            start = stop
        # Arrow takes the end of the file for the end of a stream, and reads no second stream.
        if self._file.tell() == start:
            raise _cut_short(self._opened)
        if self._file.tell() < self._opened.size:
            raise DataError(
                f"{self._opened.name} goes on after the end of its Arrow stream. "
                "If it is several files joined, give them one by one."
            )

    def release(self) -> None:
        """Gives back the mapped pages read so far. They return if they are touched again."""
        if self._map is not None and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)


def _cut_short(opened: OpenInput) -> DataError:
    return DataError(f"{opened.name} is cut short. Replace it with a whole copy.")


def survey(opened: OpenInput) -> Division:
    reader = _Reader(opened)
    found = opened.columns.find(reader.schema)
    texts = [each for wanted, each in found.items() if wanted.is_tokenized]
    portions, first_row = [], 0
    for start, stop, batch in reader.batches():
        if batch.num_rows:
            text_bytes = sum(each.values(batch).get_total_buffer_size() for each in texts)
            portions.append(Extent(start, stop, text_bytes, first_row))
        first_row += batch.num_rows
        reader.release()
    extents = gather(portions, opened.shard_bytes if reader.divisible else 2**63)
    return Division.of_typed(opened, extents, reader.schema, found)


def read(opened: OpenInput, extent: Extent, on_bad_row: OnBadRow) -> Iterator[RawRows]:
    reader = _Reader(opened)
    found = opened.columns.find(reader.schema)
    row = extent.first_row
    for _, _, batch in reader.batches(extent):
        raw = numbered(batch, found, row)
        row += batch.num_rows
        size = sum(array.get_total_buffer_size() for array in raw.columns.values())
        step = max(batch.num_rows * 8 * BATCH_BYTES // max(size, 1), 1)
        # Checking a slice of a nested column checks all of it, so that is done only once.
        flat = [name for name, array in raw.columns.items() if _is_flat(array.type)]
        for name in raw.columns.keys() - flat:
            _check_bounds(raw.columns[name])
        for start in range(0, batch.num_rows, step):
            portion = raw[start : start + step]
            for name in flat:
                _check_bounds(portion.columns[name])
            yield portion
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
