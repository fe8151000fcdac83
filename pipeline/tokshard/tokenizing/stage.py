"""Tokenizing as a stage that the runner can run."""

from collections.abc import Mapping

import msgspec

from tokshard.engine.files import TokenizerFile
from tokshard.messages.logs import warn
from tokshard.messages.wording import plural
from tokshard.options.job import Job
from tokshard.runners.attempt import run_from_python
from tokshard.runners.stage import Stage
from tokshard.runners.summary import Summary
from tokshard.runners.work import Work, Written
from tokshard.shaping import Shaper
from tokshard.sinks import sink_for
from tokshard.state.completion import SKIPPED, skipped_rows
from tokshard.state.ledger import Ledger
from tokshard.state.plan import Plan, Receipt, Task, total
from tokshard.storage.folder import Folder
from tokshard.tables.rows import BadRow, Counts
from tokshard.tokenizing import verdict
from tokshard.tokenizing.planner import Planner
from tokshard.tokenizing.shard import ShardPipeline


def run(job: Job) -> Summary:
    """Runs `job`, or what is left of it. Raises a `TokshardError` unless it gets to the end.

        summary = tokshard.run(tokshard.Job(inputs=["corpus/"], tokenizer="t.json", output="out"))

    Progress and warnings go to the logger "tokshard", and to stderr if that has no handler.
    """
    return run_from_python(Tokenizing(job))


class Tokenizing(Stage):
    def __init__(self, job: Job) -> None:
        self.job = job
        self._planner = Planner(job)
        self._bad_rows = 0
        self._bad_rows_by_part: dict[str, int] = {}

    def tokenizer_file(self) -> TokenizerFile:
        return self._planner.tokenizer_file

    def propose(self, ledger: Ledger, scratch: str) -> tuple[Plan, list[Task]]:
        return self._planner.propose(ledger, scratch)

    def work(self, folder: Folder, plan: Plan, permit: str) -> Work:
        # A URL may hold the credentials to read it. Datasets have become files, and can stay here.
        inputs = tuple(item for item in self.job.inputs if isinstance(item, str))
        job = msgspec.structs.replace(self.job, inputs=inputs)
        shaper = Shaper(self._planner.shaper.tokenizer, job, plan.settings.token_ids)
        return _ShardWork(folder, permit, job, ShardPipeline(shaper, plan.kept_schema()))

    def take_receipts(self, receipts: Mapping[str, Receipt]) -> None:
        """Rows that an earlier run skipped are missing from this one's output too."""
        for part, receipt in receipts.items():
            if receipt.skipped:
                self._bad_rows += len(receipt.skipped) - self._bad_rows_by_part.get(part, 0)
                self._bad_rows_by_part[part] = len(receipt.skipped)
                verdict.check_bad_rows(self.job, receipt.skipped[-1], self._bad_rows)

    def judge(self, plan: Plan, counts: Counts, *, whole: bool) -> None:
        for warning in verdict.losses(counts):
            warn(warning)
        if self._bad_rows:
            warn(
                f"skipped {plural(self._bad_rows, 'bad row')}, which {SKIPPED} in the complete "
                f"output lists. The first: {skipped_rows(plan)[0]}"
            )
        if whole:
            verdict.check_gates(self.job, counts := total(plan.receipts.values()))
            if not counts.rows_out:
                warn("the output has no rows")


class _ShardWork(Work):
    def __init__(self, folder: Folder, permit: str, job: Job, pipeline: ShardPipeline) -> None:
        super().__init__(folder, permit)
        self._job = job
        self._pipeline = pipeline
        self._sink = sink_for(job.format, pipeline.shaper.tokenizer.id_limit)

    def fill(self, task: Task, written: Written) -> None:
        def on_bad_row(row: BadRow) -> None:
            written.skipped.append(row)
            verdict.check_bad_rows(self._job, row, len(written.skipped))
            written.counts.rows_in += 1
            written.counts.rows_skipped += 1

        batches = self._pipeline.batches(task.shard, written.counts, on_bad_row)
        self.write_part(written, self._sink, batches)
        # Reading runs ahead of tokenizing, and both find bad rows.
        written.skipped.sort(key=lambda row: row.row)
