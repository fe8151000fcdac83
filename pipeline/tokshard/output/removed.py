"""`removed/`: the Parquet files that list the documents which a mix has left out, and why."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from tokshard.base.wording import describe
from tokshard.errors import DataError
from tokshard.output.manifest import REMOVED
from tokshard.storage.folder import Folder

REASONS = ("exact", "near", "excluded", "held_out")
SCHEMA = pa.schema(
    {
        "source": pa.string(),
        "row": pa.int64(),
        "reason": pa.string(),
        "match_source": pa.string(),
        "match_row": pa.int64(),
        "similarity": pa.float64(),
    }
)
_NAMES = ("source", "reason", "match_source")


def removed_path(task_name: str) -> str:
    return f"{REMOVED}/{task_name}.parquet"


def read_removed(
    folder: Folder, path: str, columns: Sequence[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Streams one of the files. The columns of names come as dictionary arrays."""
    try:
        with folder.open(path) as file:
            listing = pq.ParquetFile(file, pre_buffer=False, read_dictionary=_NAMES)
            yield from listing.iter_batches(columns=columns, use_threads=False)
    except (OSError, ValueError, KeyError, pa.ArrowException) as error:
        raise DataError(
            f"{folder.url(path)} is damaged ({describe(error)}). Remove it and run the mix again."
        ) from None
