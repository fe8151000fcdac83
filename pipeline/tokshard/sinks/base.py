"""What every format provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from tokshard.tables.formats import PartFormat


class Vocabulary(NamedTuple):
    """What the formats of bare ids need to know of the tokenizer."""

    id_limit: int = 1 << 31
    """One more than the largest id."""
    name: str = ""
    eos: int | None = None
    """The id that ends every document, if there is one."""


class Sink(ABC):
    """The `files` of a part are in the order of its format's suffixes."""

    def __init__(self, format: PartFormat, vocabulary: Vocabulary) -> None:
        self.format = format
        self.vocabulary = vocabulary

    @abstractmethod
    def write(
        self, batches: Iterable[pa.RecordBatch], schema: pa.Schema, files: Sequence[BinaryIO]
    ) -> None:
        """Writes a part, using nothing of the files but `write` and `closed`.

        The bytes depend on the rows alone, not on how they are cut into batches.
        """

    @abstractmethod
    def read(
        self, files: Sequence[BinaryIO], columns: Sequence[str] | None = None, first_row: int = 0
    ) -> Iterator[pa.RecordBatch]:
        """Streams a part from seekable files. Damage raises OSError or ValueError, if it shows."""

    def read_ids(self, files: Sequence[BinaryIO]) -> Iterator[pa.RecordBatch]:
        """The ids alone, of a part whose checksum has been checked, which allows a quick way."""
        return self.read(files, ["input_ids"])

    def check(self, schema: pa.Schema) -> None:  # noqa: B027 - most formats store any column
        """Raises UsageError for a column that the format cannot store."""

    def listings(self, prefixes: Mapping[str, Sequence[str]]) -> dict[str, bytes]:
        """Files to put beside the manifest, by name.

        `prefixes` has each split's parts that hold any tokens, as full paths without a suffix.
        """
        return {}
