"""Turns one shard into its part. Every runner calls this, and a second call does no harm."""

import contextlib
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, BinaryIO, cast

import msgspec
import pyarrow as pa

from tokshard import sources
from tokshard.engine.files import TokenizerFile
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import DataError, TokshardError
from tokshard.job import Job
from tokshard.rows import BadRow, Counts
from tokshard.shaping import Shaper
from tokshard.sinks import sink_for
from tokshard.state.claims import check_permit
from tokshard.state.ledger import DATA, write_receipt
from tokshard.state.plan import PartFile, Receipt, Task
from tokshard.state.store import Draft, Store, open_store
from tokshard.storage import describe, is_url

log = logging.getLogger(__name__)


class Work:
    """What the shards of a run have in common. A process that unpickles it loads the engine."""

    def __init__(
        self,
        job: Job,
        file: TokenizerFile,
        token_ids: dict[str, int],
        kept: pa.Schema,
        permit: str,
        tokenizer: Tokenizer | None = None,
    ) -> None:
        output = job.output if is_url(job.output) else os.path.abspath(job.output)
        # A URL may hold the credentials to read it. Datasets have become files, and can stay here.
        inputs = tuple(item for item in job.inputs if isinstance(item, str)) or (output,)
        self.job = msgspec.structs.replace(job, inputs=inputs, output=output)
        self.kept = kept
        self.permit = permit
        tokenizer = tokenizer or Tokenizer(file)
        self.shaper = Shaper(tokenizer, job, token_ids)
        self.sink = sink_for(job.format, tokenizer.id_limit)
        self._file = file

    def __reduce__(self) -> tuple[Any, ...]:
        return Work, (self.job, self._file, self.shaper.settings, self.kept, self.permit)

    @cached_property
    def store(self) -> Store:
        return open_store(self.job.output)


@dataclass(frozen=True)
class Written:
    """A shard whose part is written, but not yet in place."""

    task: Task
    drafts: dict[str, Draft]
    counts: Counts
    skipped: list[BadRow]


def run_shard(work: Work, task: Task) -> Receipt:
    return publish(work, write(work, task))


def write(work: Work, task: Task) -> Written:
    """The half of `run_shard` that needs a CPU."""
    log.debug("started %s", task)
    job, counts, drafts = work.job, Counts(), {}
    skipped: list[BadRow] = []

    def on_bad_row(row: BadRow) -> None:
        skipped.append(row)
        check_bad_rows(job, row, len(skipped))
        counts.rows_in += 1
        counts.rows_skipped += 1

    with _blaming(task), contextlib.ExitStack() as undo:
        rows = sources.read(task.shard, job, work.kept, on_bad_row)
        shaped = work.shaper.shape(rows, work.kept, counts, on_bad_row)
        batches = (batch for batch in shaped if batch.num_rows)
        # A shard with no rows gets no file, since an empty one trips some readers.
        if (first := next(batches, None)) is not None:
            for suffix in work.sink.suffixes:
                path = f"{DATA}/{task.part}{suffix}"
                drafts[path] = work.store.draft(path)
                undo.callback(drafts[path].discard)
            files = cast(list[BinaryIO], list(drafts.values()))  # A sink only calls `write`.
            work.sink.write(chain([first], batches), work.shaper.schema(work.kept), files)
        undo.pop_all()
    # Rows go bad in reading and in tokenizing, which do not keep step.
    return Written(task, drafts, counts, sorted(skipped, key=lambda row: row.row))


def publish(work: Work, written: Written) -> Receipt:
    """The half of `run_shard` that waits for a disk or a network."""
    task, drafts = written.task, written.drafts
    try:
        with _blaming(task):
            check_permit(work.store, work.permit)
            stamps = [work.store.publish(draft, path).stamp for path, draft in drafts.items()]
            files = [PartFile(path, draft.size, draft.checksum) for path, draft in drafts.items()]
            receipt = Receipt(task.key, files, stamps, written.counts, written.skipped)
            write_receipt(work.store, task.part, receipt)
    finally:
        for draft in drafts.values():
            draft.discard()
    log.debug(
        "finished %s: %d rows, %d tokens", task, receipt.counts.rows_out, receipt.counts.tokens
    )
    return receipt


def check_bad_rows(job: Job, row: BadRow, count: int) -> None:
    """Raises unless the job allows `row` to be skipped, as the last of `count` bad rows."""
    if job.on_bad_row == "fail":
        raise DataError(f"{describe_row(row)}.\nFix the row, or pass --on-bad-row skip.")
    if job.max_bad_rows is not None and count > job.max_bad_rows:
        raise DataError(
            f"{describe_row(row)}.\nThat makes more bad rows than the {job.max_bad_rows:,} that "
            "--max-bad-rows allows. Fix them, or raise the limit."
        )


def describe_row(row: BadRow) -> str:
    place = f"row {row.row:,}" if row.line is None else f"line {row.line:,}"
    return f"{row.file}, {place}: {row.reason.rstrip('.')}"


@contextlib.contextmanager
def _blaming(task: Task) -> Iterator[None]:
    """Gives any failure a form that names the shard, and that can be sent to another process."""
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
