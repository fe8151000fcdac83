"""Runs a schedule where the job asks for it, and shows how far it is."""

import contextlib

from tokshard.options.common import RunnerOptions
from tokshard.runner import dask
from tokshard.runner.cpus import usable_cpus
from tokshard.runner.progress import Progress
from tokshard.runner.schedule import Schedule
from tokshard.runner.work import Work


def worker_count(job: RunnerOptions, tasks: int) -> int:
    return min(job.workers or usable_cpus(), tasks)


def dispatch(work: Work, schedule: Schedule, job: RunnerOptions) -> None:
    with contextlib.closing(Progress(schedule.tasks, quiet=job.quiet)) as progress:
        schedule.on_progress = progress.advance
        if job.dask:
            dask.run_on_dask(work, schedule, job.dask)
        else:
            from tokshard.runner.pool import run_in_pool

            run_in_pool(work, schedule, worker_count(job, len(schedule)))
