"""A source's rows as cleaning sees them, and the texts of the documents that they make."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tokshard.base.arrays import Integers, splice, starts_of
from tokshard.stages.mix.cleaning.words import Texts

# The *side* of a row: for training, held out by this mix, or in another split of its source.
TRAINING, HELD_OUT, OWN_SPLIT = range(3)

_NO_TOKEN = -1
"""An id outside the vocabulary ends a word."""


@dataclass(frozen=True, kw_only=True)
class WindowShape:
    """How `run --overflow` has cut a source's documents into rows."""

    stride: int
    runs_backwards: bool
    template_tokens: tuple[int, int] | None
    """How many tokens stand before and after the text in each window. None for pairs of texts."""


@dataclass(frozen=True, kw_only=True)
class Rows:
    """Whole documents of one split of a source, as the set would hold them."""

    source: int
    first_position: int
    ids: Texts
    other_ids: list[Texts]
    """Such as each row's target."""
    sides: NDArray[np.uint8]
    opens_document: NDArray[np.bool_]
    """False for a window after its document's first."""

    def __len__(self) -> int:
        return len(self.sides)

    @property
    def positions(self) -> Integers:
        return np.arange(self.first_position, self.first_position + len(self))

    @cached_property
    def borders(self) -> Integers:
        """Each document's first row, and where the last document ends."""
        return np.append(np.flatnonzero(self.opens_document), len(self))

    @cached_property
    def document_of_row(self) -> Integers:
        return np.repeat(np.arange(len(self.borders) - 1), np.diff(self.borders))

    def document_ids(self, windows: WindowShape | None) -> Texts:
        """A text for each document, with its windows joined again and its other ids after them."""
        texts = self.ids if windows is None else self._rejoined(windows)
        for other in self.other_ids:
            count = len(texts.lengths)
            spaces = Texts(np.full(count, _NO_TOKEN, np.int32), np.arange(count + 1))
            own = other.take(self.borders[:-1])
            texts = texts.widened().followed_by(spaces).followed_by(own.widened())
        return texts

    def _rejoined(self, windows: WindowShape) -> Texts:
        borders, document = self.borders, self.document_of_row
        rows = np.arange(len(self))
        if windows.runs_backwards:
            rows = borders[document] + borders[document + 1] - 1 - rows
        starts, stops = self.ids.starts[rows], self.ids.starts[rows + 1]
        head, tail = windows.template_tokens or (
            self._shared_tokens(starts, stops - starts, 1),
            self._shared_tokens(stops - 1, stops - starts, -1),
        )
        closes_document = np.append(self.opens_document[1:], True)
        starts = np.minimum(starts + ~self.opens_document * (head + windows.stride), stops)
        lengths = np.maximum(stops - ~closes_document * tail - starts, 0)
        return Texts(splice(self.ids.values, starts, lengths, 0), starts_of(lengths)[borders])

    def _shared_tokens(self, ends: Integers, lengths: Integers, direction: int) -> Integers:
        """For each row, how many tokens all its document's windows share, going in from one end.

        Those are the template's tokens, and the text of a pair that was not cut.
        """
        firsts, document = self.borders[:-1], self.document_of_row
        shared = np.zeros(len(firsts), np.int64)
        goes_on, step = np.diff(self.borders) > 1, 0
        while (goes_on := goes_on & (np.minimum.reduceat(lengths, firsts) > step)).any():
            ids = self.ids.values.take(ends + direction * step, mode="clip")
            goes_on &= np.logical_and.reduceat(ids == ids[firsts][document], firsts)
            shared += goes_on
            step += 1
        return shared[document]
