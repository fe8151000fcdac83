"""What is noted of each document as the sources are measured. The set is laid out from that."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokshard.base.arrays import Integers
from tokshard.stages.mix.plan import MixPlan
from tokshard.stages.mix.tasks import MeasureTask, SourcePart, temporary_path
from tokshard.stages.mix.values import Tags
from tokshard.storage.folder import Folder

NOTE = np.dtype([("tokens", "<i4"), ("bytes", "<u4"), ("split", "<u2")])
"""`bytes` is what the document takes in memory."""
WITHOUT_LOSS = (1 << 16) - 1
"""In place of a split, for a document that is left out since a cut has taken all its loss."""
_AT_ONCE = 1 << 19


class Noted(NamedTuple):
    """Some documents of one source."""

    source: int
    documents: Integers
    """Their rows in the source."""
    notes: NDArray[Any]
    tags: Tags

    def take(self, rows: Integers) -> "Noted":
        if len(rows) == len(self.documents):
            return self
        return Noted(self.source, self.documents[rows], self.notes[rows], self.tags.take(rows))


AllNotes = Callable[[], Iterator[Noted]]
"""Goes through the notes, in the order of the sources and their rows."""


def notes_of(tokens: Integers, sizes: Integers, splits: NDArray[Any] | int) -> NDArray[Any]:
    notes = np.empty(len(tokens), NOTE)
    notes["tokens"], notes["bytes"], notes["split"] = tokens, np.minimum(sizes, 2**32 - 1), splits
    return notes


def tags_path(task_name: str) -> str:
    return temporary_path(f"{task_name}.tags")


def read_notes(folder: Folder, plan: MixPlan) -> Iterator[Noted]:
    for task in (each for each in plan.tasks() if isinstance(each, MeasureTask)):
        with ExitStack() as stack:
            file = stack.enter_context(folder.open(temporary_path(task.part)))
            tagged = plan.has_tags and stack.enter_context(folder.open(tags_path(task.part)))
            # Tags come a part at a time. Without them, a source's small parts are taken together.
            runs = ([read] for read in task.reads) if tagged else _by_source(task.reads)
            for reads in runs:
                read, count = reads[0], sum(each.part.counts.rows_out for each in reads)
                tags = Tags.read(tagged, count) if tagged else Tags.none(count)
                for first in range(0, count, _AT_ONCE):
                    rows = np.arange(first, min(first + _AT_ONCE, count))
                    notes = np.frombuffer(file.read(len(rows) * NOTE.itemsize), NOTE)
                    yield Noted(read.source, read.first_document + rows, notes, tags.take(rows))


def _by_source(reads: list[SourcePart]) -> Iterator[list[SourcePart]]:
    return (list(own) for _, own in groupby(reads, attrgetter("source")))
