"""One attempt at a stage: claim the output, plan, run the tasks, and complete the output."""

import contextlib
import logging
import math
import os
import shutil
import tempfile
import time
from collections.abc import Iterator

import msgspec

from tokshard.base import logs
from tokshard.base.wording import plural
from tokshard.errors import DataError, ReadOnlyError, TryAgainError
from tokshard.output import completion
from tokshard.output.claims import Claim, check_permit
from tokshard.output.ledger import Ledger
from tokshard.output.manifest import Manifest
from tokshard.output.plan import Plan, Task
from tokshard.output.receipts import Receipt, total
from tokshard.runner import dask, last_run
from tokshard.runner.adoption import adopt, move_on
from tokshard.runner.dispatch import Dispatcher, worker_count
from tokshard.runner.places import check_output, logging_of
from tokshard.runner.schedule import GRACE_SECONDS, Schedule, raise_together
from tokshard.runner.stage import PlanTogether, Stage
from tokshard.runner.standing import Standing
from tokshard.runner.summary import Status, Summary
from tokshard.runner.work import Work
from tokshard.storage.folder import STATE, Folder
from tokshard.storage.retries import waiting_until

log = logging.getLogger(__name__)


def run_from_python(stage: Stage) -> Summary:
    with logs.unless_handled(quiet=stage.job.quiet), logging_of(stage.job):
        return Attempt(stage).execute()


class Attempt:
    """One process's try at finishing an output. `summary` works after a failure too."""

    _folder: Folder
    _claim: Claim

    def __init__(self, stage: Stage, *, follows_work: bool = False) -> None:
        """If it `follows_work` under the same time limit, the next attempt will have more time."""
        self._stage = stage
        self._job = job = stage.job
        self._started = time.monotonic()
        self._deadline = self._started + (math.inf if job.time_limit is None else job.time_limit)
        self._warnings: list[str] = []
        # A limit of 0 asks for a plan and nothing more, so it does not cut planning short.
        self._planning_deadline = self._deadline + GRACE_SECONDS if job.time_limit else math.inf
        self.standing = Standing(stage)
        self._dispatcher = Dispatcher(job)
        self._has_planned = False
        self._has_finished_a_task = follows_work

    def execute(self) -> Summary:
        job = self._job
        if job.dask:
            dask.require_dask()
        self._folder = Folder(job.output)
        self._claim = Claim(self._folder, job)
        with logs.collecting() as self._warnings, waiting_until(self._planning_deadline):
            try:
                return self._run_to_the_end()
            except ReadOnlyError as error:
                return self._confirm_complete(error)

    def _run_to_the_end(self) -> Summary:
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(self._claim)
            shutil.rmtree(scratch := self._scratch_path(), ignore_errors=True)
            cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
            if not self._job.restart and (known := last_run.recall(self._stage, self._folder)):
                return self._repeat(known)
            with contextlib.ExitStack() as turn:
                ledger, plan, tasks = self._propose(scratch, turn)
                with self._withdrawing_on_failure(ledger.holds_output):
                    self._has_planned = tasks != ledger.tasks
                    adopt(self._stage, plan, tasks, ledger, self._claim)
                    waiting = self.standing.next_round(plan, tasks, self._claim)
                    if waiting is None:
                        return self._conclude(plan)
                permit = cleanup.enter_context(self._claim.permit())
            del ledger
            cleanup.callback(self._dispatcher.close)
            while True:
                work = self._stage.work(self._folder, plan, permit)
                del plan, tasks  # Forked workers need not inherit a plan of any size.
                self._run_tasks(work, waiting) if waiting else self._wait_for_other_ranks()
                with self._claim.turn():
                    check_permit(self._folder, permit)
                    plan, tasks = self._collect()
                    # A rank that started later may have found new inputs, some of them for us.
                    waiting = self.standing.next_round(plan, tasks, self._claim)
                    if waiting is None:
                        return self._conclude(plan)

    def _propose(self, scratch: str, turn: contextlib.ExitStack) -> tuple[Ledger, Plan, list[Task]]:
        """Leaves a turn open in `turn`, so that no rank plans from an older view than the last."""
        turn.enter_context(self._claim.turn(self._deadline))
        ledger = Ledger(self._folder, forgive_damage=self._job.restart)
        check_output(ledger, self._job)
        try:
            with self._withdrawing_on_failure(ledger.holds_output):
                return ledger, *self._stage.propose(ledger, scratch, self._planning_deadline)
        except PlanTogether as shared:
            turn.close()
            shared.work()
        return self._propose(scratch, turn)

    def _repeat(self, summary: Summary) -> Summary:
        for warning in summary.warnings:
            logs.warn(warning)
        return _logged(msgspec.structs.replace(summary, seconds=self._seconds()))

    def _confirm_complete(self, cannot_write: ReadOnlyError) -> Summary:
        """An output that may not be written is no failure, if there is nothing to write."""
        if self.standing.ran or self._job.restart or not (manifest := Manifest.read(self._folder)):
            raise cannot_write
        with tempfile.TemporaryDirectory(prefix="tokshard-") as scratch:
            ledger = Ledger(self._folder)
            check_output(ledger, self._job)
            plan, tasks = self._stage.propose(ledger, scratch, math.inf)
        if len(plan.receipts) < len(tasks) or plan.manifest(plan.receipts).parts != manifest.parts:
            raise cannot_write
        self.standing.next_round(plan, tasks, self._claim)
        self._judge(plan, manifest)
        return _logged(self.summary("complete"))

    def summary(self, status: Status, error: str | None = None) -> Summary:
        standing = self.standing
        summary = Summary(
            **msgspec.structs.asdict(total(standing.receipts.values())),
            status=status,
            shards_total=standing.shards_total,
            shards_run=len(standing.ran),
            shards_reused=len(standing.reused),
            seconds=self._seconds(),
            warnings=list(self._warnings),
            error=error,
        )
        return self._stage.summarize(summary, standing.receipts)

    def _seconds(self) -> float:
        return round(time.monotonic() - self._started, 3)

    def _scratch_path(self) -> str:
        # In the output, a cluster's workers can read it, and the next run clears what a kill left.
        if self._folder.is_local:
            return self._folder.url(f"{STATE}/inputs-of-{self._claim.name}")
        return os.path.join(tempfile.gettempdir(), f"tokshard-{os.urandom(12).hex()}")

    @contextlib.contextmanager
    def _withdrawing_on_failure(self, holds_output: bool) -> Iterator[None]:
        """An output stops being complete once a check fails, or an input is left out."""
        try:
            yield
        except (DataError, TryAgainError) as error:
            if holds_output and not isinstance(error, ReadOnlyError):
                with contextlib.suppress(DataError):
                    completion.withdraw(self._folder)
            raise

    def _out_of_time(self) -> TryAgainError:
        starts_over = self._job.restart and not self._stage.resumes_a_restart
        change = ", without --restart," if starts_over else ""
        return TryAgainError(f"the time limit came. Run the same command again{change} to go on.")

    def _wait_for_other_ranks(self) -> None:
        self._dispatcher.close()
        if time.monotonic() > self._deadline:
            raise self._out_of_time()
        # Each look reads the plan, so a long wait looks less and less often.
        time.sleep(min(0.1 + (time.monotonic() - self._started) / 20, 30))

    def _run_tasks(self, work: Work, tasks: list[Task]) -> None:
        job = self._job

        def on_done(task: Task, receipt: Receipt) -> None:
            self._has_finished_a_task = True
            self.standing.finish(task, receipt)
            self._claim.check()

        schedule = Schedule(tasks, self._deadline, on_done)
        seconds_left = self._deadline - time.monotonic()
        workers = worker_count(job, len(tasks))
        where = "on Dask" if job.dask else f"with {plural(workers, 'worker')}"
        if tasks[0].prepares:
            log.info(f"preparing: {plural(len(tasks), 'task')} to run {where}")
        else:
            reused = len(self.standing.reused)
            log.info(f"{plural(len(tasks), 'shard')} to run {where}, {reused:,} reused")
        try:
            self._dispatcher.run(work, schedule)
        finally:
            self.standing.failures += schedule.failures
            with contextlib.suppress(DataError):
                self._claim.sweep()  # Abandoned drafts may be what fills the disk.
        if schedule.failures or len(schedule):
            raise_together(self.standing.failures)
        if not len(schedule):
            return
        if job.time_limit and not self._has_finished_a_task and not schedule.lacks_workers:
            # Planning is saved, and other ranks go away, so the next run may have more time.
            was_held_up = self._has_planned or job.rank is not None
            if not was_held_up or (schedule.in_flight and 2 * seconds_left > job.time_limit):
                raise DataError(
                    f"no task could be finished within the time limit of {job.time_limit:g} s, so "
                    "the same command would never get further. Raise --time-limit."
                )
        raise self._out_of_time()

    def _collect(self) -> tuple[Plan, list[Task]]:
        """Reads the state afresh, so the manifest rests on what is there, whoever wrote it."""
        ledger = Ledger(self._folder)
        finished = ledger.finished(ledger.tasks)
        ours = self.standing.own_parts & self.standing.receipts.keys()
        if ledger.plan is None or not ours <= finished.keys():
            raise DataError(
                f"files in {self._folder.location} were changed or removed during the run. "
                "Run again to repair the output."
            )
        collected = msgspec.structs.replace(ledger.plan, receipts=finished)
        plan = self._stage.advance(ledger, collected)
        tasks = ledger.tasks if plan is collected else plan.tasks()
        move_on(plan, tasks, ledger, self._claim)
        return plan, tasks

    def _conclude(self, plan: Plan) -> Summary:
        if left := self.standing.shards_left:
            self._judge(plan, None)
            log.info("other ranks have %s left", plural(left, "shard"))
            return _logged(self.summary("share_complete"))
        manifest = plan.manifest(plan.receipts)
        with self._withdrawing_on_failure(holds_output=True):
            self._judge(plan, manifest)
        self._claim.check()
        completion.complete(self._folder, plan, manifest)
        summary = self.summary("complete")
        # A run that has done something may have warnings that a rerun would not give.
        did_something = self._has_planned or self.standing.ran
        if self._job.rank is None and not (did_something and summary.warnings):
            last_run.remember(self._stage, self._folder, plan, manifest.folders, summary)
        return _logged(summary)

    def _judge(self, plan: Plan, manifest: Manifest | None) -> None:
        """Gives the last warnings and applies the checks. A whole output has its `manifest`."""
        raise_together(self.standing.failures)
        counts = manifest.counts if manifest else total(self.standing.receipts.values())
        self._stage.judge(self._folder, plan, counts, whole=manifest is not None)
        if manifest:
            completion.warn_of_pitfalls(self._folder, manifest)
        if self._job.strict and self._warnings:
            raise DataError(
                f"--strict fails on {plural(len(self._warnings), 'warning')}. "
                f"The first: {self._warnings[0].rstrip('.')}."
            )


def _logged(summary: Summary) -> Summary:
    for line in summary.closing_lines():
        log.info(line)
    return summary
