"""A draft is a local file that is still being written. It gets its real name only when whole."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import xxhash

from tokshard.errors import DataError, ReadOnlyError
from tokshard.storage import locks

_SUFFIX = ".draft"


@contextlib.contextmanager
def failing_as(action: str, where: object) -> Iterator[None]:
    """Turns an error of the operating system into one that names the file."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if full else "Check the place and its permissions"
        denied = error.errno in (errno.EROFS, errno.EACCES, errno.EPERM)
        raise (ReadOnlyError if denied else DataError)(
            f"cannot {action} {where}: {error.strerror or error}. {remedy}, then run again."
        ) from None


class Draft:
    """A file that is hashed as it is written. It stays locked, so that `sweep` leaves it alone."""

    def __init__(self, folder: Path, target: str) -> None:
        self.path = folder / (os.urandom(12).hex() + _SUFFIX)
        self.size = 0
        self.closed = False
        self._target = target
        self._hash = xxhash.xxh3_128()
        with failing_as("write", target):
            while (descriptor := locks.open_locked(self.path)) is None:
                pass  # a sweep met the file before we had locked it
        self.descriptor = descriptor

    @property
    def checksum(self) -> str:
        return self._hash.hexdigest()

    def write(self, data: bytes | memoryview) -> int:
        whole = memoryview(data)
        if whole.nbytes:
            rest = whole.cast("B")
            self._hash.update(rest)
            with failing_as("write", self._target):
                while rest:
                    rest = rest[os.write(self.descriptor, rest) :]
            self.size += whole.nbytes
        return whole.nbytes

    def leave_memory(self) -> None:
        """Tells the system that it need not cache the file, which has been synced."""
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                os.posix_fadvise(self.descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def close(self) -> None:
        """Removes the draft, unless it has been moved into place."""
        if not self.closed:
            self.closed = True
            with contextlib.suppress(OSError):  # the next run's sweep tries again
                self.path.unlink(missing_ok=True)
            os.close(self.descriptor)


def sweep(folder: Path) -> None:
    """Removes the drafts that nobody is writing any more."""
    with contextlib.suppress(OSError):
        for path in folder.glob("[0-9a-f]" * 24 + _SUFFIX):
            locks.is_locked(path, else_remove=True)
