"""`tokshard plan`: what a run would do, and how much it would write."""

import tempfile
from collections.abc import Iterator, Sequence
from typing import BinaryIO, cast

import msgspec

from tokshard.messages.wording import byte_size, plural
from tokshard.options.job import Job
from tokshard.runners.stage import check_folder, share
from tokshard.sinks import sink_for
from tokshard.state.ledger import Ledger
from tokshard.state.plan import Plan, Task, total
from tokshard.storage.folder import Folder
from tokshard.tables.arrays import row_bytes
from tokshard.tables.rows import BadRow, Counts, Rows
from tokshard.tokenizing.planner import Planner
from tokshard.tokenizing.shard import ShardPipeline

_SAMPLED_SHARDS = 5
_TOKENIZED_BYTES = 1_000_000
_MEASURED_BYTES = 100_000_000


class PlanReport(msgspec.Struct):
    inputs: int
    inputs_gone: int
    shards_total: int
    shards_reused: int
    shards_to_run: int
    files_to_remove: int
    estimated_text_bytes: int
    estimated_tokens: int
    estimated_output_bytes: int

    def __str__(self) -> str:
        gone = f", and {self.inputs_gone:,} gone whose parts stay" if self.inputs_gone else ""
        lines = [
            f"inputs  {plural(self.inputs, 'file')}{gone}",
            f"text    about {byte_size(self.estimated_text_bytes)}",
            f"shards  {self.shards_total:,}: {self.shards_to_run:,} to run, "
            f"{self.shards_reused:,} to reuse",
            f"output  about {self.estimated_tokens:,} tokens "
            f"in {byte_size(self.estimated_output_bytes)}",
        ]
        if self.files_to_remove:
            lines.append(f"remove  {plural(self.files_to_remove, 'outdated or damaged file')}")
        return "\n".join(lines)


def plan_report(job: Job) -> PlanReport:
    """With `--rank`, the shards to run and to reuse are that rank's. The rest covers the job."""
    with tempfile.TemporaryDirectory(prefix="tokshard-") as scratch:
        ledger, planner = Ledger(Folder(job.output), forgive_damage=job.restart), Planner(job)
        check_folder(ledger, job)
        plan, tasks = planner.propose(ledger, scratch)
        waiting = [task for task in tasks if task.part not in plan.receipts]
        trial = _Trial(planner, plan, waiting)

    done = total(plan.receipts.values())
    done_size = sum(file.bytes for receipt in plan.receipts.values() for file in receipt.files)
    waiting_bytes = round(trial.text_share * sum(task.size for task in waiting))
    scale = waiting_bytes / max(trial.counts.text_bytes, 1)
    mine = share(tasks, job)
    reused = sum(task.part in plan.receipts for task in mine)
    return PlanReport(
        inputs=len(plan.inputs) - len(planner.gone),
        inputs_gone=len(planner.gone),
        shards_total=len(tasks),
        shards_reused=reused,
        shards_to_run=len(mine) - reused,
        files_to_remove=len(
            ledger.stale_files(plan, ledger.standing([] if job.restart else tasks))
        ),
        estimated_text_bytes=done.text_bytes + waiting_bytes,
        estimated_tokens=done.tokens + round(trial.counts.tokens * scale),
        estimated_output_bytes=done_size + round(trial.size * scale),
    )


class _Trial:
    """Tokenizes the start of a few shards, and serves as the file that they are written to."""

    closed = False

    def __init__(self, planner: Planner, plan: Plan, tasks: Sequence[Task]) -> None:
        self.counts = Counts()
        self.size = self._surveyed = self._found = 0
        for task in _spread(tasks):
            shaper, kept = planner.shaper, plan.kept_schema()
            sink = sink_for(planner.job.format, shaper.tokenizer.id_limit)
            rows = self._start_of(task, ShardPipeline(shaper, kept).texts(task.shard, _ignore))
            files = [cast(BinaryIO, self)] * len(sink.format.suffixes)
            sink.write(shaper.shape(rows, kept, self.counts, _ignore), shaper.schema(kept), files)

    def write(self, data: bytes | memoryview) -> int:
        self.size += (size := memoryview(data).nbytes)
        return size

    @property
    def text_share(self) -> float:
        """How much of a shard's estimated size is text, and not other columns or syntax."""
        return self._found / self._surveyed if self._surveyed else 1.0

    def _start_of(self, task: Task, batches: Iterator[Rows]) -> Iterator[Rows]:
        found = 0
        for rows in batches:
            if found < _TOKENIZED_BYTES:
                yield rows
            elif found > _MEASURED_BYTES:
                return
            texts = [rows.text] if rows.pair is None else [rows.text, rows.pair]
            found += sum(int(row_bytes(text).sum()) for text in texts)
        self._surveyed += task.size
        self._found += found


def _ignore(_row: BadRow) -> None:
    pass


def _spread(tasks: Sequence[Task]) -> Iterator[Task]:
    step = sum(task.size for task in tasks) / _SAMPLED_SHARDS
    position, mark = 0, step / 2
    for task in tasks if step else ():
        position += task.size
        if position > mark:
            mark += step * ((position - mark) // step + 1)
            yield task
