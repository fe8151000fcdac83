"""What a runner runs: any work that can be written, and then published."""

import contextlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, BinaryIO, cast

import pyarrow as pa

from tokshard.errors import DataError, TokshardError
from tokshard.messages.wording import describe
from tokshard.sinks import Sink
from tokshard.state.claims import check_permit
from tokshard.state.ledger import DATA, write_receipt
from tokshard.state.plan import PartFile, Receipt, Task
from tokshard.storage.drafts import Draft
from tokshard.storage.folder import Folder
from tokshard.tables.rows import BadRow, Counts

log = logging.getLogger(__name__)


@dataclass
class Written:
    """A task's files, written but not yet in place, and what its receipt is to say."""

    task: Task
    drafts: dict[str, Draft] = field(default_factory=dict)
    counts: Counts = field(default_factory=Counts)
    skipped: list[BadRow] = field(default_factory=list)

    def discard(self) -> None:
        for draft in self.drafts.values():
            draft.close()


class Work(ABC):
    """What the tasks of one run have in common. It must pickle, to reach other machines.

    A task can be run again without harm, so a runner may retry it.
    """

    def __init__(self, folder: Folder, permit: str) -> None:
        self.folder = folder
        self.permit = permit

    @abstractmethod
    def fill(self, task: Any, written: Written) -> None:
        """Writes the task's drafts, and counts what goes into them."""

    def run(self, task: Task) -> Receipt:
        return self.publish(self.write(task))

    def write(self, task: Task) -> Written:
        """The half of a task that needs a CPU."""
        log.debug("started %s", task)
        written = Written(task)
        with _blaming(task), contextlib.ExitStack() as undo:
            undo.callback(written.discard)
            self.fill(task, written)
            undo.pop_all()
        return written

    def publish(self, written: Written) -> Receipt:
        """The half of a task that waits for a disk or a network."""
        task, drafts, counts = written.task, written.drafts, written.counts
        with _blaming(task), contextlib.ExitStack() as cleanup:
            cleanup.callback(written.discard)
            check_permit(self.folder, self.permit)
            for path, draft in drafts.items():
                self.folder.publish(draft, path)
            files = [PartFile(path, draft.size, draft.checksum) for path, draft in drafts.items()]
            stamps = [self.folder.stat(path).stamp for path in drafts]
            receipt = Receipt(task.key, files, stamps, counts, written.skipped)
            write_receipt(self.folder, task.part, receipt)
        log.debug("finished %s: %d rows, %d tokens", task, counts.rows_out, counts.tokens)
        return receipt

    def write_part(self, written: Written, sink: Sink, batches: Iterable[pa.RecordBatch]) -> None:
        """A task with no rows gets no file, since an empty one trips some readers."""
        filled = (batch for batch in batches if batch.num_rows)
        if (first := next(filled, None)) is not None:
            paths = [f"{DATA}/{written.task.part}{suffix}" for suffix in sink.format.suffixes]
            for path in paths:
                written.drafts[path] = self.folder.draft(path)
            files = [cast(BinaryIO, written.drafts[path]) for path in paths]
            sink.write(chain([first], filled), first.schema, files)


@contextlib.contextmanager
def _blaming(task: Task) -> Iterator[None]:
    """Gives any failure a form that names the task, and that can be sent to another process."""
    try:
        yield
    except TokshardError:
        raise
    except MemoryError:
        raise DataError(f"{task}: out of memory. Use fewer --workers, or more memory.") from None
    except Exception as error:
        log.debug("%s failed", task, exc_info=True)
        raise DataError(
            f"{task}: {type(error).__name__}: {describe(error)}. --log-file records the details."
        ) from error
