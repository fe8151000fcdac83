"""The tokenizing kernel, built from pipeline/kernel/engine."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Buffer

from tokshard.engine.program import CharTable, MergeTable, Program, Rewrite, Strings

class RowFailure(Exception): ...
class BadTable(ValueError): ...

class Encoder:
    def __init__(
        self, program: Program, *, cache: bool, cuts: bool, vector: bool, working_bytes: int
    ) -> None: ...
    @property
    def abandoned(self) -> bool:
        """Whether this process was forked while a thread was in `encode`. Make another, if so."""

    def encode(
        self,
        data: Buffer,
        starts: NDArray[np.int64],
        ends: NDArray[np.int64],
        *,
        offsets: str | None,
        word_ids: bool,
        opening_offsets: bool,
        wrapped_after: int,
        plain_special: bool,
        plain_starts: NDArray[np.int64],
        plain_ends: NDArray[np.int64],
        prefix: Sequence[int],
        suffix: Sequence[int],
    ) -> tuple[
        NDArray[np.int64],
        NDArray[np.int32],
        NDArray[np.int32] | None,
        NDArray[np.int32] | None,
        NDArray[np.int32] | None,
        NDArray[np.int32],
        list[tuple[int, str]],
        list[tuple[int, int]],
    ]:
        """Encodes the rows `data[start:end]` into the fields of `Tokens`, with offsets flat."""

def invalid_utf8_rows(data: Buffer, offsets: NDArray[np.int32 | np.int64]) -> NDArray[np.int64]:
    """Each i for which `data[offsets[i]:offsets[i + 1]]` is not UTF-8, in order.

    Raises ValueError if the offsets are out of order, or outside `data`.
    """

def normalize(operations: Sequence[Rewrite], texts: Sequence[str]) -> list[str]:
    """Raises RowFailure."""

def build_trie(keys: Strings, values: Buffer) -> bytes:
    """`values` holds a uint32 for each key. Each builder raises BadTable past its limits."""

def build_unigram(tokens: Strings, scores: Buffer) -> tuple[bytes, bytes, bytes]:
    """The first fields of `Unigram`. `scores` holds a float64 for each token."""

def build_merge_table(triples: Buffer) -> tuple[int, bytes, bytes, bytes]:
    """The fields of `MergeTable`, from each merge's left, right and result id, as uint32."""

def final_pairs(table: MergeTable, alphabet: CharTable, tokens: Strings) -> bytes:
    """For each token, as int32: the two ids whose merge makes it of its own text, or -1 twice."""
