"""Brings the documents into their buckets, in one pass over the sources and maybe some more."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tokshard.base.arrays import Integers, to_arrow, to_numpy
from tokshard.stages.mix import origins
from tokshard.stages.mix.buckets import GroupReader, GroupWriter
from tokshard.stages.mix.cleaning.removals import Removals
from tokshard.stages.mix.decisions import Layout
from tokshard.stages.mix.documents import BOOKKEEPING_BYTES, DocumentReader, Documents
from tokshard.stages.mix.layout import cells_of
from tokshard.stages.mix.order import Order
from tokshard.stages.mix.phases import Tagger
from tokshard.stages.mix.pile import Pile
from tokshard.stages.mix.tasks import (
    MixReceipt,
    RegroupTask,
    ScatterTask,
    SourcePart,
    temporary_path,
)
from tokshard.stages.mix.values import Tags
from tokshard.storage.folder import Folder

# Columns that travel with a document between scattering and gathering. No user's column can have
# such a name, since `--keep` strips its names.
KEY, ORIGIN, LOST, _BUCKET = " key", " origin", " lost", " bucket"


@dataclass(frozen=True, kw_only=True)
class Scatterer:
    readers: list[DocumentReader]
    taggers: list[Tagger]
    order: Order
    layout: Layout
    removals: Removals | None

    def scatter(self, task: ScatterTask, writer: GroupWriter) -> None:
        layout = self.layout
        first_cells = np.array(layout.bucket_cells)
        for read in task.reads:
            for documents, tags in self._documents(read):
                sizes, numbers, splits = documents.sizes(), documents.numbers, documents.splits
                copies = self.order.copies(layout.quotas, read.source, numbers, splits, tags)
                for taken, keys in copies:
                    cells = cells_of(keys, splits[taken], layout.cell_bits)
                    buckets = first_cells.searchsorted(cells, "right") - 1
                    pile, _, _, lost, *_ = documents.take(taken)
                    travelling = {
                        KEY: to_arrow(keys),
                        ORIGIN: to_arrow(origins.origins_of(read.source, numbers[taken])),
                        LOST: to_arrow(lost.astype(np.int32)),
                    }
                    pile = pile.with_row_columns(travelling)
                    _add(writer, pile, buckets, task.group_size, int(sizes[taken].sum()))

    def _documents(self, read: SourcePart) -> Iterator[tuple[Documents, Tags]]:
        """Those that are not left out."""
        tags = self.taggers[read.source].tags(read.part)
        for documents in self.readers[read.source].read(read):
            documents = documents.take(np.flatnonzero(~documents.has_lost_its_loss))
            if self.removals:
                documents = documents.take(self.removals.kept_among(read.source, documents.numbers))
            yield documents, tags.take(documents.numbers - read.first_document)


def regroup(
    task: RegroupTask, folder: Folder, scattered: Mapping[str, MixReceipt], writer: GroupWriter
) -> None:
    """`scattered` has the receipts of the pass before."""
    group, (lot, lots) = range(task.group, task.group + 1), task.lot
    paths = files_with(group, scattered)
    own = paths[len(paths) * lot // lots : len(paths) * (lot + 1) // lots]
    for block, size in GroupReader(folder, own, group).read(task.group):
        buckets = to_numpy(block.per_row.pop(_BUCKET)).astype(np.int64)
        size += len(block) * BOOKKEEPING_BYTES
        _add(writer, Pile.of(block), buckets, task.group_size, size)


def files_with(groups: range, scattered: Mapping[str, MixReceipt]) -> list[str]:
    """The files that may hold documents of these groups."""
    return [
        temporary_path(name)
        for name, receipt in scattered.items()
        if any(start < groups.stop and groups.start < stop for start, stop in receipt.groups)
    ]


def _add(writer: GroupWriter, pile: Pile, buckets: Integers, group_size: int, size: int) -> None:
    if group_size > 1:
        pile = pile.with_row_columns({_BUCKET: to_arrow(buckets.astype(np.int32))})
    writer.add(pile, buckets // group_size, size)
