"""Sends the package's log to the terminal and to a file."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar

from tokshard.errors import UsageError
from tokshard.messages.secrets import redact
from tokshard.messages.wording import printable

log = logging.getLogger("tokshard")

_warnings: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


def warn(message: str) -> None:
    """Logs a warning, and adds it to those being collected. A repeated one counts once."""
    collected = _warnings.get()
    if collected is None or message not in collected:
        log.warning(message)
        if collected is not None:
            collected.append(message)


@contextlib.contextmanager
def collecting(warnings: list[str]) -> Iterator[None]:
    """Has `warn` add to this list, in this thread and in those that copy its context."""
    token = _warnings.set(warnings)
    try:
        yield
    finally:
        _warnings.reset(token)


def safe(text: str) -> str:
    """The text with no credentials and no control characters."""
    return printable(redact(text))


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        line = label + safe(record.getMessage())
        # A closed or full stderr is no reason to stop a job.
        with contextlib.suppress(OSError, ValueError):
            if "tqdm" in sys.modules and sys.stderr.isatty():
                sys.modules["tqdm"].tqdm.write(line, file=sys.stderr)  # above the bar
            else:
                print(line, file=sys.stderr, flush=True)


class _File(logging.FileHandler):
    def format(self, record: logging.LogRecord) -> str:
        # Indented, a line break in a file's name cannot pass for a record of its own.
        return safe(super().format(record)).replace("\n", "\n    ")

    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported by the write that matters."""


@contextlib.contextmanager
def to_console(*, quiet: bool) -> Iterator[None]:
    with _attached(_Console(logging.WARNING if quiet else logging.INFO)):
        yield


def hush() -> None:
    """Limits the console to warnings and errors."""
    for handler in log.handlers:
        if isinstance(handler, _Console):
            handler.setLevel(logging.WARNING)


@contextlib.contextmanager
def to_file(path: str | None) -> Iterator[None]:
    if path is None:
        yield
        return
    try:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        handler = _File(path, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"--log-file: cannot open {path}: {error.strerror}.") from None
    handler.setLevel(logging.DEBUG)
    handler.setFormatter(logging.Formatter("%(asctime)s %(process)d %(levelname)s %(message)s"))
    with _attached(handler):
        yield


@contextlib.contextmanager
def _attached(handler: logging.Handler) -> Iterator[None]:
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
