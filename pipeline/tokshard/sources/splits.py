"""Chooses among the splits of a dataset, be it on the Hub, on disk or in memory."""

import logging

from tokshard.errors import UsageError
from tokshard.options.job import RowOptions

log = logging.getLogger(__name__)


def choose_splits(present: list[str], options: RowOptions, dataset: str) -> list[str]:
    for split in options.split:
        if split not in present:
            raise UsageError(
                f"{dataset} has no split {split!r}. Its splits: {', '.join(present)}. "
                "Name one of them with --split."
            )
    if not options.split and len(present) > 1:
        log.warning(
            "%s has the splits %s, and all go into one output. Choose with --split.",
            dataset,
            ", ".join(present),
        )
    return list(options.split) or present
