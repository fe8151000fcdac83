"""Runs a schedule where the job asks for it, and shows how far it is."""

import contextlib

from tokshard.options.job import Job
from tokshard.options.mix import Mix
from tokshard.runners import dask
from tokshard.runners.cpus import usable_cpus
from tokshard.runners.progress import Progress
from tokshard.runners.schedule import Schedule
from tokshard.runners.work import Work


def worker_count(job: Job | Mix, tasks: int) -> int:
    return min(job.workers or usable_cpus(), tasks)


def dispatch(work: Work, schedule: Schedule, job: Job | Mix) -> None:
    with contextlib.closing(Progress(schedule.tasks, quiet=job.quiet)) as progress:
        schedule.on_progress = progress.advance
        if job.dask:
            dask.run_on_dask(work, schedule, job.dask)
        else:
            from tokshard.runners.pool import run_in_pool

            run_in_pool(work, schedule, worker_count(job, len(schedule)))
