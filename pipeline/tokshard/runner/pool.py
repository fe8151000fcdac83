"""Runs tasks in worker processes, and replaces a worker that dies.

The standard pools will not do: one hangs when a worker is killed, and the other's workers outlive
a killed parent. Both run the caller's script again unless they fork.
"""

import contextlib
import logging
import os
import signal
import sys
import threading
from collections import Counter
from multiprocessing.connection import Connection, Pipe, wait

from multiprocessing_logging import MultiProcessingHandler

from tokshard.base.logs import warn
from tokshard.errors import DataError, TokshardError
from tokshard.output.plan import Task
from tokshard.runner.schedule import Schedule
from tokshard.runner.work import Work, pickled
from tokshard.runner.worker import STOP_SIGNALS, LogPipe, serve

ATTEMPTS = 3

_BOOTSTRAP = """
import sys
channel, logs, level = map(int, sys.argv[1:4])
sys.path[:] = sys.argv[4:]
from multiprocessing.connection import Connection
from tokshard.runner.worker import serve
serve(Connection(channel), Connection(logs), level, None)  # tokshard worker
"""
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def _can_fork() -> bool:
    """Another thread may hold a lock that the child would wait on for ever."""
    threads = [each for each in threading.enumerate() if not getattr(each, "allows_fork", False)]
    return sys.platform == "linux" and len(threads) == 1


def _run_here(work: Work, schedule: Schedule) -> None:
    stream = None
    while schedule.peek(stream):
        task = schedule.take(stream)
        stream = task.stream
        try:
            schedule.report(task, work.run(task))
        except TokshardError as error:
            schedule.report(task, error)


class _Forward(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        logging.getLogger(record.name).handle(record)


class _LogRelay(MultiProcessingHandler):  # type: ignore[misc]
    """Hands one worker's records to this process's loggers, from a `LogPipe` as its queue."""

    def __init__(self, pipe: LogPipe) -> None:
        self._pipe = pipe
        super().__init__("tokshard-log-relay", _Forward())

    @property
    def queue(self) -> LogPipe:
        return self._pipe

    @queue.setter
    def queue(self, _unused: object) -> None:
        pass


class _Worker:
    """The parent's handle on a worker process."""

    def __init__(self, pid: int, channel: Connection, logs: Connection) -> None:
        self.pid = pid
        self.channel = channel
        self.logs = logs
        self.relay: _LogRelay | None = None
        self.tasks: dict[str, Task] = {}
        """At most one being written and one being published."""
        self.writing = False
        self.stream: str | None = None

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # Its death shows when we next read from it.
            self.channel.send(message)

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)

    def reap(self) -> str:
        """Waits for the process and the rest of its log, and says how it ended."""
        code = 0
        with contextlib.suppress(ChildProcessError):  # where SIGCHLD is ignored
            code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self.channel.close()
        (self.relay or self.logs).close()
        return f"exit code {code}" if code >= 0 else f"signal {-code}, {signal.strsignal(-code)}"


class Pool:
    """Between two rounds of light work, its workers wait, since new ones are slow to warm up."""

    _work: Work
    _schedule: Schedule
    _fork: bool

    def __init__(self) -> None:
        self._workers: dict[Connection, _Worker] = {}
        self._deaths: Counter[str] = Counter()

    def run(self, work: Work, schedule: Schedule, size: int) -> None:
        if len(self._workers) < size or not work.is_light:
            self.stop()
            self._fork = _can_fork()
        # A fork is so cheap that even a single worker gets one, since it can be stopped at any
        # moment. Without fork, a single worker runs in this process, unless it has a time limit.
        if size == 1 and not (self._workers or self._fork) and schedule.seconds_to_wait() is None:
            _run_here(work, schedule)
            return
        self._work, self._schedule = work, schedule
        try:
            self._send_work([*self._workers.values()])
            self._run_to_the_end(size)
        finally:
            has_next_round = schedule.tasks[0].prepares and not (len(schedule) or schedule.failures)
            if not (work.is_light and has_next_round):
                self.stop()
            del self._work, self._schedule  # The next round's plan may need the memory.

    def _run_to_the_end(self, size: int) -> None:
        while not self._schedule.over:
            if self._schedule.peek():
                self._start_workers(min(size, len(self._schedule)) - len(self._workers))
            for worker in sorted(self._workers.values(), key=lambda worker: len(worker.tasks)):
                self._feed(worker)
            if self._schedule.over:
                break
            for channel in wait(list(self._workers), self._schedule.seconds_to_wait()):
                assert isinstance(channel, Connection)
                self._receive(self._workers[channel])

    def stop(self) -> None:
        for worker in self._workers.values():
            worker.kill()
        while self._workers:
            self._workers.popitem()[1].reap()

    def _feed(self, worker: _Worker) -> None:
        task = self._schedule.peek(worker.stream)
        if task is None or worker.writing or len(worker.tasks) > 1:
            return
        # A shard that a worker died with runs alone from then on, so that no other gets the blame.
        if worker.tasks and any(self._deaths[part] for part in (task.part, *worker.tasks)):
            return
        worker.tasks[task.part] = self._schedule.take(worker.stream)
        worker.writing, worker.stream = True, task.stream
        worker.send(task)

    def _receive(self, worker: _Worker) -> None:
        try:
            message = worker.channel.recv()
        except (EOFError, OSError):
            self._handle_death(worker)
            return
        if message is None:
            worker.writing = False
        else:
            part, outcome = message
            self._schedule.report(worker.tasks.pop(part), outcome)

    def _handle_death(self, worker: _Worker) -> None:
        del self._workers[worker.channel]
        worker.kill()
        cause = worker.reap()
        for task in reversed(worker.tasks.values()):
            self._deaths[task.part] += 1
            if self._deaths[task.part] < ATTEMPTS:
                warn(f"a worker died ({cause}); trying its shard again: {task}")
                self._schedule.put_back(task)
            else:
                error = DataError(
                    f"the shard {task} killed its worker {ATTEMPTS} times ({cause}). If memory "
                    "ran out, use fewer --workers; otherwise look for a very long row there."
                )
                self._schedule.report(task, error)

    def _start_workers(self, count: int) -> None:
        try:
            started = [self._start_worker() for _ in range(count)]
        except OSError as error:
            raise DataError(f"cannot start a worker: {error}. Use fewer --workers.") from None
        # Only now, so that the first forks see no thread and new interpreters start side by side.
        for worker in started:
            worker.relay = _LogRelay(LogPipe(worker.logs))
        if not self._fork:
            self._send_work(started)

    def _send_work(self, workers: list[_Worker]) -> None:
        message = pickled(self._work) if workers else None
        for worker in workers:
            worker.send(message)

    def _start_worker(self) -> _Worker:
        channel, their_channel = Pipe()
        logs, their_logs = Pipe(duplex=False)
        level = logging.getLogger("tokshard").getEffectiveLevel()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            if not self._fork:
                pid = _spawn(their_channel, their_logs, level)
            elif (pid := os.fork()) == 0:
                # A worker knows that its parent is gone when nobody holds the other end.
                for parents_end in (channel, *self._workers):
                    parents_end.close()
                serve(their_channel, their_logs, level, self._work)
            worker = self._workers[channel] = _Worker(pid, channel, logs)
        finally:
            their_channel.close()
            their_logs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return worker


def _spawn(channel: Connection, logs: Connection, level: int) -> int:
    """Starts a new interpreter that imports only the worker, with the two pipes open."""
    pipes = [channel.fileno(), logs.fileno()]
    copies = [max(pipes) + 1, max(pipes) + 2]
    arguments = [sys.executable, "-c", _BOOTSTRAP, *map(str, (*copies, level, *sys.path))]
    actions = [(os.POSIX_SPAWN_DUP2, *pair) for pair in zip(pipes, copies, strict=True)]
    return os.posix_spawn(sys.executable, arguments, os.environ | _ONE_THREAD, file_actions=actions)
