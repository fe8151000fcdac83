"""What passes between the stages of a shard: rows of text, bad rows and counts."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


@dataclass(frozen=True)
class Rows:
    """A batch of input rows. The texts are valid UTF-8, as string or large_string, maybe null."""

    text: pa.Array
    pair: pa.Array | None
    kept: dict[str, pa.Array]
    source_file: str
    source_row: NDArray[np.int64]
    """Each row's index in its file, from 0. Skipped rows leave gaps."""


class BadRow(msgspec.Struct, frozen=True):
    """An input row that cannot be read or tokenized."""

    file: str
    row: int
    reason: str
    line: int | None = None
    """The line of a text format on which the row starts, from 1."""

    def __str__(self) -> str:
        place = f"row {self.row:,}" if self.line is None else f"line {self.line:,}"
        return f"{self.file}, {place}: {self.reason.rstrip('.')}"


OnBadRow = Callable[[BadRow], None]
"""Raises to stop the shard, or returns to have the row left out."""


class Counts(msgspec.Struct):
    """The tallies of a shard, or of a whole job."""

    rows_in: int = 0
    rows_out: int = 0
    rows_skipped: int = 0
    rows_null: int = 0
    rows_truncated: int = 0
    tokens: int = 0
    padding_tokens: int = 0
    truncated_tokens: int = 0
    unknown_tokens: int = 0
    dropped_characters: int = 0
    text_bytes: int = 0
