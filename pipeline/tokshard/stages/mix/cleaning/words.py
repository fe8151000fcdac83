"""Folds token ids into words, without case, spacing or punctuation.

A word is a run of letters, marks and figures. In a script that is written without spaces, each
character is a word. The Unicode tables are the project's own, so no library's version shows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard import _columns
from tokshard.base.arrays import Integers, flat_values, lengths_of, splice, starts_of
from tokshard.engine import unicode
from tokshard.engine.spelling import SPACE

_WITHOUT_SPACES = (
    *("han", "hiragana", "katakana", "bopomofo", "yi", "thai", "lao", "khmer", "myanmar"),
    *("taile", "newtailue", "taitham", "taiviet", "javanese", "balinese"),
)
# The flags of `WordFinder` in kernel/columns/words.h.
_IS_WHOLE_WORD, _FOLDS_TO_SEVERAL = 1 << 31, 1 << 30


class Texts(NamedTuple):
    """Several texts back to back, as ids, bytes or words."""

    values: NDArray[Any]
    starts: Integers
    """Where each text starts, and where the last ends."""

    @classmethod
    def of_bytes(cls, texts: Sequence[bytes]) -> "Texts":
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        return cls(np.frombuffer(b"".join(texts), np.int8), starts_of(lengths))

    @classmethod
    def of_lists(cls, column: pa.Array) -> "Texts":
        return cls(flat_values(column), starts_of(lengths_of(column)))

    @property
    def lengths(self) -> Integers:
        return np.diff(self.starts)

    def take(self, texts: Integers) -> "Texts":
        lengths = self.starts[texts + 1] - self.starts[texts]
        signed = self.values.view(f"i{self.values.itemsize}")
        values = splice(signed, self.starts[texts], lengths, 0).view(self.values.dtype)
        return Texts(values, starts_of(lengths))

    def followed_by(self, other: "Texts") -> "Texts":
        """Each text, and then the same text of `other`."""
        if not len(other.values):
            return self
        values = np.concatenate([self.values, other.values])
        starts = np.column_stack([self.starts[:-1], len(self.values) + other.starts[:-1]])
        lengths = np.column_stack([self.lengths, other.lengths])
        joined = splice(values.view(f"i{values.itemsize}"), starts, lengths, 0)
        return Texts(joined.view(values.dtype), starts_of(lengths.sum(axis=1)))

    def widened(self) -> "Texts":
        """Ids as int32, although they may have been held in 16 bits."""
        return Texts(self.values.view(f"u{self.values.itemsize}").astype(np.int32), self.starts)


@dataclass(frozen=True)
class Speller:
    """Turns ids into bytes or words. An id outside the vocabulary is a space."""

    spellings: Texts
    """By id, and then a space."""

    @classmethod
    def of(cls, spellings: list[bytes]) -> "Speller":
        return cls(Texts.of_bytes([*spellings, SPACE]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Speller, (self.spellings,)

    def bytes_of(self, ids: Texts) -> Texts:
        unsigned = ids.values.view(f"u{ids.values.itemsize}").astype(np.int64)
        spelled = self.spellings.take(np.minimum(unsigned, len(self.spellings.starts) - 2))
        return Texts(spelled.values, spelled.starts[ids.starts])

    def words_of(self, ids: Texts) -> Texts:
        """Each word is a hash of 32 bits."""
        starts = np.empty(len(ids.starts), np.int64)
        words = self._finder.find(ids.values, ids.starts, starts)
        return Texts(np.frombuffer(words, np.uint32), starts)

    @cached_property
    def _finder(self) -> _columns.WordFinder:
        data, starts = self.spellings
        return _columns.WordFinder(data.view(np.uint8), starts, *_folding())


@cache
def byte_speller() -> Speller:
    """For texts that are bytes already."""
    return Speller.of([bytes([byte]) for byte in range(256)])


@cache
def _folding() -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """The two tables of `WordFinder`. A letter folds to the lowest code point among its cases."""
    in_words = _union("l", "m", "n")
    table = np.zeros(int(in_words.bounds[-1]), np.uint32)
    for start, stop in in_words.ranges():
        table[start:stop] = np.arange(start, stop)
    for start, stop in (in_words & _union(*_WITHOUT_SPACES)).ranges():
        table[start:stop] |= np.uint32(_IS_WHOLE_WORD)
    for point, cases in unicode.case_classes().items():
        if table[point]:
            table[point] = min(cases)
    long_folds: list[int] = []
    for point, folded in unicode.long_case_folds().items():
        long_folds += [*table[list(folded)].tolist(), 0]
        table[point] = _FOLDS_TO_SEVERAL | (len(long_folds) - len(folded) - 1)
    # Turkish has a dotless i, whose capital is I, and a dotted capital, whose small letter is i.
    table[[0x130, 0x131]] = table[ord("i")]
    return table, np.array(long_folds, np.uint32)


def _union(*properties: str) -> unicode.CharSet:
    return reduce(or_, filter(None, map(unicode.regex_property, properties)))
