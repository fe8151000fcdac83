"""Folds documents into words, checks them against the benchmarks, and writes their band keys."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tokshard import _columns
from tokshard.base.arrays import Integers, slices_by_weight, starts_of
from tokshard.stages.mix.cleaning.channels import Channel
from tokshard.stages.mix.cleaning.equal import matches_in
from tokshard.stages.mix.cleaning.exchange import Records, records_of
from tokshard.stages.mix.cleaning.rows import OWN_SPLIT, TRAINING, Rows, WindowShape
from tokshard.stages.mix.cleaning.verdicts import (
    EXACT,
    EXCLUDED,
    KEPT,
    NO_MATCH,
    UNDECIDED,
    VERDICT,
    Context,
    Drafts,
    share_among_windows,
)
from tokshard.stages.mix.cleaning.words import Speller, Texts
from tokshard.stages.mix.cleaning_plan import SKETCH_BINS, file_path

BAND_KEYS = Channel("signed", np.dtype([("key", "<u8"), ("position", "<i8")]))
RUN_WORDS = 5
"""As in kernel/columns/similarity.h."""

_TOKENS_AT_ONCE = 1 << 18
"""So that the words stay in the processor's cache."""


@dataclass(frozen=True, kw_only=True)
class Wording:
    """How to find the words of one output's documents."""

    speller: Speller
    unknown_id: int | None
    windows: WindowShape | None
    divide_turns: Callable[[Texts], tuple[Texts, Texts]] | None
    """For conversations: gives the words that count, and the doubtful words."""

    def counted_and_doubtful(self, ids: Texts) -> tuple[Texts, Texts]:
        if self.divide_turns:
            return self.divide_turns(ids)
        return self.speller.words_of(ids), Texts(np.empty(0, np.uint32), 0 * ids.starts)

    def is_legible(self, ids: Texts, words: Texts) -> NDArray[np.bool_]:
        """With more unknown tokens than words, too much is lost to say what a text is like."""
        if self.unknown_id is None:
            return np.ones(len(ids.lengths), np.bool_)
        places = np.flatnonzero(ids.values.view(f"u{ids.values.itemsize}") == self.unknown_id)
        unknown = np.diff(places.searchsorted(ids.starts))
        return unknown <= words.lengths


@dataclass(frozen=True)
class Passages:
    """The rows of all the benchmarks. Each worker indexes them for itself."""

    read: Sequence[tuple[Wording, Callable[[], Iterable[Texts]]]]
    """For each benchmark, what gives its rows' ids."""

    def __reduce__(self) -> tuple[object, ...]:
        return Passages, (self.read,)

    def find(self, words: Texts) -> tuple[Integers, NDArray[np.float64]]:
        """For each text: the passage that it holds, or -1, and which share of that."""
        passages, shares = np.empty(len(words.lengths), np.int64), np.empty(len(words.lengths))
        self._index.find(words.values, words.starts, passages, shares)
        return passages, shares

    @cached_property
    def _index(self) -> _columns.PassageIndex:
        words, lengths = [np.empty(0, np.uint32)], [np.empty(0, np.int64)]
        for wording, read_ids in self.read:
            for ids in read_ids():
                counted, doubtful = wording.counted_and_doubtful(ids)
                whole = doubtful.followed_by(counted)
                words.append(whole.values)
                lengths.append(whole.lengths)
        return _columns.PassageIndex(np.concatenate(words), starts_of(np.concatenate(lengths)))


class Signer:
    """Writes a stretch's first table of verdicts and, for `--dedup near`, its words and keys."""

    def __init__(
        self, context: Context, stretch: int, passages: Passages | None, draft: Drafts
    ) -> None:
        self._context, self._cleaning, self._passages = context, context.cleaning, passages
        self._start = context.positions.stretch(stretch).start
        self._is_copy, self._is_leak = np.zeros((2, len(context.positions.stretch(stretch))), bool)
        for _, matches in matches_in(context, stretch):
            rows, is_copy = matches["position"] - self._start, matches["fate"] == EXACT
            self._is_copy[rows[is_copy]] = self._is_leak[rows[~is_copy]] = True
        self._verdicts = draft(file_path("signed", stretch, "verdicts"))
        self._words_written = 0
        if self._cleaning.dedup == "near":
            self._sectors = self._cleaning.band_sectors
            self._keys = BAND_KEYS.writer(context, stretch, draft)
            self._words = draft(file_path("signed", stretch, "words"))

    def add(self, rows: Rows, wording: Wording) -> None:
        verdicts = records_of(
            VERDICT,
            len(rows),
            fate=KEPT,
            match=NO_MATCH,
            side=rows.sides,
            tokens=rows.ids.lengths,
            is_later_window=~rows.opens_document,
        )
        firsts, in_stretch = rows.borders[:-1], rows.positions - self._start
        is_gone = self._is_copy[in_stretch[firsts]]
        is_gone |= np.logical_and.reduceat(self._is_leak[in_stretch], firsts)
        ids = rows.document_ids(wording.windows)
        for documents in _batches(np.flatnonzero(~is_gone), ids):
            own = verdicts.take(firsts[documents])
            self._sign(own, rows.first_position + firsts[documents], ids.take(documents), wording)
            verdicts[firsts[documents]] = own
        share_among_windows(verdicts)
        self._verdicts.write(verdicts.view(np.uint8).data)

    def close(self) -> None:
        if self._cleaning.dedup == "near":
            self._keys.close()

    def _sign(self, verdicts: Records, positions: Integers, ids: Texts, wording: Wording) -> None:
        """Fills in the verdicts of these documents."""
        counted, doubtful = wording.counted_and_doubtful(ids)
        if self._passages:
            self._exclude(verdicts, *self._passages.find(counted))
            if wording.divide_turns:  # A question in a system prompt is a leak too.
                self._exclude(verdicts, *self._passages.find(wording.speller.words_of(ids)))
        if self._cleaning.dedup != "near":
            return
        verdicts["counted_words"], verdicts["doubtful_words"] = counted.lengths, doubtful.lengths
        words = counted.followed_by(doubtful)
        verdicts["first_word"] = self._words_written + words.starts[:-1]
        self._words.write(words.values.view(np.uint8).data)
        self._words_written += len(words.values)

        has_keys = (verdicts["fate"] == KEPT) & (counted.lengths >= RUN_WORDS)
        has_keys &= wording.is_legible(ids, counted)
        may_go = has_keys & (verdicts["side"] != OWN_SPLIT)
        verdicts["fate"][may_go] = UNDECIDED
        keys = np.empty((len(verdicts), SKETCH_BINS // self._cleaning.band_bins), np.uint64)
        _columns.band_keys(*counted, self._cleaning.band_bins, keys.reshape(-1))
        ranks = self._context.ranks_of(positions, ~may_go)
        if self._cleaning.within_sources:
            salts = 1 + self._context.positions.sources_of(positions[may_go]).astype(np.uint64)
            self._add_keys(keys[may_go] + salts[:, None], positions[may_go], ranks[may_go])
        if self._cleaning.has_other_splits or not self._cleaning.within_sources:
            self._add_keys(keys[has_keys], positions[has_keys], ranks[has_keys])

    def _exclude(self, verdicts: Records, passages: Integers, shares: NDArray[np.float64]) -> None:
        found = (shares > verdicts["similarity"]) & (verdicts["side"] == TRAINING)
        verdicts["fate"][found] = EXCLUDED
        verdicts["match"][found] = self._context.positions.rows + passages[found]
        verdicts["similarity"][found] = shares[found]

    def _add_keys(self, keys: NDArray[np.uint64], positions: Integers, ranks: Integers) -> None:
        """Each sector of the keys has a slot for each rank."""
        records = records_of(
            BAND_KEYS.dtype, keys.size, key=keys.ravel(), position=positions.repeat(keys.shape[1])
        )
        sectors = (keys % np.uint64(self._sectors)).astype(np.int64)
        self._keys.add(records, (self._cleaning.rank_count * sectors + ranks[:, None]).ravel())


def _batches(documents: Integers, ids: Texts) -> Iterator[Integers]:
    # Even an empty document takes the room of its keys.
    weights = ids.lengths[documents] + SKETCH_BINS // 4
    return (documents[some] for some in slices_by_weight(weights, _TOKENS_AT_ONCE))
