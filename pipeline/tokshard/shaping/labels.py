"""Works out `labels` for the tokens of whole texts, before any is cut."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokshard.base.arrays import FILL, Integers, splice
from tokshard.base.columns import NO_LOSS
from tokshard.engine.tokens import Tokens


def labels_of_words(word_starts: Integers, word_labels: NDArray[Any]) -> NDArray[np.int32]:
    """A word's first token gets its label."""
    labels = np.full(word_starts[-1], NO_LOSS, np.int32)
    has_tokens = np.diff(word_starts) > 0
    labels[word_starts[:-1][has_tokens]] = word_labels[has_tokens]
    return labels


def labels_of_ranges(tokens: Tokens, ranges: Integers, added_ids: NDArray[Any]) -> NDArray[Any]:
    """A token has loss if its offsets overlap one of the `ranges`: rows, starts and ends, in order.

    An added token that begins before its range has none. It is a header that has swallowed the
    whitespace with which the answer begins.
    """
    assert tokens.offsets is not None
    ids, ranges = tokens.ids, ranges[ranges[:, 1] < ranges[:, 2]]
    if not len(ids):
        return ids
    rows, starts, ends = ranges.T
    offsets, bounds = tokens.offsets, (tokens.starts[rows], tokens.starts[rows + 1])

    def start_of(places: Integers) -> NDArray[Any]:
        start, end = offsets.take(places, axis=0, mode="clip").T
        first: NDArray[Any] = start - (start == end)  # Trimming has left a space's token empty.
        return first

    firsts = _bisect(*bounds, lambda at: offsets.take(2 * at + 1, mode="clip") > starts)
    firsts += (start_of(firsts) < starts) & np.isin(ids.take(firsts, mode="clip"), added_ids)
    firsts = np.minimum(firsts, bounds[1])
    stops = _bisect(*bounds, lambda at: start_of(at) >= ends)

    # The batch is now stretches without loss and with loss, in turn.
    borders = np.r_[0, np.column_stack([firsts, stops]).ravel(), len(ids)]
    borders = np.minimum(np.maximum.accumulate(borders), len(ids))
    run_starts = borders[:-1].copy()
    run_starts[::2] = FILL
    return splice(ids, run_starts, np.diff(borders), NO_LOSS)


def _bisect(low: Integers, high: Integers, is_past: Callable[[Integers], NDArray[Any]]) -> Integers:
    """Many searches at once, each for the first place from `low` up to `high` that `is_past`."""
    while (is_open := low < high).any():
        middle = (low + high) // 2
        goes_down = is_past(middle) | ~is_open
        low, high = np.where(goes_down, low, middle + 1), np.where(goes_down, middle, high)
    return low
