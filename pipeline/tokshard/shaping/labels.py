"""Works out `labels` for the tokens of whole texts, before any is cut."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokshard.engine.tokens import Tokens
from tokshard.tables.arrays import FILL, Integers, repeat, splice
from tokshard.tables.columns import NO_LOSS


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
    # With the row in the upper half, places rise through the whole batch.
    rows = repeat(np.arange(len(tokens.starts) - 1) << 32, np.diff(tokens.starts), np.int64)
    token_starts, token_ends = rows + tokens.offsets[:, 0], rows + tokens.offsets[:, 1]
    token_starts -= token_starts == token_ends  # Trimming has left a space's token empty.
    starts, ends = (ranges[:, 0] << 32) + ranges[:, 1], (ranges[:, 0] << 32) + ranges[:, 2]
    firsts = token_ends.searchsorted(starts, "right")
    begins_before = token_starts.take(firsts, mode="clip") < starts
    firsts += begins_before & np.isin(ids.take(firsts, mode="clip"), added_ids)
    stops = token_starts.searchsorted(ends)

    # The batch is now stretches without loss and with loss, in turn.
    borders = np.r_[0, np.column_stack([firsts, stops]).ravel(), len(ids)]
    borders = np.minimum(np.maximum.accumulate(borders), len(ids))
    run_starts = borders[:-1].copy()
    run_starts[::2] = FILL
    return splice(ids, run_starts, np.diff(borders), NO_LOSS)
