"""Divides the code points into the few classes that a pattern can tell apart.

A set of classes is an int with one bit for each, called a mask.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tokshard.engine.unicode import CODE_POINTS, CharSet

MAX_CLASSES = 8_000


def bits(mask: int) -> Iterator[int]:
    """The positions of the ones in `mask`, from the lowest."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


class Alphabet:
    """Code points from `starts[i]` up to the next start are of the class `ids[i]`."""

    def __init__(self, sets: Sequence[CharSet]) -> None:
        # Sweep upwards, keeping one bit for each set that holds the current code point.
        flips: defaultdict[int, int] = defaultdict(int, {0: 0})
        for index, members in enumerate(sets):
            for bound in members.bounds.tolist():
                flips[bound] ^= 1 << index
        flips.pop(CODE_POINTS, None)
        starts, ids, inside = sorted(flips), [], 0
        classes: dict[int, int] = {}
        for start in starts:
            inside ^= flips[start]
            ids.append(classes.setdefault(inside, len(classes)))

        self.starts = np.array(starts, np.uint32)
        self.ids = np.array(ids, np.intp)
        self.size = len(classes)
        self._examples = self.starts[np.unique(self.ids, return_index=True)[1]]
        self._masks: dict[CharSet, int] = {}

    def mask(self, members: CharSet) -> int:
        """The classes that make up one of the sets."""
        if members not in self._masks:
            packed = np.packbits(members.contains_each(self._examples), bitorder="little")
            self._masks[members] = int.from_bytes(packed.tobytes(), "little")
        return self._masks[members]
