"""Expands a job's inputs into files."""

from tokshard.job import Job
from tokshard.sources import local
from tokshard.sources.model import Input


def discover(job: Job, scratch: str | None = None) -> list[Input]:
    """The files that `job.inputs` names: in its order, by path within a folder or glob, once each.

    No data file is opened, except that objects of `datasets` are copied to files in the folder
    `scratch`. It is made if needed; workers must be able to read it; the caller removes it.
    """
    found = {each.name: each for item in job.inputs for each in local.expand(item)}
    return list(found.values())
