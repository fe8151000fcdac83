"""How much of each text a row keeps, and the windows that cover the rest."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tokshard.base.arrays import Integers

Strategy = Literal["longest-first", "only-first", "only-second"]


@dataclass(frozen=True, kw_only=True)
class Truncation:
    room: int
    """The tokens left for the texts, beside those of the template."""
    strategy: Strategy
    left: bool
    """Cut from the start, so that windows run from the end of the text backwards."""
    stride: int
    overflow: bool
    is_asked_for: bool = True
    """If false, the limit is the tokenizer file's, and a row that it cuts stops the job."""

    def keep(self, lengths: Integers) -> tuple[Integers, dict[int, str]]:
        """The window size for each text, and the rows that cannot be cut, with the reason.

        `lengths` and the sizes are indexed by [text of a pair, row].
        """
        excess = np.maximum(lengths.sum(axis=0) - self.room, 0)
        sizes, failures = lengths.copy(), {}
        if self.room == 0 or self.strategy == "longest-first":
            sizes = _longest_first(lengths, self.room)
        elif (target := int(self.strategy == "only-second")) >= len(lengths):
            reason = "the row is too long, and only-second truncation has no second text to cut"
            failures = dict.fromkeys(np.flatnonzero(excess).tolist(), reason)
        else:
            sizes[target] -= excess
            reason = f"the row is too long, and {self.strategy} truncation would empty its text"
            emptied = (excess > 0) & (sizes[target] <= 0)
            failures = dict.fromkeys(np.flatnonzero(emptied).tolist(), reason)

        stuck = ((sizes < lengths) & (sizes > 0) & (sizes <= self.stride)).any(axis=0)
        reason = f"a text's window would be no longer than the stride of {self.stride:,} tokens"
        failures |= dict.fromkeys(np.flatnonzero(stuck).tolist(), reason)
        return sizes, failures

    def count_windows(self, lengths: Integers, sizes: Integers) -> Integers:
        """With no room at all, a text has an empty first window and is whole in the second."""
        further = -((sizes - lengths) // np.maximum(sizes - self.stride, 1))
        return 1 + np.where(sizes == 0, lengths > 0, further)

    def window(
        self, lengths: Integers, sizes: Integers, index: Integers
    ) -> tuple[Integers, Integers]:
        """Where each text's window of this index starts, and how long it is."""
        skipped = index * np.maximum(sizes - self.stride, 0)
        size = np.where((sizes == 0) & (index > 0), lengths, np.minimum(sizes, lengths - skipped))
        return (lengths - skipped - size if self.left else skipped), size


def _longest_first(lengths: Integers, room: int) -> Integers:
    if len(lengths) == 1:
        return np.minimum(lengths, room)
    # The shorter text, or the first of two equal ones, gets half the room at most.
    first_is_shorter = lengths[0] <= lengths[1]
    shorter = np.minimum(lengths.min(axis=0), room // 2)
    longer = np.minimum(lengths.max(axis=0), room - shorter)
    return np.where(first_is_shorter, [shorter, longer], [longer, shorter])


def pair_windows(counts: list[Integers], window: Integers) -> list[Integers]:
    """For each text of a pair, which of its own windows stands in the row's window `window`.

    The order is the reference's. With 3 windows of A and 2 of B it is A0 B0; then each later A with
    each B (A1 B0, A1 B1, A2 B0, A2 B1); then A0 with each later B (A0 B1).
    """
    indices = []
    for position in reversed(range(1, len(counts))):
        count = counts[position]
        crossed = (np.prod(counts[:position], axis=0) - 1) * count
        is_crossed = (window > 0) & (window <= crossed)
        indices.append(np.where(is_crossed, (window - 1) % count, np.maximum(window - crossed, 0)))
        window = np.where(is_crossed, (window - 1) // count + 1, 0)
    return [window, *reversed(indices)]
