"""What the runners have in common: which task comes next, and when to stop early."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from tokshard.base.wording import some
from tokshard.errors import InputError, TokshardError
from tokshard.output.plan import Task

log = logging.getLogger(__name__)

GRACE_SECONDS = 1.0
"""How long the tasks in flight get to finish, after a failure or the time limit."""


class Schedule:
    """A runner takes tasks from here, and reports each one's end, until `over` is true."""

    def __init__(
        self, tasks: Sequence[Task], deadline: float, on_done: Callable[[Task, Any], None]
    ) -> None:
        # A queue holds the tasks of one stream, or a single task that is of none.
        queues: dict[str, deque[Task]] = {}
        for task in _long_ones_first(tasks):
            queues.setdefault(task.stream or task.part, deque()).append(task)
        self._untouched = deque(queues.values())
        self._begun: dict[str, deque[Task]] = {}
        self._failed_inputs: set[str] = set()
        self._waiting = len(tasks)
        self.in_flight = 0
        self.lacks_workers = False
        self._deadline = deadline
        self._on_done = on_done
        self.tasks = tasks
        self.on_progress: Callable[[Task], None] = lambda task: None
        self.failures: list[TokshardError] = []

    def __len__(self) -> int:
        return self._waiting + self.in_flight

    def peek(self, stream: str | None = None) -> Task | None:
        """The next task, if any should start, for a worker that has last been reading `stream`.

        It goes on with that stream, else begins another, and only then joins someone else's.
        """
        while (queue := self._queue_for(stream)) and time.monotonic() < self._deadline:
            if self._failed_inputs.isdisjoint(queue[0].inputs):
                return queue[0]
            self._pop(stream)
        return None

    def take(self, stream: str | None = None) -> Task:
        """Takes the task that `peek` has just given."""
        self.in_flight += 1
        return self._pop(stream)

    def put_back(self, task: Task) -> None:
        self.in_flight -= 1
        self._waiting += 1
        queue = self._begun.pop(task.stream or "", deque())
        queue.appendleft(task)
        self._untouched.appendleft(queue)

    def report(self, task: Task, outcome: object) -> None:
        """`outcome` is what the task's work gave, or the TokshardError that it raised."""
        self.in_flight -= 1
        try:
            if isinstance(outcome, TokshardError):
                raise outcome
            self.on_progress(task)
            self._on_done(task, outcome)
        except InputError as error:
            if error.file not in self._failed_inputs:
                self._failed_inputs.add(error.file)
                self.failures.append(error)
                if self.peek():
                    log.info("going on with the other inputs, since %s", error.args[0])
        except TokshardError as error:
            self.failures.append(error)
            self._deadline = min(self._deadline, time.monotonic())

    @property
    def over(self) -> bool:
        return (not self.in_flight and self.peek() is None) or self.seconds_to_wait() == 0

    def seconds_to_wait(self) -> float | None:
        """How long a runner may wait for the next task to end. None is for ever."""
        left = self._deadline + GRACE_SECONDS - time.monotonic()
        return None if math.isinf(left) else min(max(left, 0), 3600)

    def _queue_for(self, stream: str | None) -> deque[Task] | None:
        if stream in self._begun:
            return self._begun[stream]
        if self._untouched:
            return self._untouched[0]
        return max(self._begun.values(), key=len, default=None)

    def _pop(self, stream: str | None) -> Task:
        queue = self._queue_for(stream)
        assert queue
        if self._untouched and queue is self._untouched[0]:
            self._untouched.popleft()
        task = queue.popleft()
        self._waiting -= 1
        if task.stream and queue:
            self._begun[task.stream] = queue
        elif self._begun.get(task.stream or "") is queue:
            del self._begun[task.stream or ""]
        return task


def _long_ones_first(tasks: Sequence[Task]) -> list[Task]:
    """The plan's order, except that a task far longer than the rest must not start last."""
    long = 4 * sum(task.size for task in tasks) // max(len(tasks), 1) + 1
    return sorted(tasks, key=lambda task: -(task.size // long))


def raise_together(failures: Sequence[TokshardError]) -> None:
    """Raises the failure that stopped the run. If only inputs failed, it names them all."""
    inputs = [error for error in failures if isinstance(error, InputError)]
    for error in failures:
        if not isinstance(error, InputError):
            raise error
    if others := [error.file for error in inputs[1:]]:
        problem, *remedy = inputs[0].args
        also = f"Other inputs have failed too: {some(others, 10)}."
        raise InputError(problem, also, *remedy, file=inputs[0].file)
    if inputs:
        raise inputs[0]
