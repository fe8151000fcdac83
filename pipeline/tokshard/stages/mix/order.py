"""The order of a set, and its hold-out. Every later release must give the same for the same seed.

A key is a number of 64 bits. Document `d` of a source has the `d + 1`st output of SplitMix64
(Steele, Lea and Flood, 2014), started from the XXH3-64 of the text "PURPOSE SEED EPOCH SOURCE".
Each epoch has keys of its own, so sorting by them shuffles all the copies uniformly.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokshard.base.arrays import Integers
from tokshard.stages.mix.decisions import Quota
from tokshard.stages.mix.values import Tags, Values

Keys = NDArray[np.uint64]
KEY_COUNT = 1 << 64


def splitmix(text: str, documents: Integers) -> Keys:
    keys = (documents + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    keys += np.uint64(xxhash.xxh3_64_intdigest(text.encode()))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(factor)
    keys ^= keys >> np.uint64(31)
    return keys


def is_held_out(ids: NDArray[Any], starts: Integers, share: float) -> NDArray[np.bool_]:
    """By the XXH3-64 of each document's ids, as little-endian int32, and by nothing else."""
    data = np.ascontiguousarray(ids, "<i4").view(np.uint8).data
    hashes = (xxhash.xxh3_64_intdigest(data[a:b]) for a, b in pairwise((4 * starts).tolist()))
    limit = np.uint64(int(Fraction(str(share)) * KEY_COUNT))
    return np.fromiter(hashes, np.uint64, len(starts) - 1) < limit


@dataclass(frozen=True)
class Order:
    seed: int
    shuffle: bool
    names: list[str]
    documents: list[int]
    """How many each source has."""

    def choice_keys(self, source: int, documents: Integers) -> Keys:
        """A part of an epoch takes the documents with the lowest of these keys."""
        if self.shuffle:
            return splitmix(f"choice {self.seed} 0 {self.names[source]}", documents)
        return _spread(documents, self.documents[source])

    def copies_so_far(
        self, quota: Quota, source: int, documents: Integers, values: Values
    ) -> Integers:
        """How often each training document has come, at least, once the quota is filled."""
        of_values = [quota.of_value(name) for name in values.names]
        epochs = np.array([each.whole_epochs for each in of_values], np.int64)[values.indexes]
        limits = np.array([each.choice_limit for each in of_values], np.uint64)
        if limits.any():
            epochs += self.choice_keys(source, documents) < limits[values.indexes]
        return epochs

    def copies(
        self,
        quotas: list[Quota],
        source: int,
        documents: Integers,
        splits: NDArray[Any],
        tags: Tags,
    ) -> Iterator[tuple[Integers, Keys]]:
        """For each epoch: which of these documents it takes, by their index here, and their keys.

        A document of any split but the first, which is for training, comes once.
        """
        so_far = self.copies_so_far(quotas[source], source, documents, tags.values)
        starts, stops = np.where(splits == 0, [tags.earlier_copies, so_far], [[0], [1]])
        for epoch in range(starts.min(initial=stops.max(initial=0)), stops.max(initial=0)):
            if len(taken := np.flatnonzero((starts <= epoch) & (epoch < stops))):
                yield taken, self._keys(quotas, source, epoch, documents[taken])

    def _keys(self, quotas: list[Quota], source: int, epoch: int, documents: Integers) -> Keys:
        if self.shuffle:
            return splitmix(f"order {self.seed} {epoch} {self.names[source]}", documents)
        places = [n * (q.whole_epochs + 1) for n, q in zip(self.documents, quotas, strict=True)]
        first = sum(places[:source]) + epoch * self.documents[source]
        return _spread(first + documents, sum(places))


def _spread(places: Integers, count: int) -> Keys:
    """Keys that rise with the places, and cover the range of keys evenly."""
    return places.astype(np.uint64) * np.uint64((KEY_COUNT - 1) // count)
