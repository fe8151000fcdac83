"""What a stage, such as `run`, tells the runner: which tasks there are, and how to do one."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping

from tokshard.engine.files import TokenizerFile
from tokshard.errors import TokshardError, UsageError
from tokshard.messages.wording import some
from tokshard.options.job import Job
from tokshard.runners.work import Work
from tokshard.state.ledger import Ledger
from tokshard.state.manifest import Manifest
from tokshard.state.plan import Plan, Receipt, Task
from tokshard.storage.folder import Folder
from tokshard.tables.rows import Counts


class Stage(ABC):
    job: Job

    @abstractmethod
    def tokenizer_file(self) -> TokenizerFile:
        """The output keeps a copy."""

    @abstractmethod
    def propose(self, ledger: Ledger, scratch: str) -> tuple[Plan, list[Task]]:
        """The plan that the job asks for, with the receipts that still hold, and its tasks.

        It writes nothing, except that it may make the folder `scratch`, which lasts for the run.
        """

    @abstractmethod
    def work(self, folder: Folder, plan: Plan, permit: str) -> Work: ...

    @abstractmethod
    def take_receipts(self, receipts: Mapping[str, Receipt]) -> None:
        """Hears of finished tasks, maybe not for the first time. Raises if they break a limit."""

    @abstractmethod
    def judge(self, plan: Plan, counts: Counts, *, whole: bool) -> None:
        """Warns of what this run's share lost. If the output is `whole`, also applies the gates."""


def share(tasks: list[Task], job: Job) -> list[Task]:
    """The tasks of the job's rank. New inputs go last, so they move no task to another rank."""
    return tasks[job.rank :: job.world_size]


def check_folder(ledger: Ledger, job: Job) -> str | None:
    """Refuses a folder that is not ours. Returns the format of its output, if it holds one."""
    folder, foreign, format = ledger.folder, ledger.foreign_files(), None
    if ledger.plan:
        format = ledger.plan.settings.format
    elif manifest := _our_manifest(ledger):
        format = manifest.settings.format
        listed = {file.path for part in manifest.parts for file in part.files}
        foreign = sorted(ledger.files.keys() - listed)
    elif ledger.has_plan_file:
        format = job.format
    else:
        names = sorted(folder.listing(""))
        foreign = [*ledger.files, *(name for name in names if _shows_other_use(name, ledger, job))]
    if foreign:
        raise UsageError(
            f"{folder.location} holds files that tokshard did not write: {some(foreign)}. "
            "Move them away, or choose another output."
        )
    if format and not ledger.plan and not job.restart:
        raise UsageError(
            f"{folder.location} has lost its .state folder, without which no run can tell what "
            "to reuse. Copy that folder back, pass --restart, or choose another output."
        )
    return format


def _our_manifest(ledger: Ledger) -> Manifest | None:
    try:
        return Manifest.read(ledger.folder)
    except TokshardError:
        return None  # someone else's file of that name


def _shows_other_use(name: str, ledger: Ledger, job: Job) -> bool:
    """Whether `name`, at the top of a new output, is something that no empty folder has."""
    if name.startswith(".") or name in ("data", "lost+found"):
        return False
    log_file = os.path.abspath(job.log_file or "/") + "/"
    return not log_file.startswith(os.path.abspath(ledger.folder.url(name)) + "/")
