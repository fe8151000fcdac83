"""Finds the documents that are like an earlier one which is kept.

Documents that share a band key form a *group*. A document's candidates are the first of each of
its groups, and the `NEIGHBOURS` just before it. So a group of any size costs a few comparisons for
each member. If a candidate is alike but has been removed, the document that it lost to is tried
next. Nothing else follows from a likeness, so a chain of neighbours cannot wipe out a source.
"""

import contextlib
from collections.abc import Iterator
from itertools import pairwise
from operator import attrgetter
from typing import BinaryIO, NamedTuple

import numpy as np

from tokshard import _columns
from tokshard.base.arrays import Integers
from tokshard.stages.mix.cleaning.channels import Channel
from tokshard.stages.mix.cleaning.exchange import Records, grouped, joined, read_range
from tokshard.stages.mix.cleaning.rows import OWN_SPLIT
from tokshard.stages.mix.cleaning.signing import BAND_KEYS
from tokshard.stages.mix.cleaning.verdicts import (
    IN_OTHER_SPLIT,
    KEPT,
    NEAR,
    NO_MATCH,
    UNDECIDED,
    Context,
    Drafts,
    share_among_windows,
)
from tokshard.stages.mix.cleaning_plan import file_path

NEIGHBOURS = 2
PAIRS, _CANDIDATE_BITS = Channel("paired", np.dtype("<i8")), 48
"""A pair is one number: a document's row in its page, and then its candidate's position."""
_CACHED_WORDS, _OPEN_FILES = 1 << 24, 64


def pair(context: Context, sector: int, draft: Drafts) -> None:
    """Writes the candidates that this sector of the keys gives, in the slot of each page."""
    positions, writer = context.positions, PAIRS.writer(context, sector, draft)
    batches = BAND_KEYS.reader(context, sector).read_in_turn()
    for records, repeats, firsts in grouped(batches, remembered=NEIGHBOURS):
        members = records["position"]
        for distance in range(NEIGHBOURS + 1):
            own = repeats[repeats - distance > firsts]
            candidates = members[own - distance if distance else firsts]
            pages = positions.pages_of(members[own])
            rows = members[own] - positions.page_starts[pages]
            writer.add(rows << _CANDIDATE_BITS | candidates, pages)
    writer.close()


class _Document(NamedTuple):
    """The fields of a `VERDICT`, in their order, and then where the document is."""

    fate: int
    match: int
    similarity: float
    side: int
    tokens: int
    is_later_window: bool
    first_word: int
    counted_words: int
    doubtful_words: int
    position: int
    source: int
    stretch: int
    rank: int


def settle(context: Context, stretch: int, repeat: int, draft: Drafts) -> int:
    """Decides all that it can in this stretch. Returns how many documents must still wait."""
    positions, verdicts = context.positions, context.verdicts_of(stretch)
    start, pages = positions.stretch(stretch).start, positions.pages_in(stretch)
    reader = PAIRS.reader(context, stretch)
    with contextlib.closing(_Judge(context, verdicts, start)) as judge:
        for page in pages:
            page_start, page_stop = positions.page_starts[page : page + 2]
            fates = verdicts["fate"][page_start - start : page_stop - start]
            if not (fates == UNDECIDED).any():
                continue
            # Near copies share most bands, so most pairs come many times.
            pairs = _distinct(reader.read_whole(page))
            pairs = pairs[fates[pairs >> _CANDIDATE_BITS] == UNDECIDED]
            rows, candidates = np.divmod(pairs, 1 << _CANDIDATE_BITS)
            fates[fates == UNDECIDED] = KEPT  # unless it has a candidate
            fates[rows] = UNDECIDED
            judge.decide(page_start + rows, candidates)
    share_among_windows(verdicts)
    draft(file_path("settled", stretch, "verdicts", repeat)).write(verdicts.view(np.uint8).data)
    return int(np.count_nonzero(verdicts["fate"] == UNDECIDED))


def _distinct(values: Integers) -> Integers:
    """Like `np.unique`, whose hash table is many times as slow as a sort."""
    values = np.sort(values)
    return values[np.flatnonzero(np.diff(values, prepend=-1))]


class _Judge:
    """Fills in a stretch's table of verdicts, in order."""

    def __init__(self, context: Context, verdicts: Records, start: int) -> None:
        self._context, self._verdicts, self._start = context, verdicts, start
        self._threshold = context.cleaning.similarity
        self._documents: dict[int, _Document] = {}
        self._words: dict[int, bytes] = {}
        self._cached_words = 0
        self._files: dict[int, BinaryIO] = {}

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def decide(self, positions: Integers, candidates: Integers) -> None:
        """The two arrays make pairs of a document and a candidate, in rising order."""
        self._documents = {}
        self._look_up(_distinct(np.concatenate([positions, candidates])))
        starts = np.flatnonzero(np.diff(positions, prepend=-1))
        for start, stop in pairwise([*starts.tolist(), len(positions)]):
            document = self._documents[int(positions[start])]
            fate, match, similarity = self._judgement(document, candidates[start:stop].tolist())
            document = document._replace(fate=fate, match=match, similarity=similarity)
            self._documents[document.position] = document
            self._verdicts[document.position - self._start] = document[:-4]

    def _judgement(self, document: _Document, positions: list[int]) -> tuple[int, int, float]:
        """The document's fate, its match, and their similarity."""
        candidates = [self._documents[each] for each in positions]
        candidates.sort(key=attrgetter("rank"))
        if document.match != NO_MATCH:  # An earlier round has tried those before the match.
            del candidates[: candidates.index(self._documents[document.match])]
        for candidate in candidates:
            for other, similarity in self._alike(document, candidate):
                if other.fate == UNDECIDED:
                    return UNDECIDED, other.position, similarity
                if other.fate == KEPT:
                    is_copy = other.side != OWN_SPLIT and self._shares_scope(document, other)
                    return NEAR if is_copy else IN_OTHER_SPLIT, other.position, similarity
        return KEPT, NO_MATCH, 0

    def _alike(self, document: _Document, other: _Document) -> Iterator[tuple[_Document, float]]:
        """The other document if it is alike, and then the one that it lost to, if that is too."""
        while self._shares_scope(document, other) or document.side != other.side:
            is_known = other.position == document.match
            similarity = document.similarity if is_known else self._similarity(document, other)
            if similarity < self._threshold:
                return
            yield other, similarity
            if other.match not in self._documents:
                self._look_up(np.array([other.match]))
            other = self._documents[other.match]

    def _shares_scope(self, one: _Document, other: _Document) -> bool:
        return one.source == other.source or not self._context.cleaning.within_sources

    def _similarity(self, one: _Document, other: _Document) -> float:
        ours, theirs = self._words_of(one), self._words_of(other)
        shared, together = _columns.count_runs(
            ours[: one.counted_words], theirs[: other.counted_words]
        )
        if one.doubtful_words or other.doubtful_words:
            in_both, in_either = _columns.count_runs(
                ours[one.counted_words :], theirs[other.counted_words :]
            )
            together += in_either - in_both
        return shared / together

    def _words_of(self, document: _Document) -> Records:
        if document.position not in self._words:
            count = document.counted_words + document.doubtful_words
            # Even a short document takes the room of an entry.
            self._cached_words += count + 32
            if self._cached_words > _CACHED_WORDS:
                self._words, self._cached_words = {}, count
            start = 4 * document.first_word
            file = self._file_of_words(document.stretch)
            self._words[document.position] = read_range(file, start, start + 4 * count)
        return np.frombuffer(self._words[document.position], np.uint32)

    def _file_of_words(self, stretch: int) -> BinaryIO:
        if stretch not in self._files:
            if len(self._files) == _OPEN_FILES:
                self._files.pop(next(iter(self._files))).close()
            self._files[stretch] = self._context.folder.open(file_path("signed", stretch, "words"))
        return self._files[stretch]

    def _look_up(self, wanted: Integers) -> None:
        """Adds the documents at these rising positions to those that are at hand."""
        is_ours = (wanted >= self._start) & (wanted < self._start + len(self._verdicts))
        ours, others = wanted[is_ours], wanted[~is_ours]
        wanted = np.concatenate([ours, others])
        verdicts = joined(
            [self._verdicts.take(ours - self._start), self._context.verdicts_at(others)]
        )
        positions = self._context.positions
        ranks = self._context.ranks_of(wanted, verdicts["side"] == OWN_SPLIT)
        places = np.column_stack(
            [wanted, positions.sources_of(wanted), positions.stretches_of(wanted), ranks]
        )
        for verdict, place in zip(verdicts.tolist(), places.tolist(), strict=True):
            self._documents[place[0]] = _Document(*verdict, *place)
