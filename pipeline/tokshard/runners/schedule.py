"""What the runners have in common: a queue of tasks, and the rules for stopping early."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence

from tokshard.errors import TokshardError
from tokshard.state.plan import Receipt, Task

GRACE_SECONDS = 1.0
"""How long the shards in flight get to finish, after a failure or the time limit."""


class Schedule:
    """A runner takes tasks from here, and reports each one's end, until `over` is true."""

    def __init__(
        self, tasks: Sequence[Task], deadline: float, on_done: Callable[[Task, Receipt], None]
    ) -> None:
        self._waiting = deque(_long_ones_first(tasks))
        self.in_flight = 0
        self._deadline = deadline
        self._on_done = on_done
        self.failure: TokshardError | None = None

    def __len__(self) -> int:
        return len(self._waiting) + self.in_flight

    def peek(self) -> Task | None:
        """The task to start next, if any should be."""
        return self._waiting[0] if self._waiting and time.monotonic() < self._deadline else None

    def take(self) -> Task:
        self.in_flight += 1
        return self._waiting.popleft()

    def put_back(self, task: Task) -> None:
        self.in_flight -= 1
        self._waiting.appendleft(task)

    def report(self, task: Task, outcome: Receipt | TokshardError) -> None:
        self.in_flight -= 1
        try:
            if isinstance(outcome, TokshardError):
                raise outcome
            self._on_done(task, outcome)
        except TokshardError as error:
            self.failure = self.failure or error
            self._deadline = min(self._deadline, time.monotonic())

    @property
    def over(self) -> bool:
        return (not self.in_flight and self.peek() is None) or self.seconds_to_wait() == 0

    def seconds_to_wait(self) -> float | None:
        """How many seconds a runner may wait for the next shard to end. None is for ever."""
        left = self._deadline + GRACE_SECONDS - time.monotonic()
        return None if math.isinf(left) else min(max(left, 0), 3600)


def _long_ones_first(tasks: Sequence[Task]) -> list[Task]:
    """Input order, except that a shard that could not be split must not be the last to start."""
    sizes = [task.size for task in tasks]
    long = 4 * sum(sizes) // max(len(sizes), 1) + 1
    return sorted(tasks, key=lambda task: -(task.size // long))
