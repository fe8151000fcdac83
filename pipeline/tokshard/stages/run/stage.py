"""Tokenizing as a stage that the runner can run."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import msgspec
import xxhash

from tokshard import __version__
from tokshard.base import logs
from tokshard.base.counts import Counts
from tokshard.base.logs import warn
from tokshard.base.wording import plural
from tokshard.engine.files import TokenizerFile
from tokshard.errors import InputError, TokshardError
from tokshard.inputs.discovery import discover
from tokshard.inputs.model import Survey
from tokshard.inputs.reading import check_unchanged
from tokshard.options.job import Job
from tokshard.output.formats import sink_for
from tokshard.output.ledger import Ledger
from tokshard.output.manifest import SKIPPED_ROWS
from tokshard.output.plan import Plan, Task
from tokshard.output.versions import FORMAT_VERSION
from tokshard.runner.attempt import run_from_python
from tokshard.runner.schedule import raise_together
from tokshard.runner.stage import Stage
from tokshard.runner.summary import Summary
from tokshard.runner.work import Work
from tokshard.stages.run import checks, verdict
from tokshard.stages.run.plan import PlannedInput, RunPlan, ShardReceipt
from tokshard.stages.run.planner import Planner
from tokshard.stages.run.saved_surveys import SavedSurveys
from tokshard.stages.run.work import ShardWork
from tokshard.storage.base import FileInfo
from tokshard.storage.folder import Folder
from tokshard.storage.locations import is_local

_REQUESTS_AT_ONCE = 16


def run(job: Job) -> Summary:
    """Runs `job`, or what is left of it. Raises a `TokshardError` unless it gets to the end.

        summary = tokshard.run(tokshard.Job(inputs=["corpus/"], tokenizer="t.json", output="out"))

    Progress and warnings go to the logger "tokshard", and to stderr if that has no handler.
    """
    return run_from_python(Tokenizing(job))


class Tokenizing(Stage):
    job: Job

    def __init__(self, job: Job, surveys: Mapping[FileInfo, Survey] | None = None) -> None:
        self.job = job
        self._planner = Planner(job, surveys)
        self._bad_rows = 0
        self._bad_rows_by_part: dict[str, int] = {}
        self._has_worked = False

    def tokenizer_file(self) -> TokenizerFile:
        return self._planner.tokenizer_file

    def propose(self, ledger: Ledger, scratch: str, deadline: float) -> tuple[Plan, list[Task]]:
        proposal = self._planner.propose(ledger, scratch, deadline)
        self.unreadable = self._planner.unreadable
        return proposal

    def request_digest(self) -> str | None:
        planner = self._planner
        try:
            with logs.silenced(), logs.collecting() as warnings:
                is_in_memory = not all(isinstance(item, str) for item in self.job.inputs)
                found = {} if is_in_memory else discover(planner.job, planner.kind.wanted())
                settings = planner.new_settings
        except TokshardError:
            return None  # Planning will come to it.
        if not found or planner.found not in ({}, found):
            return None
        job = msgspec.structs.replace(planner.job_for_workers, restart=False)
        request = [__version__, FORMAT_VERSION, job, settings, [*found.items()], warnings]
        return xxhash.xxh3_128_hexdigest(msgspec.json.encode(request))

    def adopted(self, folder: Folder, plan: Plan) -> None:
        SavedSurveys(folder, plan.settings.digest(), may_write=True).clear()

    def work(self, folder: Folder, plan: RunPlan, permit: str) -> Work:
        self._has_worked = True
        pipeline = self._planner.pipeline(plan.settings, plan.kept_schema())
        sink = sink_for(self.job.format, plan.settings.vocabulary(pipeline.shaper.tokenizer))
        return ShardWork(folder, permit, self._planner.job_for_workers, pipeline, sink)

    def take_receipts(self, receipts: Mapping[str, ShardReceipt]) -> None:
        """Rows that an earlier run skipped are missing from this one's output too."""
        for part, receipt in receipts.items():
            if count := receipt.counts.rows_skipped:
                self._bad_rows += count - self._bad_rows_by_part.get(part, 0)
                self._bad_rows_by_part[part] = count
                checks.check_bad_rows(self.job, receipt.skipped[-1], self._bad_rows)
            checks.check_shard(self.job, receipt)

    def judge(self, folder: Folder, plan: RunPlan, counts: Counts, *, whole: bool) -> None:
        if whole and self._has_worked:
            self._check_inputs_unchanged(plan)
        if whole:
            checks.check_whole(self._planner.job, plan, counts)
        examples: dict[str, str] = {}
        for _, receipt in sorted(plan.receipts.items(), reverse=True):
            examples |= receipt.examples
        for warning in verdict.warnings(self._planner.kind, counts, examples):
            warn(warning)
        if self._bad_rows:
            warn(
                f"skipped {plural(self._bad_rows, 'bad row')}, which {SKIPPED_ROWS} in the "
                f"complete output lists. The first: {next(plan.skipped_rows(folder))}"
            )
        if whole:
            parts = sum(bool(receipt.counts.tokens) for receipt in plan.receipts.values())
            for warning in verdict.warnings_of_the_whole(self.job, counts, parts):
                warn(warning)

    def _check_inputs_unchanged(self, plan: RunPlan) -> None:
        """A file may grow after its last shard was read, while the run goes on with others."""

        def failure(each: PlannedInput) -> InputError | None:
            try:
                check_unchanged(each.input, each.survey.fingerprint, self.job)
            except InputError as error:
                return error
            return None

        gone = {each.number for each in self._planner.gone}
        present = [each for each in plan.inputs if each.number not in gone]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            check_each = map if all(is_local(e.input.name) for e in present) else threads.map
            raise_together([error for error in check_each(failure, present) if error])
