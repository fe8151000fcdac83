"""Runs a schedule where the job asks for it, and shows how far it is."""

import contextlib
from typing import TYPE_CHECKING

from tokshard.options.common import RunnerOptions
from tokshard.runner import dask
from tokshard.runner.cpus import usable_cpus
from tokshard.runner.progress import Progress
from tokshard.runner.schedule import Schedule
from tokshard.runner.work import Work

if TYPE_CHECKING:
    from tokshard.runner.pool import Pool


def worker_count(job: RunnerOptions, tasks: int) -> int:
    return min(job.workers or usable_cpus(), tasks)


def dispatch(work: Work, schedule: Schedule, job: RunnerOptions) -> None:
    """For a single round of tasks."""
    with contextlib.closing(Dispatcher(job)) as dispatcher:
        dispatcher.run(work, schedule)


class Dispatcher:
    """For several rounds of tasks. Workers may wait for the next round, until `close`."""

    def __init__(self, job: RunnerOptions) -> None:
        self._job = job
        self._pool: Pool | None = None

    def run(self, work: Work, schedule: Schedule) -> None:
        job = self._job
        with contextlib.closing(Progress(schedule.tasks, quiet=job.quiet)) as progress:
            schedule.on_progress = progress.advance
            if job.dask:
                dask.run_on_dask(work, schedule, job.dask)
            else:
                from tokshard.runner import pool

                self._pool = self._pool or pool.Pool()
                self._pool.run(work, schedule, worker_count(job, len(schedule)))

    def close(self) -> None:
        if self._pool:
            self._pool.stop()
