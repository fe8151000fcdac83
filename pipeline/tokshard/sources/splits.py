"""Chooses among the splits of a dataset, be it on the Hub, on disk or in memory."""

import logging

from tokshard.errors import UsageError
from tokshard.job import Job

log = logging.getLogger(__name__)


def choose_splits(present: list[str], job: Job, dataset: str) -> list[str]:
    for split in job.split:
        if split not in present:
            raise UsageError(
                f"{dataset} has no split {split!r}. Its splits: {', '.join(present)}. "
                "Name one of them with --split."
            )
    if not job.split and len(present) > 1:
        log.warning(
            "%s has the splits %s, and all go into one output. Choose with --split.",
            dataset,
            ", ".join(present),
        )
    return list(job.split) or present
