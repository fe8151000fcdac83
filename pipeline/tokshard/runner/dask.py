"""Runs tasks on a dask.distributed cluster, whose scheduler retries those of a lost worker."""

import contextlib
import logging
import os
import pickle
import queue
import threading
import time
import zlib
from typing import Any

from tokshard.base.logs import warn
from tokshard.base.wording import describe
from tokshard.errors import DataError, TokshardError, UsageError
from tokshard.output.plan import Task
from tokshard.runner.schedule import Schedule
from tokshard.runner.work import Work, pickled

log = logging.getLogger(__name__)

CONNECT_SECONDS = 15
_LOOK_SECONDS = 1.0

# On a Dask worker, the work of the latest run, which its threads share.
_unpacked: dict[str, Work] = {}
_unpacking = threading.Lock()


def require_dask() -> Any:
    try:
        import distributed
    except ImportError:
        raise UsageError(
            "--dask needs an extra. Install it: pip install 'tokshard[dask]'"
        ) from None
    return distributed


def run_on_dask(work: Work, schedule: Schedule, address: str) -> None:
    distributed = require_dask()
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise UsageError(f"--dask {address} is no address: {describe(error)}.") from None
    except OSError as error:
        raise DataError(
            f"cannot reach the Dask scheduler at {address}: {describe(error)}. "
            "Check the address, and that the scheduler is running."
        ) from None
    with client:  # Closing it cancels whatever has not started.
        try:
            _submit_all(client, work, schedule)
        except Exception as error:  # Dask has no one type for a connection that is gone.
            log.debug("the Dask client failed", exc_info=True)
            raise DataError(
                f"lost the Dask scheduler at {address}: {describe(error)}. "
                "Check that it is running, then run again."
            ) from None


def _submit_all(client: Any, work: Work, schedule: Schedule) -> None:
    run = os.urandom(8).hex()
    # As a task's result, and not scattered data, it survives the loss of every worker.
    packed = zlib.compress(pickled(work), 1)  # Dask warns of a task of over 10 MB.
    shipped = client.submit(bytes, packed, key=f"tokshard-work-{run}")
    running: dict[Any, Task] = {}
    ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
    if not client.nthreads():
        warn("the Dask cluster has no workers; waiting for some")
    threads, looked = 0, -_LOOK_SECONDS
    stream: str | None = None
    worker: str | None = None
    while not schedule.over:
        if time.monotonic() - looked >= _LOOK_SECONDS:  # The cluster may grow or shrink.
            threads, looked = sum(client.nthreads().values()), time.monotonic()
            schedule.lacks_workers = not threads
        # Enough to keep every thread busy, yet little to abandon at the time limit.
        while task := schedule.peek(stream):
            # A stream's next shard is submitted when its last has ended, to the same worker.
            if len(running) >= (max(threads, 1) if task.stream else max(2 * threads, 8)):
                break
            same_worker = [worker] if worker and stream and task.stream == stream else None
            future = client.submit(
                _run,
                run,
                shipped,
                schedule.take(stream),
                key=f"tokshard-{task.part}-{run}",
                workers=same_worker,
                allow_other_workers=bool(same_worker),
            )
            running[future], stream = task, None
            future.add_done_callback(ended.put)
        with contextlib.suppress(queue.Empty):
            future = ended.get(timeout=_LOOK_SECONDS)
            task = running.pop(future)
            log.debug("ended on Dask: %s", task)
            outcome, stream, worker = _outcome(future, task), task.stream, None
            if stream:
                worker = next(iter(client.who_has([future]).get(future.key, ())), None)
            schedule.report(task, outcome)


def _outcome(future: Any, task: Task) -> object:
    try:
        return future.result()
    except require_dask().KilledWorker:
        return DataError(
            f"the shard {task} killed its workers until Dask gave up. "
            "Check the workers' memory limit and their logs."
        )
    except Exception as error:
        return DataError(
            f"Dask could not run the shard {task}: {type(error).__name__}: {describe(error)}. "
            "Check that the cluster is up, and has this release of tokshard on every worker."
        )


def _run(run: str, shipped: bytes, task: Task) -> object:
    """Our errors go back as values, so that Dask does not log them as crashes."""
    try:
        with _unpacking:
            if run not in _unpacked:
                _unpacked.clear()
                _unpacked[run] = _unpack(shipped)
            work = _unpacked[run]
        return work.run(task)
    except TokshardError as error:
        return error


def _unpack(shipped: bytes) -> Work:
    work: Work = pickle.loads(zlib.decompress(shipped))
    work.check_reach()
    return work
