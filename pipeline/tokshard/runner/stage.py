"""What a stage, such as `run`, tells the runner: which tasks there are, and how to do one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tokshard.base.counts import Counts
from tokshard.engine.files import TokenizerFile
from tokshard.errors import InputError
from tokshard.options.common import RunnerOptions
from tokshard.output.ledger import Ledger
from tokshard.output.plan import Plan, Task
from tokshard.runner.summary import Summary
from tokshard.runner.work import Work
from tokshard.storage.folder import Folder


class PlanTogether(Exception):
    """Raised by a rank's `Stage.propose`, if planning has much work that other ranks can share.

    The runner ends the rank's turn, so that they can begin, calls `work`, and asks again.
    """

    def __init__(self, work: Callable[[], None]) -> None:
        self.work = work


class Stage(ABC):
    job: RunnerOptions
    unreadable: Sequence[InputError] = ()
    """After `propose`, the inputs that cannot be read. The run does the rest, and then fails."""
    resumes_a_restart = False
    """Whether `--restart` goes on with an unfinished output of the very same job."""

    @abstractmethod
    def tokenizer_file(self) -> TokenizerFile:
        """The tokenizer, of which the output keeps a copy."""

    @abstractmethod
    def propose(self, ledger: Ledger, scratch: str, deadline: float) -> tuple[Plan, list[Task]]:
        """The plan that the job asks for, with the receipts that still hold, and its tasks.

        It changes no part. It may make the folder `scratch`, which lasts for the run.
        """

    def request_digest(self) -> str | None:
        """A digest of the job and of all that it would read, if that is quick to work out.

        After `propose`, it is None unless the plan was made for just that.
        """
        return None

    def adopted(self, folder: Folder, plan: Plan) -> None:  # noqa: B027 - most stages need none
        """Clears up after planning, once `plan` is saved."""

    @abstractmethod
    def work(self, folder: Folder, plan: Any, permit: str) -> Work: ...

    def advance(self, ledger: Ledger, plan: Any) -> Plan:
        """The plan that follows once some tasks are finished. Most stages have only one."""
        next_plan: Plan = plan
        return next_plan

    def take_receipts(self, receipts: Mapping[str, Any]) -> None:  # noqa: B027
        """Hears of finished tasks, maybe not for the first time. Raises if they break a limit."""

    def summarize(self, summary: Summary, receipts: dict[str, Any]) -> Summary:
        """A stage with figures of its own gives a subclass."""
        return summary

    @abstractmethod
    def judge(self, folder: Folder, plan: Any, counts: Counts, *, whole: bool) -> None:
        """Warns of what the `counts` show. If the output is `whole`, also applies the checks."""


def tasks_of_rank(tasks: list[Task], rank: int | None, world_size: int | None) -> list[Task]:
    """The tasks of one rank. New inputs go last, so they move no task to another rank.

    If there is a stream for each rank, streams are dealt whole, so that each is read only once.
    """
    if rank is None or world_size is None:
        return tasks
    whole_streams = len({task.stream for task in tasks} - {None}) >= world_size
    lots: dict[str, list[Task]] = {}
    for task in tasks:
        lots.setdefault((whole_streams and task.stream) or task.part, []).append(task)
    return [task for lot in list(lots.values())[rank::world_size] for task in lot]
