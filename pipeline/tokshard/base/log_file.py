"""Appends the package's log to the file that `--log-file` names."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator

from tokshard.base.logs import attached, safe
from tokshard.errors import UsageError

_RECORD = re.compile(rb"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} \d+ [A-Z]+ ")


class _File(logging.FileHandler):
    def format(self, record: logging.LogRecord) -> str:
        # Indented, the later lines of a message cannot pass for records of their own.
        return safe(super().format(record)).replace("\n", "\n    ")

    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported by the write that matters."""


@contextlib.contextmanager
def logging_to(path: str | None) -> Iterator[None]:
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
    with attached(handler):
        yield


def holds_something_else(path: str) -> bool:
    """Whether `path` is a file with content that does not begin as our logs do."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return bool(head := file.read(64)) and not _RECORD.match(head)
    return False
