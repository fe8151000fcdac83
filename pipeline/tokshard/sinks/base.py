"""What every format provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

import pyarrow as pa

from tokshard.tables.formats import PartFormat


class Sink(ABC):
    """The `files` of a part are in the order of its format's suffixes."""

    def __init__(self, format: PartFormat, id_limit: int | None) -> None:
        self.format = format
        self.id_limit = id_limit

    @abstractmethod
    def write(
        self, batches: Iterable[pa.RecordBatch], schema: pa.Schema, files: Sequence[BinaryIO]
    ) -> None:
        """Writes a part, using nothing of the files but `write` and `closed`.

        The bytes depend on the rows alone, not on how they are cut into batches.
        """

    @abstractmethod
    def read(
        self, files: Sequence[BinaryIO], columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Streams a part from seekable files. Damage raises OSError or ValueError, if it shows."""

    def check(self, schema: pa.Schema) -> None:  # noqa: B027 - most formats store any column
        """Raises UsageError for a column that the format cannot store."""

    def listings(self, prefixes: Sequence[str]) -> dict[str, bytes]:
        """Files to put beside the manifest, by name.

        `prefixes` are the full paths, without suffix, of the parts that hold any tokens.
        """
        return {}
