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

from tokshard.errors import DataError, InputError, ReadOnlyError, TokshardError, TryAgainError
from tokshard.messages import logs
from tokshard.messages.log_file import logging_to
from tokshard.messages.wording import plural, some
from tokshard.runners import dask
from tokshard.runners.cpus import usable_cpus
from tokshard.runners.places import check_log_file, check_new_folders, check_output
from tokshard.runners.progress import Progress
from tokshard.runners.schedule import GRACE_SECONDS, Schedule, raise_together
from tokshard.runners.stage import Stage, share
from tokshard.runners.summary import Status, Summary, closing_lines
from tokshard.runners.work import Work
from tokshard.state import completion
from tokshard.state.claims import Claim, check_permit
from tokshard.state.ledger import TOKENIZER, Ledger
from tokshard.state.manifest import Manifest
from tokshard.state.plan import Plan, Task
from tokshard.state.receipts import Receipt, total
from tokshard.storage.folder import STATE, Folder
from tokshard.storage.retries import waiting_until

log = logging.getLogger(__name__)


def run_from_python(stage: Stage) -> Summary:
    """Sets up the logs as the command line would, unless the caller has set them up."""
    with contextlib.ExitStack() as stack:
        if not logs.log.hasHandlers():
            stack.enter_context(logs.to_console(quiet=stage.job.quiet))
        check_log_file(stage.job)
        stack.enter_context(logging_to(stage.job.log_file))
        return Attempt(stage).execute()


class Attempt:
    """It can give its summary however it ended."""

    _folder: Folder
    _claim: Claim

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._job = job = stage.job
        self._started = time.monotonic()
        self._deadline = self._started + (math.inf if job.time_limit is None else job.time_limit)
        self._warnings: list[str] = []
        # A limit of 0 asks for a plan and nothing more, so it does not cut planning short.
        self._planning_deadline = self._deadline + GRACE_SECONDS if job.time_limit else math.inf
        self._failures: list[TokshardError] = []
        self._shards_total = 0
        self._inputs_of_finished: list[tuple[str, ...]] = []
        self._reused: list[Receipt] = []
        self._ran: dict[str, Receipt] = {}
        self._share: set[str] = set()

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
            # In a turn, so that no rank plans from an older view than the rank before it.
            with self._claim.turn(self._deadline):
                ledger = Ledger(self._folder, forgive_damage=self._job.restart)
                holds_output = check_output(ledger, self._job)
                with self._withdrawing_on_failure(holds_output):
                    plan, tasks = self._stage.propose(ledger, scratch, self._planning_deadline)
                    self._adopt(plan, tasks, ledger, holds_output)
                    if not (waiting := self._take_stock(plan, tasks)):
                        return self._conclude(plan)
                permit = cleanup.enter_context(self._claim.permit())
            work = self._stage.work(self._folder, plan, permit)
            del ledger, plan, tasks  # Forked workers need not inherit a plan of any size.
            while True:
                self._run_tasks(work, waiting)
                with self._claim.turn():
                    check_permit(self._folder, permit)
                    plan, tasks = self._collect()
                    # A rank that started later may have found new inputs, and we have a share.
                    if not (waiting := self._take_stock(plan, tasks)):
                        return self._conclude(plan)

    def _confirm_complete(self, cannot_write: ReadOnlyError) -> Summary:
        """An output that may not be written is no failure, if there is nothing to write."""
        if self._ran or self._job.restart or not (manifest := Manifest.read(self._folder)):
            raise cannot_write
        with tempfile.TemporaryDirectory(prefix="tokshard-") as scratch:
            ledger = Ledger(self._folder)
            check_output(ledger, self._job)
            plan, tasks = self._stage.propose(ledger, scratch, math.inf)
        self._take_stock(plan, tasks)
        if len(plan.receipts) < len(tasks) or plan.manifest(plan.receipts).parts != manifest.parts:
            raise cannot_write
        self._judge(plan, manifest)
        return self._close("complete")

    def summary(self, status: Status, error: str | None = None) -> Summary:
        return Summary(
            **msgspec.structs.asdict(total([*self._reused, *self._ran.values()])),
            status=status,
            shards_total=self._shards_total,
            shards_run=len(self._ran),
            shards_reused=len(self._reused),
            seconds=round(time.monotonic() - self._started, 3),
            warnings=list(self._warnings),
            error=error,
        )

    def kept_note(self) -> str:
        """A sentence for the end of an error, if the run leaves something to build on."""
        failed = {error.file for error in self._failures if isinstance(error, InputError)}
        reusable = sum(map(failed.isdisjoint, self._inputs_of_finished))
        note = ""
        if reusable < len(self._inputs_of_finished):
            note = " An input that changes is tokenized again as a whole."
        if reusable:
            note += (
                f" {reusable:,} of {plural(self._shards_total, 'shard')} "
                f"{'is' if reusable == 1 else 'are'} finished and will be reused."
            )
        return note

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

    def _adopt(self, plan: Plan, tasks: list[Task], ledger: Ledger, holds_output: bool) -> None:
        """Makes the output match a new plan, in an order that keeps every file accounted for."""
        check_new_folders(ledger, tasks)
        folder, file = self._folder, self._stage.tokenizer_file()
        standing = ledger.standing([] if self._job.restart else tasks)
        takes_tasks_back = len(standing) < len(ledger.tasks)
        if takes_tasks_back and (others := self._claim.others()):
            raise TryAgainError(
                f"an input has changed or gone, while {others[0].replace('-', ' ')} is still at "
                f"work on the old plan for {folder.location}. Try again when it has ended."
            )
        self._claim.check()
        self._claim.clear_up()
        is_part_done = 0 < len(ledger.receipts) < len(ledger.tasks)
        has_news = takes_tasks_back or len(standing) < len(tasks)
        if self._job.rank is not None and is_part_done and has_news:
            logs.warn(
                "the inputs have changed since other ranks began. If any of them has ended, the "
                "output will be complete only when it has run again."
            )
        is_unfinished = len(plan.receipts) < len(tasks) or self._stage.unreadable
        if holds_output and (takes_tasks_back or not ledger.plan or is_unfinished):
            completion.withdraw(folder)
        if stale := ledger.stale_files(plan, standing):
            self._remove(stale, ledger)
        if file.digest == plan.settings.tokenizer_digest and folder.read(TOKENIZER) != file.data:
            folder.write(TOKENIZER, file.data)
        ledger.save(plan)
        self._stage.adopted(folder, plan)

    def _remove(self, stale: list[str], ledger: Ledger) -> None:
        log.info("removing %s", plural(len(stale), "outdated or damaged file"))
        self._folder.delete(stale)
        for each in ledger.folders:
            self._folder.sync(each)
        if caches := sorted(
            {path.rpartition(".")[0] for path in stale} & {*ledger.trainers_caches}
        ):
            logs.warn(
                f"Megatron has cached indices of parts that are now replaced, in {some(caches)}. "
                "Remove those folders before you train again."
            )

    def _take_stock(self, plan: Plan, tasks: list[Task]) -> list[Task]:
        """Counts what is reused, and returns what is left of this run's share."""
        self._shards_total = len(tasks)
        self._inputs_of_finished = [task.inputs for task in tasks if task.part in plan.receipts]
        self._failures = list(self._stage.unreadable)
        unreadable = {error.file for error in self._stage.unreadable}
        mine = [task for task in share(tasks, self._job) if unreadable.isdisjoint(task.inputs)]
        self._share = {task.part for task in mine}
        reused = (self._share & plan.receipts.keys()) - self._ran.keys()
        self._reused = [plan.receipts[part] for part in reused]
        self._stage.take_receipts(plan.receipts)
        return [task for task in mine if task.part not in plan.receipts]

    def _run_tasks(self, work: Work, tasks: list[Task]) -> None:
        job = self._job

        def on_done(task: Task, receipt: Receipt) -> None:
            self._ran[task.part] = receipt
            self._inputs_of_finished.append(task.inputs)
            progress.advance(task)
            self._claim.check()
            self._stage.take_receipts({task.part: receipt})

        schedule = Schedule(tasks, self._deadline, on_done)
        workers = min(job.workers or usable_cpus(), len(tasks))
        where = "on Dask" if job.dask else f"with {plural(workers, 'worker')}"
        log.info(f"{plural(len(tasks), 'shard')} to run {where}, {len(self._reused):,} reused")
        try:
            with contextlib.closing(Progress(tasks, quiet=job.quiet)) as progress:
                if job.dask:
                    dask.run_on_dask(work, schedule, job.dask)
                else:
                    from tokshard.runners.pool import run_in_pool

                    run_in_pool(work, schedule, workers)
        finally:
            self._failures += schedule.failures
            with contextlib.suppress(DataError):
                self._claim.sweep()  # Abandoned drafts may be what fills the disk.
        if schedule.failures or len(schedule):
            raise_together(self._failures)
        if schedule.in_flight and not self._ran:
            logs.warn(
                "no shard could be finished in time, so the same command may never get further. "
                "Raise --time-limit."
            )
        if len(schedule):
            raise TryAgainError("the time limit came. Run the same command again to go on.")

    def _collect(self) -> tuple[Plan, list[Task]]:
        """Reads the state afresh, so the manifest rests on what is there, whoever wrote it."""
        ledger = Ledger(self._folder)
        finished = ledger.finished(ledger.tasks)
        if ledger.plan is None or not self._share <= finished.keys():
            raise DataError(
                f"files in {self._folder.location} were changed or removed during the run. "
                "Run again to repair the output."
            )
        plan = msgspec.structs.replace(ledger.plan, receipts=finished)
        self._claim.check()
        ledger.save(plan)
        return plan, ledger.tasks

    def _conclude(self, plan: Plan) -> Summary:
        if left := self._shards_total - len(plan.receipts):
            self._judge(plan, None)
            log.info("other ranks have %s left", plural(left, "shard"))
            return self._close("share_complete")
        manifest = plan.manifest(plan.receipts)
        with self._withdrawing_on_failure(holds_output=True):
            self._judge(plan, manifest)
        self._claim.check()
        completion.complete(self._folder, plan, manifest)
        return self._close("complete")

    def _judge(self, plan: Plan, manifest: Manifest | None) -> None:
        """Gives the last warnings and applies the checks. A whole output has its `manifest`."""
        raise_together(self._failures)
        counts = manifest.counts if manifest else total([*self._reused, *self._ran.values()])
        self._stage.judge(self._folder, plan, counts, whole=manifest is not None)
        if manifest:
            completion.warn_of_pitfalls(self._folder, manifest)
        if self._job.strict and self._warnings:
            raise DataError(
                f"--strict fails on {plural(len(self._warnings), 'warning')}. "
                f"The first: {self._warnings[0].rstrip('.')}."
            )

    def _close(self, status: Status) -> Summary:
        summary = self.summary(status)
        for line in closing_lines(summary):
            log.info(line)
        return summary
