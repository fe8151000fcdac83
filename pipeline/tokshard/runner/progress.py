"""Shows how far a run is: a bar on a terminal, and now and then a line anywhere else."""

import datetime
import logging
import os
import sys
import time
from collections.abc import Sequence
from typing import Any

from tokshard.base.wording import byte_size
from tokshard.output.plan import Task

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 30.0


class Progress:
    def __init__(self, tasks: Sequence[Task], *, quiet: bool) -> None:
        self._shards = len(tasks)
        self._unit = "tasks" if any(task.prepares for task in tasks) else "shards"
        self._bytes = sum(map(_weight, tasks))
        self._shards_done = self._bytes_done = self._tenths_reported = 0
        self._started = self._reported = time.monotonic()
        self._bar = _bar(self._bytes) if not quiet and sys.stderr and sys.stderr.isatty() else None

    def advance(self, task: Task) -> None:
        self._shards_done += 1
        self._bytes_done += _weight(task)
        if self._bar is not None:
            self._bar.set_postfix_str(self._shard_count(), refresh=False)
            self._bar.update(_weight(task))
            return
        now, tenths = time.monotonic(), 10 * self._bytes_done // self._bytes
        if self._tenths_reported < tenths < 10 and now - self._reported >= SECONDS_BETWEEN_LINES:
            self._tenths_reported, self._reported = tenths, now
            speed = self._bytes_done / (now - self._started)
            left = datetime.timedelta(seconds=round((self._bytes - self._bytes_done) / speed))
            log.info("%s, %s/s, %s left", self._shard_count(), byte_size(speed), left)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _shard_count(self) -> str:
        return f"{self._shards_done:,} of {self._shards:,} {self._unit}"


def _weight(task: Task) -> int:
    return max(task.size, 1)


def _bar(total: int) -> Any:
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # tqdm's monitor is a thread, and a thread would rule out fork

    # Some terminals, as in containers, give their size as 0, and tqdm would draw nothing on them.
    try:
        sized = all(os.get_terminal_size(sys.stderr.fileno()))
    except OSError:  # a console that is no file
        sized = False
    shape = {"dynamic_ncols": True} if sized else {"ncols": 80, "nrows": 24}
    return Bar(total=total, unit="B", unit_scale=True, miniters=1, leave=False, **shape)
