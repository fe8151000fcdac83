"""The inside of a worker process."""

import contextlib
import logging
import os
import pickle
import queue
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from tokshard.base.logs import log
from tokshard.errors import TokshardError
from tokshard.output.plan import Task
from tokshard.runner.work import Work

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}
"""Blocked while a worker starts, so that it never runs its parent's handlers."""


class LogPipe:
    """One worker's log records on their way to the parent, in the shape of a queue.

    A multiprocessing.Queue stays locked if its writer is killed, and never shows that the writer
    is gone. A pipe with one writer needs no lock, and ends when the writer does.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def put_nowait(self, record: logging.LogRecord) -> None:
        self._connection.send(record)

    def get(self, timeout: float | None = None) -> Any:
        return self._connection.recv()

    def qsize(self) -> int:
        """Never 0, so that the reader goes on to the end of the pipe."""
        return 1

    def close(self) -> None:
        self._connection.close()

    def join_thread(self) -> None:
        """There is no feeder thread."""


def serve(channel: Connection, logs: Connection, level: int, work: Work | None) -> NoReturn:
    """Runs the tasks that arrive on `channel`. A pickled `Work` arrives there too, unless the
    worker was forked with it.

    The worker sends None when it can start another task, and (part, outcome) when one has ended.
    It publishes each part on a second thread, so the CPU does not wait for the disk.
    """
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        log.handlers, log.propagate = [QueueHandler(LogPipe(logs))], False
        log.setLevel(level)
        pa.set_cpu_count(1)
        pa.set_io_thread_count(1)
        with _reusing_freed_memory():
            _Server(channel).run(work)
    except (EOFError, ConnectionError):
        pass  # the parent is gone
    except BaseException:
        log.exception("a worker failed")
    finally:
        os._exit(1)


@contextlib.contextmanager
def _reusing_freed_memory() -> Iterator[None]:
    """Each batch frees what the next one needs. Memory that goes back to the system in between has
    to be cleared again, page by page. The blocks made here are never touched, so they cost nothing.

    glibc takes blocks from its heap up to the size of the largest that it has freed, if that was
    under 32 MiB. So it is shown such a block. It also shrinks its heap only from the top. So the
    heap is grown, and its last block is kept. NumPy asks for huge pages for what lies below.
    """
    np.empty(31 << 20, np.uint8)
    top_of_heap = [np.empty(30 << 20, np.uint8) for _ in range(4)].pop()
    pa.set_memory_pool(pa.system_memory_pool())  # so that Arrow shares the heap
    yield
    del top_of_heap


class _Server:
    def __init__(self, channel: Connection) -> None:
        self._channel = channel
        self._sending = threading.Lock()
        self._arrivals: queue.SimpleQueue[Task | bytes] = queue.SimpleQueue()

    def run(self, work: Work | None) -> NoReturn:
        threading.Thread(target=self._listen, daemon=True).start()
        publisher = ThreadPoolExecutor(1)
        while True:
            while isinstance(task := self._arrivals.get(), bytes):
                work = pickle.loads(task)
            assert work
            try:
                publisher.submit(self._publish, work, task, work.write(task))
            except TokshardError as error:
                self._send((task.part, error))
            self._send(None)

    def _listen(self) -> NoReturn:
        """Ends the process as soon as the parent is gone, even in the middle of a shard."""
        try:
            while True:
                self._arrivals.put(self._channel.recv())
        finally:
            os._exit(0)

    def _publish(self, work: Work, task: Task, written: object) -> None:
        try:
            self._send((task.part, work.publish(written)))
        except TokshardError as error:
            self._send((task.part, error))
        except BaseException:
            os._exit(1)  # The parent would wait for this task for ever.

    def _send(self, message: object) -> None:
        with self._sending:
            self._channel.send(message)
