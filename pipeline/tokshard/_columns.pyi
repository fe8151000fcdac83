from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

def splice(
    source: NDArray[Any],
    starts: NDArray[np.int64],
    lengths: NDArray[np.int64],
    fills: NDArray[Any],
    out: NDArray[Any],
) -> None: ...
def splice_many(
    out: NDArray[Any],
    sources: Sequence[NDArray[Any]],
    source_of_run: NDArray[np.int64],
    starts: NDArray[np.int64],
    lengths: NDArray[np.int64],
) -> None: ...
def best_fit(sizes: NDArray[np.int64], capacity: int, rows: NDArray[np.int64]) -> None: ...
def count_characters(
    bytes: NDArray[np.int8], starts: NDArray[np.int64], counts: NDArray[np.int64]
) -> None: ...
def measure_texts(texts: list[str | None], starts: NDArray[np.int64]) -> None: ...
def join_texts(texts: list[str | None], out: NDArray[np.uint8]) -> None: ...
def unescape_strings(
    values: list[Any], starts: NDArray[np.int32], out: NDArray[np.uint8]
) -> None: ...
def encode_levels(lengths: NDArray[np.int32], pairs: bool, /) -> bytes: ...
def encode_deltas(values: Sequence[NDArray[np.int32]], /) -> bytes: ...
def encode_positions(
    row_lengths: NDArray[np.int32],
    sequence_counts: NDArray[np.int32],
    sequence_lengths: NDArray[np.int32],
    /,
) -> bytes: ...
def decode_lengths(levels: NDArray[np.uint8], /) -> bytes:
    """The rows' lengths, as int32."""

def decode_deltas(encoded: NDArray[np.uint8], values: NDArray[np.int32]) -> None: ...
def decode_ids(values: NDArray[np.uint8], dictionary: NDArray[Any], ids: NDArray[Any]) -> None: ...
def last_ids(
    values: NDArray[np.uint8], dictionary: NDArray[np.int32], row_lengths: NDArray[np.int32], /
) -> bytes:
    """As int32, of the rows that are not empty."""

class Dictionary:
    def encode_ids(self, ids: Sequence[NDArray[np.int32]], /) -> bytes: ...
    def encode_runs(self, values: Sequence[NDArray[np.int8]], /) -> bytes: ...
    def values(self) -> bytes: ...

class WordFinder:
    def __init__(
        self,
        bytes: NDArray[np.uint8],
        starts: NDArray[np.int64],
        characters: NDArray[np.uint32],
        long_folds: NDArray[np.uint32],
        /,
    ) -> None: ...
    def find(
        self, ids: NDArray[Any], starts: NDArray[np.int64], word_starts: NDArray[np.int64]
    ) -> bytes:
        """A uint32 for each word."""

def band_keys(
    words: NDArray[np.uint32], starts: NDArray[np.int64], band_bins: int, keys: NDArray[np.uint64]
) -> None: ...
def count_runs(one: NDArray[np.uint32], other: NDArray[np.uint32], /) -> tuple[int, int]:
    """The runs of five words that the two texts share, and those that they have together."""

class PassageIndex:
    def __init__(self, words: NDArray[np.uint32], starts: NDArray[np.int64], /) -> None: ...
    def find(
        self,
        words: NDArray[np.uint32],
        starts: NDArray[np.int64],
        passages: NDArray[np.int64],
        shares: NDArray[np.float64],
    ) -> None: ...
