"""The errors that tokshard reports. A message says what, where, and what to do."""

from typing import Literal


class TokshardError(Exception):
    """Any failure that the command line prints without a traceback.

    Each argument is a line of the message. A line end inside one, as in a file's name, is escaped.
    """

    exit_code = 1
    status: Literal["failed", "refused", "try_again"] = "failed"
    """What the summary says if a run ends in this error."""

    def __str__(self) -> str:
        return "\n".join(str(line).replace("\n", "\\n") for line in self.args)


class DataError(TokshardError):
    """Bad input data, or a read or write that failed."""


class InputError(DataError):
    """The input `file` is damaged or has changed. That is no reason to stop work on the others."""

    def __init__(self, *lines: str, file: str = "") -> None:
        super().__init__(*lines)
        self.file = file


class LimitError(DataError):
    """The data is past a limit that the job has set, such as --max-bad-rows."""


class ReadOnlyError(DataError):
    """A write was denied, or the file system is read-only."""


class UsageError(TokshardError):
    """A bad job, option, column or output folder."""

    exit_code, status = 2, "refused"


class TokenizerError(UsageError):
    """A tokenizer that cannot be found, understood or matched exactly."""


class TryAgainError(TokshardError):
    """Another run holds the output, or the time limit came."""

    exit_code, status = 75, "try_again"


class TakenOverError(TryAgainError):
    """The run's permit is gone, so it may publish nothing more."""
