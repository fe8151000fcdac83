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

from tokshard.errors import DataError, TryAgainError
from tokshard.messages import logs
from tokshard.messages.wording import plural
from tokshard.runners import dask
from tokshard.runners.cpus import usable_cpus
from tokshard.runners.progress import Progress
from tokshard.runners.schedule import Schedule
from tokshard.runners.stage import Stage, check_folder, share
from tokshard.runners.summary import Status, Summary, closing_line
from tokshard.runners.work import Work
from tokshard.state import completion
from tokshard.state.claims import Claim, check_permit
from tokshard.state.ledger import DATA, TOKENIZER, Ledger
from tokshard.state.plan import Plan, Receipt, Task, total
from tokshard.storage.drafts import sweep
from tokshard.storage.folder import STATE, Folder

log = logging.getLogger(__name__)


def run_from_python(stage: Stage) -> Summary:
    """Sets up the logs as the command line would, unless the caller has set them up."""
    with contextlib.ExitStack() as stack:
        if not logs.log.hasHandlers():
            stack.enter_context(logs.to_console(quiet=stage.job.quiet))
        stack.enter_context(logs.to_file(stage.job.log_file))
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
        self._shards_total = self._shards_finished = 0
        self._reused: list[Receipt] = []
        self._ran: dict[str, Receipt] = {}
        self._share: set[str] = set()

    def execute(self) -> Summary:
        job = self._job
        if job.dask:
            dask.require_dask()
        self._folder = Folder(job.output)
        self._claim = Claim(self._folder, job)
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(logs.collecting(self._warnings))
            cleanup.enter_context(self._claim)
            shutil.rmtree(scratch := self._scratch_path(), ignore_errors=True)
            cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
            # In a turn, so that no rank plans from an older view than the rank before it.
            with self._claim.turn(self._deadline):
                ledger = Ledger(self._folder, forgive_damage=job.restart)
                old_format = check_folder(ledger, job)
                with self._withdrawing_on_failure(old_format):
                    plan, tasks = self._stage.propose(ledger, scratch)
                    self._adopt(plan, tasks, ledger, old_format)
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

    def summary(self, status: Status, error: str | None = None) -> Summary:
        return Summary(
            **msgspec.structs.asdict(total([*self._reused, *self._ran.values()])),
            status=status,
            shards_total=self._shards_total,
            shards_run=len(self._ran),
            shards_reused=len(self._reused),
            seconds=round(time.monotonic() - self._started, 3),
            warnings=list(map(logs.safe, self._warnings)),
            error=error,
        )

    def kept_note(self) -> str:
        """A sentence for the end of an error, if the run leaves something to build on."""
        if not self._shards_finished:
            return ""
        return (
            f" {self._shards_finished:,} of {plural(self._shards_total, 'shard')} "
            f"{'is' if self._shards_finished == 1 else 'are'} finished and will be reused."
        )

    def _scratch_path(self) -> str:
        # In the output, a cluster's workers can read it, and the next run clears what a kill left.
        if self._folder.is_local:
            return self._folder.url(f"{STATE}/inputs-of-{self._claim.name}")
        return os.path.join(tempfile.gettempdir(), f"tokshard-{os.urandom(12).hex()}")

    @contextlib.contextmanager
    def _withdrawing_on_failure(self, format: str | None) -> Iterator[None]:
        """An output stops being complete once an input is unreadable or a check fails."""
        try:
            yield
        except DataError:
            if format:
                with contextlib.suppress(DataError):
                    completion.withdraw(self._folder, format)
            raise

    def _adopt(self, plan: Plan, tasks: list[Task], ledger: Ledger, old_format: str | None) -> None:
        """Makes the output match a new plan, in an order that keeps every file accounted for."""
        folder, file = self._folder, self._stage.tokenizer_file()
        standing = ledger.standing([] if self._job.restart else tasks)
        takes_tasks_back = len(standing) < len(ledger.tasks)
        if takes_tasks_back and (others := self._claim.others()):
            raise TryAgainError(
                f"an input has changed or gone, while {others[0].replace('-', ' ')} is still at "
                f"work on the old plan for {folder.location}. Try again when it has ended."
            )
        self._claim.check()
        self._claim.revoke_permits()
        is_part_done = 0 < len(ledger.receipts) < len(ledger.tasks)
        has_news = takes_tasks_back or len(standing) < len(tasks)
        if self._job.rank is not None and is_part_done and has_news:
            logs.warn(
                "the inputs have changed since other ranks began. If any of them has ended, the "
                "output will be complete only when it has run again."
            )
        if old_format and (takes_tasks_back or not ledger.plan or len(plan.receipts) < len(tasks)):
            completion.withdraw(folder, old_format)
        if stale := ledger.stale_files(plan, standing):
            log.info("removing %s", plural(len(stale), "outdated or damaged file"))
            folder.delete(stale)
            folder.sync(DATA)
        sweep(folder.drafts)
        if file.digest == plan.settings.tokenizer_digest and folder.read(TOKENIZER) != file.data:
            folder.write(TOKENIZER, file.data)
        ledger.save(plan)

    def _take_stock(self, plan: Plan, tasks: list[Task]) -> list[Task]:
        """Counts what is reused, and returns what is left of this run's share."""
        self._shards_total, self._shards_finished = len(tasks), len(plan.receipts)
        mine = share(tasks, self._job)
        self._share = {task.part for task in mine}
        reused = (self._share & plan.receipts.keys()) - self._ran.keys()
        self._reused = [plan.receipts[part] for part in reused]
        self._stage.take_receipts(plan.receipts)
        return [task for task in mine if task.part not in plan.receipts]

    def _run_tasks(self, work: Work, tasks: list[Task]) -> None:
        job = self._job

        def on_done(task: Task, receipt: Receipt) -> None:
            self._ran[task.part] = receipt
            self._shards_finished += 1
            progress.advance(task)
            self._claim.check()
            self._stage.take_receipts({task.part: receipt})

        schedule = Schedule(tasks, self._deadline, on_done)
        workers = min(job.workers or usable_cpus(), len(tasks))
        where = "on Dask" if job.dask else f"with {plural(workers, 'worker')}"
        log.info(f"{plural(len(tasks), 'shard')} to run {where}, {len(self._reused):,} reused")
        with contextlib.closing(Progress(tasks, quiet=job.quiet)) as progress:
            if job.dask:
                dask.run_on_dask(work, schedule, job.dask)
            else:
                from tokshard.runners.pool import run_in_pool

                run_in_pool(work, schedule, workers)
        if schedule.failure:
            raise schedule.failure
        if schedule.in_flight and not self._ran:
            logs.warn(
                "no shard could be finished in time, so the same command may never get further. "
                "Raise --time-limit, or split the largest inputs."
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
        left = self._shards_total - len(plan.receipts)
        self._stage.judge(plan, total([*self._reused, *self._ran.values()]), whole=not left)
        if left:
            log.info("other ranks have %s left", plural(left, "shard"))
        else:
            self._claim.check()
            completion.complete(self._folder, plan)
        summary = self.summary("share_complete" if left else "complete")
        log.info(closing_line(summary))
        return summary
