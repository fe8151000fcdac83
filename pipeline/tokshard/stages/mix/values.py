"""What the quotas go by, besides a document's length: its value, and its earlier copies."""

from typing import BinaryIO, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from tokshard.base.arrays import Integers, to_numpy
from tokshard.errors import UsageError
from tokshard.output.manifest import Part
from tokshard.output.output import Output

MOST_VALUES = 10_000
NO_VALUE = "null"
"""The name of a missing value, and of the one value of a source that is not balanced."""


class Values(NamedTuple):
    names: list[str]
    indexes: Integers
    """For each row, an index into `names`."""


class Tags(NamedTuple):
    """What the quotas must know of some rows of a source."""

    values: Values
    """In the column of `--balance`."""
    earlier_copies: Integers
    """How often the sets of `--after` have taken each row."""

    @classmethod
    def none(cls, rows: int) -> "Tags":
        zeros = np.zeros(rows, np.int64)
        return cls(Values([NO_VALUE], zeros), zeros)

    def take(self, rows: Integers) -> "Tags":
        return Tags(Values(self.values.names, self.values.indexes[rows]), self.earlier_copies[rows])

    def write(self, file: BinaryIO) -> None:
        names = msgspec.json.encode(self.values.names)
        numbers = np.array([self.values.indexes, self.earlier_copies], "<u4")
        file.write(len(names).to_bytes(8, "little") + names + numbers.tobytes())

    @classmethod
    def read(cls, file: BinaryIO, rows: int) -> "Tags":
        names = msgspec.json.decode(file.read(int.from_bytes(file.read(8), "little")))
        indexes, copies = (
            np.frombuffer(file.read(8 * rows), "<u4").reshape(2, rows).astype(np.int64)
        )
        return cls(Values(names, indexes), copies)


def read_values(source: Output, part: Part, column: str | None) -> Values:
    """Numbers and flags are named by their text, such as "3" and "true"."""
    if column is None:
        return Tags.none(part.counts.rows_out).values
    source.check_files(part.files)
    names: dict[str, int] = {}
    indexes = []
    for batch in source.read(part, [column]):
        encoded = batch[column].cast(pa.large_string()).fill_null(NO_VALUE).dictionary_encode()
        own = [names.setdefault(name, len(names)) for name in encoded.dictionary.to_pylist()]
        refuse_too_many(len(names), column)
        indexes.append(np.array(own, np.int64)[to_numpy(encoded.indices)])
    return Values(list(names), np.concatenate(indexes))


def refuse_too_many(values: int, column: str | None) -> None:
    if values > MOST_VALUES:
        raise UsageError(
            f"--balance {column}: a source has more than {MOST_VALUES:,} values in that column. "
            "Choose a column that sorts the documents into kinds, such as their language."
        )
