"""Takes the rows of a stream up to a position, and later goes on from there."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokshard.base.arrays import starts_of

Batch = TypeVar("Batch", bound=Any)
"""Rows that can be sliced."""


class Tape(Generic[Batch]):
    """A row's position is the sum of the sizes of the rows before it."""

    def __init__(
        self, batches: Iterator[Batch], sizes: Callable[[Batch], NDArray[np.int64]]
    ) -> None:
        self._batches = batches
        self._sizes = sizes
        self._position = 0
        self._held: Batch | None = None

    def between(self, start: int, stop: int) -> Iterator[Batch]:
        """The rows that start from `start` up to `stop`. Earlier ones are passed over."""
        for _ in self._until(start):
            pass
        return self._until(stop)

    def _until(self, stop: int) -> Iterator[Batch]:
        while self._position < stop:
            batch = next(self._batches, None) if self._held is None else self._held
            self._held = None
            if batch is None:
                return
            if stop < sys.maxsize:  # Nothing follows the last portion, so it needs no position.
                starts = self._position + starts_of(self._sizes(batch))
                count = int(starts[:-1].searchsorted(stop))
                self._position = int(starts[count])
                if count < len(starts) - 1:
                    batch, self._held = batch[:count], batch[count:]
            yield batch
