"""What a worker does for one task of `tokshard mix`."""

from functools import partial
from typing import TYPE_CHECKING

from tokshard.output.formats import Sink
from tokshard.output.plan import Task
from tokshard.output.receipts import total
from tokshard.runner.work import OutputWork, Written
from tokshard.stages.mix import origins
from tokshard.stages.mix.buckets import GroupWriter
from tokshard.stages.mix.documents import DocumentReader
from tokshard.stages.mix.gather import Gatherer, piece_paths
from tokshard.stages.mix.notes import tags_path
from tokshard.stages.mix.phases import Tagger
from tokshard.stages.mix.scatter import Scatterer, regroup
from tokshard.stages.mix.tasks import (
    CleaningTask,
    GatherTask,
    JoinTask,
    MeasureTask,
    MixReceipt,
    RegroupTask,
    ScatterTask,
    temporary_path,
)
from tokshard.storage.folder import Folder

if TYPE_CHECKING:
    from tokshard.stages.mix.cleaning.work import Cleaner


class MeasuringWork(OutputWork):
    """The tasks before the set is laid out."""

    receipt_type = MixReceipt

    def __init__(
        self,
        folder: Folder,
        permit: str,
        readers: list[DocumentReader],
        taggers: list[Tagger] | None,
        cleaner: "Cleaner | None",
    ) -> None:
        super().__init__(folder, permit)
        self._readers, self._taggers, self._cleaner = readers, taggers, cleaner
        self.is_light = cleaner is None

    def fill(self, task: MeasureTask | CleaningTask, written: Written) -> None:
        draft, cleaner = partial(self.draft, written), self._cleaner
        if isinstance(task, CleaningTask):
            assert cleaner
            written.details = cleaner.run(task, draft)
            return
        stamps = (self._readers[read.source].stamps(read.part) for read in task.reads)
        written.details = {
            "checked": {url: stamp for each in stamps for url, stamp in each.items()}
        }
        file = draft(temporary_path(task.part))
        measured = (
            each for read in task.reads for each in self._readers[read.source].measure(read)
        )
        for notes in cleaner.measure(task, draft) if cleaner else measured:
            file.write(notes.tobytes())
        if self._taggers:
            for read in task.reads:
                self._taggers[read.source].tags(read.part).write(draft(tags_path(task.part)))


class SortingWork(OutputWork):
    """The tasks that bring the documents into their order, and write the parts."""

    receipt_type = MixReceipt
    is_light = True

    def __init__(
        self, folder: Folder, permit: str, scatterer: Scatterer, gatherer: Gatherer, sink: Sink
    ) -> None:
        super().__init__(folder, permit)
        self._scatterer, self._gatherer, self._sink = scatterer, gatherer, sink

    def fill(self, task: Task, written: Written) -> None:
        if isinstance(task, GatherTask | JoinTask):
            self._write_rows(task, written)
            return
        writer = GroupWriter(self.draft(written, temporary_path(task.part)))
        if isinstance(task, ScatterTask):
            self._scatterer.scatter(task, writer)
        else:
            assert isinstance(task, RegroupTask)
            regroup(task, self.folder, self._gatherer.last_pass, writer)
        written.details, written.needs_sync = {"groups": writer.close()}, False

    def _write_rows(self, task: GatherTask | JoinTask, written: Written) -> None:
        gatherer, sink = self._gatherer, self._sink
        file = self.draft(written, origins.sidecar_path(task.part))
        sidecar = origins.OriginWriter(file, len(gatherer.names))
        if isinstance(task, JoinTask):
            written.tally.counts = total(gatherer.last_pass[name] for name in task.pieces)
            batches = gatherer.join(task.pieces, sink, sidecar)
        else:
            batches = gatherer.gather(task.range, sink, sidecar, written.tally.counts)
        if task.prepares:
            files = [self.draft(written, path) for path in piece_paths(task.part, sink)]
            sink.write(batches, gatherer.recipe.schema, files)
        else:
            self.write_part(written, sink, batches, gatherer.recipe.schema)
            written.is_read_soon = False
            written.details = {"by_source": list(map(tuple, sidecar.by_source.tolist()))}
