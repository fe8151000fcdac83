"""Sends the package's log to the terminal, and collects a run's warnings."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TypeVar

from tokshard.base.secrets import redact
from tokshard.base.wording import one_line, printable

log = logging.getLogger("tokshard")
T = TypeVar("T")

_warnings: ContextVar[list[str] | None] = ContextVar("warnings", default=None)
_label: ContextVar[str] = ContextVar("label", default="")
_is_silent: ContextVar[bool] = ContextVar("is_silent", default=False)


def warn(message: str) -> None:
    """Logs a warning, and adds it to those being collected. A repeated one counts once."""
    message, collected = one_line(redact(message)), _warnings.get()
    if collected is None or message not in collected:
        if not _is_silent.get():
            log.warning(_label.get() + message)
        if collected is not None:
            collected.append(message)


@contextlib.contextmanager
def collecting() -> Iterator[list[str]]:
    """Gives the list that `warn` adds to, in this thread and in those that copy its context.

    A nested call gives the outer call's list.
    """
    warnings = [] if (outer := _warnings.get()) is None else outer
    with _setting(_warnings, warnings):
        yield warnings


@contextlib.contextmanager
def labelled(label: str) -> Iterator[None]:
    """For one of several jobs: its warnings are logged under `label`, and collected apart."""
    with _setting(_warnings, []), _setting(_label, f"{label}: "):
        yield


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """For a trial of a job, whose warnings the job itself will give."""
    with _setting(_warnings, []), _setting(_is_silent, True):
        yield


@contextlib.contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def safe(text: str) -> str:
    """The text with no credentials and no control characters."""
    return printable(redact(text))


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        line = label + safe(record.getMessage())
        if record.levelno < logging.ERROR:  # Only an error has lines of its own. See TokshardError.
            line = one_line(line)
        # A closed or full stderr is no reason to stop a job.
        with contextlib.suppress(OSError, ValueError):
            if "tqdm" in sys.modules and sys.stderr.isatty():
                sys.modules["tqdm"].tqdm.write(line, file=sys.stderr)  # above the bar
            else:
                print(line, file=sys.stderr, flush=True)


@contextlib.contextmanager
def to_console(*, quiet: bool) -> Iterator[None]:
    with attached(_Console(logging.WARNING if quiet else logging.INFO)):
        yield


def unless_handled(*, quiet: bool) -> contextlib.AbstractContextManager[None]:
    """Logs to the console as the command line does, unless the caller has set logging up."""
    return contextlib.nullcontext() if log.hasHandlers() else to_console(quiet=quiet)


def hush() -> None:
    """Limits the console to warnings and errors."""
    for handler in log.handlers:
        if isinstance(handler, _Console):
            handler.setLevel(logging.WARNING)


@contextlib.contextmanager
def attached(handler: logging.Handler) -> Iterator[None]:
    level = log.level
    log.setLevel(min(handler.level, log.getEffectiveLevel() or handler.level))
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        with contextlib.suppress(OSError):
            handler.close()
