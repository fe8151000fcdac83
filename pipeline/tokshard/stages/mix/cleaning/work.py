"""What a worker does for one task of the cleaning."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokshard.stages.mix.cleaning import equal, listing, near
from tokshard.stages.mix.cleaning.rows import HELD_OUT, OWN_SPLIT, TRAINING, Rows
from tokshard.stages.mix.cleaning.signing import BAND_KEYS, Passages, Signer, Wording
from tokshard.stages.mix.cleaning.verdicts import Context, Drafts
from tokshard.stages.mix.cleaning.words import Texts
from tokshard.stages.mix.documents import DocumentReader, Documents
from tokshard.stages.mix.tasks import CleaningTask, MeasureTask, SourcePart

_DOCUMENTS_AT_ONCE = 1 << 16
_CHANNELS = equal.KEYS, equal.MATCHES, BAND_KEYS, near.PAIRS


@dataclass(frozen=True)
class Cleaner:
    context: Context
    readers: list[DocumentReader]
    wordings: list[Wording] = field(default_factory=list)
    """One for each source. Like the passages, they are there only in the round that signs."""
    passages: Passages | None = None

    def measure(self, task: MeasureTask, draft: Drafts) -> Iterator[NDArray[Any]]:
        """Gives the notes that `DocumentReader.measure` would, and writes the keys on the way."""
        if not self.context.cleaning.needs_digests:
            for read in task.reads:
                yield from self.readers[read.source].measure(read)
            return
        keys = equal.KeyWriter(self.context, task.number, draft)
        for read in task.reads:
            for documents in self.readers[read.source].for_measuring().read(read):
                for rows in self._rows_of(read, documents):
                    keys.add(rows)
                yield documents.notes()
        keys.close()

    def run(self, task: CleaningTask, draft: Drafts) -> dict[str, Any]:
        """Returns what the task's receipt is to say."""
        match task.step:
            case "matched":
                equal.match(self.context, task.number, draft)
            case "signed":
                self._sign(task, draft)
            case "paired":
                near.pair(self.context, task.number, draft)
            case "settled":
                return {"undecided": near.settle(self.context, task.number, task.repeat, draft)}
            case "relayed":
                step = self.context.cleaning.rounds[-1].relays_for
                (channel,) = (each for each in _CHANNELS if each.step == step)
                channel.relay(self.context, task.number, draft)
            case "removed":
                return {"losses": listing.list_removed(self.context, task.number, draft)}
        return {}

    def _sign(self, task: CleaningTask, draft: Drafts) -> None:
        signer = Signer(self.context, task.number, self.passages, draft)
        for read in task.reads:
            for documents in self.readers[read.source].of_ids_alone().read(read):
                for rows in self._rows_of(read, documents):
                    signer.add(rows, self.wordings[read.source])
        signer.close()

    def _rows_of(self, read: SourcePart, documents: Documents) -> Iterator[Rows]:
        further = self.readers[read.source].recipe.contents.further
        first = self.context.positions.source_starts[read.source] + documents.numbers[0]
        sides = np.where(documents.splits == 0, TRAINING, HELD_OUT).astype(np.uint8)
        if read.part.split != "train":
            sides[:] = OWN_SPLIT
        borders = np.flatnonzero(documents.opens_document)[::_DOCUMENTS_AT_ONCE].tolist()
        for start, stop in pairwise([*borders, len(sides)]):
            block = documents.compared.whole[start:stop]
            yield Rows(
                source=read.source,
                first_position=first + start,
                ids=Texts(block.per_token["input_ids"], block.starts),
                other_ids=[Texts.of_lists(block.per_row[name]) for name in further],
                sides=sides[start:stop],
                opens_document=documents.opens_document[start:stop],
            )
