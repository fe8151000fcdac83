"""Locks on local files. The kernel drops them when their holder dies, so none is ever stale."""

import contextlib
import errno
import fcntl
import os
import time
from pathlib import Path

from tokshard.errors import UsageError

# `is_locked` holds a lock for an instant, and so do the workers of a run that was just killed.
_PATIENCE_SECONDS = 0.2


class FileLock:
    """A held lock. Releasing it removes what taking it made, so a refused run leaves no trace."""

    def __init__(self, path: Path, descriptor: int, made: list[Path]) -> None:
        self._path = path
        self._descriptor = descriptor
        self._made = made

    @classmethod
    def take(cls, path: Path) -> "FileLock | None":
        """Returns None if someone else holds the lock."""
        made = [each for each in (path, *path.parents) if not each.exists()]
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while (descriptor := open_locked(path)) is None:
            if time.monotonic() > give_up:
                return None
            time.sleep(0.01)
        return cls(path, descriptor, made)

    def check(self) -> None:
        """A file lock cannot be lost while its holder lives."""

    def is_in_place(self) -> bool:
        """Whether nobody has removed or moved the locked file."""
        return _is_still_there(self._path, self._descriptor)

    def release(self) -> None:
        with contextlib.suppress(OSError):  # stops at the first folder that is now in use
            for made in self._made:
                made.unlink() if made == self._path else made.rmdir()
        # Closing would not be enough if a forked child still had the descriptor.
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        os.close(self._descriptor)


def open_locked(path: Path, *, if_possible: bool = False) -> int | None:
    """Opens or creates `path` and locks it. Returns None if someone else has it locked.

    Where there are no locks it raises UsageError, unless it is to lock only `if_possible`.
    """
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as undo:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            undo.callback(os.close, descriptor)
            locked = _flock(descriptor, fcntl.LOCK_EX)
            if locked is False:
                return None
            if locked is None and not if_possible:
                raise UsageError(
                    f"{path.parent}: this file system has no locks, so two runs could spoil each "
                    "other's work. Pass --lease, which needs none."
                )
            # The last holder may have removed the file between our opening and our locking it.
            if _is_still_there(path, descriptor):
                undo.pop_all()
                return descriptor


def is_locked(path: Path, *, else_remove: bool = False) -> bool:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        if _flock(file.fileno(), fcntl.LOCK_SH) is False:
            return True
        if else_remove:
            path.unlink()
    return False


def _is_still_there(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _flock(descriptor: int, kind: int) -> bool | None:
    """Whether we got the lock. None if the file system has no locks."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL):
            raise
        return None
    return True
