"""What a runner runs: any work that can be written, and then published."""

import contextlib
import copyreg
import io
import logging
import pickle
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, BinaryIO, ClassVar, cast

import pyarrow as pa

from tokshard.base.counts import Tally
from tokshard.base.wording import describe
from tokshard.errors import DataError, TokshardError, UsageError
from tokshard.output.claims import check_permit
from tokshard.output.formats import Batches, Sink
from tokshard.output.ledger import write_receipt
from tokshard.output.plan import Task
from tokshard.output.receipts import Receipt, WrittenFile
from tokshard.storage.drafts import Draft
from tokshard.storage.folder import Folder

log = logging.getLogger(__name__)


@dataclass
class Written:
    """A task's files, written but not yet in place, and what its receipt is to say."""

    task: Task
    drafts: dict[str, Draft] = field(default_factory=dict)
    tally: Tally = field(default_factory=Tally)
    details: dict[str, Any] = field(default_factory=dict)
    """Further fields of the receipt."""
    needs_sync: bool = True
    """False for temporary files whose readers would notice what a power cut has done to them."""
    is_read_soon: bool = True
    """False for files that should not take the page cache from those that are still to be read."""

    def discard(self) -> None:
        for draft in self.drafts.values():
            draft.close()


class Work(ABC):
    """What the tasks of one run have in common. It must pickle, to reach other machines.

    A task can be run again without harm, so a runner may retry it.
    """

    is_light = False
    """Whether it is quick to unpickle, and keeps nothing large from one task to the next."""

    @abstractmethod
    def write(self, task: Any) -> Any:
        """The half of a task that needs a CPU."""

    def publish(self, written: Any) -> Any:
        """The half that waits for a disk or a network. Its result goes back to the run."""
        return written

    def check_reach(self) -> None:  # noqa: B027 - only an output can be out of reach
        """Raises UsageError if this machine lacks what the run's own machine has."""

    def run(self, task: Task) -> Any:
        return self.publish(self.write(task))


def pickled(work: Work) -> bytes:
    """A schema goes in Arrow's own form. Its pickle would rename the items of some lists, and the
    parts would show which kind of worker wrote them."""
    pickler = pickle.Pickler(file := io.BytesIO())
    schemas = {pa.Schema: lambda schema: (_schema_of, (bytes(schema.serialize()),))}
    pickler.dispatch_table = copyreg.dispatch_table | schemas
    pickler.dump(work)
    return file.getvalue()


def _schema_of(serialized: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(serialized))


class OutputWork(Work):
    """Work that writes files into an output, and leaves a receipt for each task."""

    receipt_type: ClassVar[type[Receipt]] = Receipt

    def __init__(self, folder: Folder, permit: str) -> None:
        self.folder = folder
        self.permit = permit

    @abstractmethod
    def fill(self, task: Any, written: Written) -> None:
        """Writes the task's drafts, and counts what goes into them."""

    def check_reach(self) -> None:
        if self.folder.read(self.permit) is None:
            raise UsageError(
                f"a Dask worker cannot see the output {self.folder.location}. "
                "Write to a file system that all machines share, or to an object store."
            )

    def write(self, task: Task) -> Written:
        log.debug("started %s", task)
        written = Written(task)
        with blaming(task), contextlib.ExitStack() as undo:
            undo.callback(written.discard)
            self.fill(task, written)
            undo.pop_all()
        return written

    def publish(self, written: Written) -> Receipt:
        task, drafts, counts = written.task, written.drafts, written.tally.counts
        with blaming(task), contextlib.ExitStack() as cleanup:
            cleanup.callback(written.discard)
            check_permit(self.folder, self.permit)
            for path, draft in drafts.items():
                self.folder.publish(draft, path, sync=written.needs_sync)
                if not written.is_read_soon:
                    draft.leave_memory()
            files = [
                WrittenFile(path, draft.size, draft.checksum) for path, draft in drafts.items()
            ]
            stamps = [self.folder.stat(path).stamp for path in drafts]
            receipt = self.receipt_type(task.key, files, stamps, counts, **written.details)
            write_receipt(self.folder, task.part, receipt)
        log.debug("finished %s: %d rows, %d tokens", task, counts.rows_out, counts.tokens)
        return receipt

    def draft(self, written: Written, path: str) -> BinaryIO:
        """The task's file of this name, begun on first use. It can only be written."""
        if path not in written.drafts:
            written.drafts[path] = self.folder.draft(path)
        return cast(BinaryIO, written.drafts[path])

    def write_part(self, written: Written, sink: Sink, batches: Batches, schema: pa.Schema) -> None:
        """A task with no rows gets no file, since an empty one trips some readers."""
        filled = (batch for batch in batches if batch.num_rows)
        if (first := next(filled, None)) is not None:
            stem = f"{written.task.folder}/{written.task.part}"
            files = [self.draft(written, stem + suffix) for suffix in sink.format.suffixes]
            sink.write(chain([first], filled), schema, files)


@contextlib.contextmanager
def blaming(task: Task) -> Iterator[None]:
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
