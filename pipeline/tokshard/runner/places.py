"""Makes sure that a run harms no file that is not its own."""

import fnmatch
import os
from contextlib import AbstractContextManager

from tokshard.base.log_file import holds_something_else, logging_to
from tokshard.base.wording import some
from tokshard.errors import UsageError
from tokshard.options.common import RunnerOptions
from tokshard.output.ledger import Ledger
from tokshard.output.manifest import DATA, REMOVED
from tokshard.output.plan import Task
from tokshard.output.receipts import SIDECARS
from tokshard.storage.locations import public_name


def check_output(ledger: Ledger, job: RunnerOptions) -> None:
    """Refuses a folder that is not ours."""
    folder, foreign = ledger.folder, ledger.foreign_files()
    if not ledger.holds_output:
        names = sorted(folder.listing(""))
        parts = [path for path in ledger.files if not path.startswith(SIDECARS)]
        foreign = [*parts, *(name for name in names if _shows_other_use(name, ledger, job))]
    _refuse_foreign(foreign, ledger)
    if ledger.holds_output and not ledger.plan and not job.restart:
        raise UsageError(
            f"{folder.location} has lost its .state folder, without which no run can tell what "
            "to reuse. Copy that folder back, pass --restart, or choose another output."
        )


def check_new_folders(ledger: Ledger, tasks: list[Task]) -> None:
    """Refuses to put a new split's parts into a folder that is in use."""
    for name in {task.folder for task in tasks}.difference(ledger.folders):
        _refuse_foreign([f"{name}/{each}" for each in ledger.folder.listing(name)], ledger)


def _refuse_foreign(names: list[str], ledger: Ledger) -> None:
    if names:
        raise UsageError(
            f"{ledger.folder.location} holds files that tokshard did not write: {some(names)}. "
            "Move them away, or choose another output."
        )


def _shows_other_use(name: str, ledger: Ledger, job: RunnerOptions) -> bool:
    """Whether `name`, at the top of a new output, is something that no empty folder has."""
    if name.startswith(".") or name in ("data", "lost+found"):
        return False
    if name == REMOVED or name.startswith(f"{DATA}-"):  # A discarded output leaves these, empty.
        return bool(ledger.folder.listing("")[name].stamp or ledger.folder.listing(name))
    log_file = os.path.abspath(job.log_file or "/") + "/"
    return not log_file.startswith(os.path.abspath(ledger.folder.url(name)) + "/")


def logging_of(*jobs: RunnerOptions) -> AbstractContextManager[None]:
    """Appends the log to the `--log-file` that the jobs have in common, if that harms none."""
    for job in jobs:
        _check_log_file(job)
    return logging_to(jobs[0].log_file)


def _check_log_file(job: RunnerOptions) -> None:
    """Refuses a log file that is one of the files that the job reads, or of its output."""
    if job.log_file is None or not holds_something_else(job.log_file):
        return
    from tokshard.inputs.formats import by_name  # Its codecs are slow to import.

    log, spelled = os.path.realpath(job.log_file), os.path.abspath(job.log_file)
    is_data = by_name(log) is not None or log.endswith((".toml", ".jinja", ".bin", ".idx"))
    for place in map(public_name, (job.output, *job.places_read())):
        is_named = os.path.isfile(place) and os.path.samefile(place, log)
        is_inside = log.startswith(os.path.realpath(place) + "/")
        is_matched = fnmatch.fnmatchcase(spelled, os.path.abspath(place).replace("**/", "*"))
        if is_named or log.endswith(".toml") or (is_data and (is_inside or is_matched)):
            raise UsageError(
                f"--log-file {job.log_file} is one of the job's own files, and the log would "
                "spoil it. Choose another name, such as run.log."
            )
