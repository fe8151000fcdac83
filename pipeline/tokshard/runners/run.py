"""A run from start to end: claim the output, plan, run the shards, complete the output."""

import contextlib
import logging
import math
import os
import shutil
import tempfile
import time
from collections.abc import Iterator

import msgspec

from tokshard import logs
from tokshard.engine.files import TokenizerFile, read_tokenizer
from tokshard.errors import DataError, TryAgainError
from tokshard.job import Job
from tokshard.runners import verdict
from tokshard.runners.cpus import usable_cpus
from tokshard.runners.planner import Planner, Proposal, discover, share
from tokshard.runners.progress import Progress
from tokshard.runners.schedule import Schedule
from tokshard.runners.shard import Work, check_bad_rows, describe_row
from tokshard.state import completion
from tokshard.state.claims import Claim, check_permit
from tokshard.state.ledger import DATA, TOKENIZER, Ledger
from tokshard.state.plan import Plan, Receipt, Task, total
from tokshard.state.store import STATE, LocalStore, Store, open_store
from tokshard.summary import Status, Summary
from tokshard.text import plural

log = logging.getLogger(__name__)


def run(job: Job) -> Summary:
    """Runs `job`, or what is left of it. Raises a `TokshardError` unless it gets to the end.

    Progress and warnings go to the logger "tokshard", and to stderr if that has no handler.
    """
    with contextlib.ExitStack() as stack:
        if not logs.log.hasHandlers():
            stack.enter_context(logs.to_console(quiet=job.quiet))
        stack.enter_context(logs.to_file(job.log_file))
        return Run(job).execute()


class Run:
    """One attempt at a job. It can give its summary however it ended."""

    _store: Store
    _claim: Claim

    def __init__(self, job: Job) -> None:
        self._job = job
        self._started = time.monotonic()
        self._deadline = self._started + (math.inf if job.time_limit is None else job.time_limit)
        self._warnings: list[str] = []
        self._shards_total = self._shards_finished = self._bad_rows = 0
        self._reused: list[Receipt] = []
        self._ran: dict[str, Receipt] = {}
        self._share: set[str] = set()

    def execute(self) -> Summary:
        job = self._job
        if job.dask:
            from tokshard.runners.dask import require_dask

            require_dask()
        self._store = open_store(job.output)
        self._claim = Claim(self._store, job)
        with self._claim, self._scratch() as scratch, contextlib.ExitStack() as cleanup:
            file = read_tokenizer(job.tokenizer)
            with self._claim.turn(self._deadline):
                # In the turn, so that no rank plans from an older view than the rank before it.
                ledger = Ledger(self._store, forgive_damage=job.restart)
                inputs = discover(job, scratch, ledger)
                planner = Planner(job, file, ledger)
                with self._withdrawing_on_failure(planner.old_format):
                    proposal = planner.propose(inputs)
                    self._adopt(proposal, ledger, planner.old_format, file)
                    plan = proposal.plan
                    waiting = self._take_stock(plan, proposal.tasks)
                    if not waiting:
                        return self._conclude(plan)
                permit = cleanup.enter_context(self._claim.permit())
            token_ids, kept = plan.settings.token_ids, plan.kept_schema()
            work = Work(job, file, token_ids, kept, permit, planner.tokenizer)
            # The workers need not inherit a plan of any size.
            del ledger, planner, proposal, plan, inputs
            while True:
                self._run_shards(work, waiting)
                with self._claim.turn():
                    check_permit(self._store, permit)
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

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[str | None]:
        """A folder, not yet made, for inputs that are objects and must become files."""
        if all(isinstance(item, str) for item in self._job.inputs):
            yield None
        elif isinstance(self._store, LocalStore):
            # Here a cluster's workers can read it, and the next run clears what a kill leaves.
            folder = self._store.url(f"{STATE}/inputs-of-{self._claim.name}")
            shutil.rmtree(folder, ignore_errors=True)
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)
        else:
            with tempfile.TemporaryDirectory(prefix="tokshard-") as parent:
                yield os.path.join(parent, "inputs")

    @contextlib.contextmanager
    def _withdrawing_on_failure(self, format: str | None) -> Iterator[None]:
        """An output that lacks a readable input, or fails a gate, is complete no longer."""
        try:
            yield
        except DataError:
            if format:
                with contextlib.suppress(DataError):
                    completion.withdraw(self._store, format)
            raise

    def _adopt(
        self, proposal: Proposal, ledger: Ledger, old_format: str | None, file: TokenizerFile
    ) -> None:
        """Makes the output match the proposed plan. The order keeps every file accounted for."""
        store, plan = self._store, proposal.plan
        if proposal.replaces_tasks and (others := self._claim.others()):
            raise TryAgainError(
                f"an input has changed or gone, while {others[0].replace('-', ' ')} is still at "
                f"work on the old plan for {store.location}. Try again when it has ended."
            )
        self._claim.check()
        self._claim.revoke_permits()
        for warning in proposal.warnings:
            self._warn(warning)
        unchanged = ledger.plan and not proposal.replaces_tasks
        if old_format and not (unchanged and len(plan.receipts) == len(proposal.tasks)):
            completion.withdraw(store, old_format)
        if proposal.stale:
            log.info("removing %s", plural(len(proposal.stale), "outdated or damaged file"))
            store.delete(proposal.stale)
            store.sync(DATA)
        store.sweep()
        if file.digest == plan.settings.tokenizer_digest and store.read(TOKENIZER) != file.data:
            store.write(TOKENIZER, file.data)
        ledger.save(plan)

    def _take_stock(self, plan: Plan, tasks: list[Task]) -> list[Task]:
        """Counts what is reused, and returns what is left of this run's share."""
        self._shards_total, self._shards_finished = len(tasks), len(plan.receipts)
        mine = share(tasks, self._job)
        self._share = {task.part for task in mine}
        reused = (self._share & plan.receipts.keys()) - self._ran.keys()
        self._reused = [plan.receipts[part] for part in reused]
        self._check_bad_rows(plan)
        return [task for task in mine if task.part not in plan.receipts]

    def _check_bad_rows(self, plan: Plan) -> None:
        """Rows that an earlier run skipped are missing from this one's output too."""
        rows = completion.skipped_rows(plan)
        self._bad_rows = len(rows)
        if rows:
            check_bad_rows(self._job, rows[-1], len(rows))

    def _run_shards(self, work: Work, tasks: list[Task]) -> None:
        job = self._job

        def on_done(task: Task, receipt: Receipt) -> None:
            self._ran[task.part] = receipt
            self._shards_finished += 1
            progress.advance(task)
            self._claim.check()
            if receipt.skipped:
                self._bad_rows += len(receipt.skipped)
                check_bad_rows(job, receipt.skipped[-1], self._bad_rows)

        schedule = Schedule(tasks, self._deadline, on_done)
        workers = min(job.workers or usable_cpus(), len(tasks))
        where = "on Dask" if job.dask else f"with {plural(workers, 'worker')}"
        log.info(f"{plural(len(tasks), 'shard')} to run {where}, {len(self._reused):,} reused")
        with contextlib.closing(Progress(tasks, quiet=job.quiet)) as progress:
            if job.dask:
                from tokshard.runners.dask import run_on_dask

                run_on_dask(work, schedule, job.dask)
            else:
                from tokshard.runners.pool import run_in_pool

                run_in_pool(work, schedule, workers)
        if schedule.failure:
            raise schedule.failure
        if schedule.in_flight and not self._ran:
            self._warn(
                "no shard could be finished in time, so the same command may never get further. "
                "Raise --time-limit, or split the largest inputs."
            )
        if len(schedule):
            raise TryAgainError("the time limit came. Run the same command again to go on.")

    def _collect(self) -> tuple[Plan, list[Task]]:
        """Reads the state afresh, so the manifest rests on what is there, whoever wrote it."""
        ledger = Ledger(self._store)
        finished = ledger.finished(ledger.tasks)
        if ledger.plan is None or not self._share <= finished.keys():
            raise DataError(
                f"files in {self._store.location} were changed or removed during the run. "
                "Run again to repair the output."
            )
        plan = msgspec.structs.replace(ledger.plan, receipts=finished)
        self._claim.check()
        ledger.save(plan)
        return plan, ledger.tasks

    def _conclude(self, plan: Plan) -> Summary:
        left = self._shards_total - len(plan.receipts)
        for warning in verdict.losses(total([*self._reused, *self._ran.values()])):
            self._warn(warning)
        self._check_bad_rows(plan)
        if self._bad_rows:
            first = describe_row(completion.skipped_rows(plan)[0])
            self._warn(
                f"skipped {plural(self._bad_rows, 'bad row')}, which {completion.SKIPPED} in the "
                f"complete output lists. The first: {first}"
            )
        if left:
            log.info("other ranks have %s left", plural(left, "shard"))
        else:
            counts = total(plan.receipts.values())
            verdict.check_gates(self._job, counts)
            if not counts.rows_out:
                self._warn("the output has no rows")
            self._claim.check()
            completion.complete(self._store, plan)
        summary = self.summary("share_complete" if left else "complete")
        log.info(verdict.closing_line(summary))
        return summary

    def _warn(self, message: str) -> None:
        self._warnings.append(message)
        log.warning(message)
