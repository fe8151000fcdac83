"""Locks on files, which hold between machines even where `flock` does not.

The kernel drops a `flock` when its holder dies, but on GPFS, BeeGFS and some Lustre mounts it holds
on one machine only. So a holder also appends its `Terms` to the file, again and again. Of the
takers whose latest terms are in force, the one that wrote first holds the lock.
"""

import contextlib
import errno
import fcntl
import os
import time
from pathlib import Path

import msgspec

from tokshard.errors import TakenOverError
from tokshard.storage.terms import Renewer, Terms

# `is_locked` holds a lock for an instant, and so do the workers of a run that was just killed.
_PATIENCE_SECONDS = 0.2


class FileLock:
    """A held lock. Releasing it removes what taking it made, so a refused run leaves no trace."""

    def __init__(self, path: Path, descriptor: int, made: list[Path]) -> None:
        self._path = path
        self._descriptor = descriptor
        self._made = made
        self._terms = Terms.new()
        self._renewer = Renewer(self._renew, allows_fork=True)

    @classmethod
    def take(cls, path: Path) -> "FileLock | None":
        """Returns None if someone else holds the lock."""
        made = [each for each in path.parents if not each.exists()]
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while (descriptor := open_locked(path)) is None:
            if time.monotonic() > give_up:
                return None
            time.sleep(0.01)
        lock = cls(path, descriptor, made)
        with contextlib.ExitStack() as undo:
            undo.callback(os.close, descriptor)
            if _holder(descriptor):
                return None
            lock._renew()
            is_ours = _holder(descriptor) in (None, lock._terms.token)  # None on a full disk
            if not is_ours or not _is_still_there(path, descriptor):
                lock._append(msgspec.structs.replace(lock._terms, expires=0))
                return None
            undo.pop_all()
        lock._renewer.start()
        return lock

    def check(self) -> None:
        """A run that was suspended may have lost the lock to another machine."""
        if not self._terms.in_force() and _holder(self._descriptor):
            raise TakenOverError(f"{self._path} was taken over by another run. Run again.")

    def release(self) -> None:
        self._renewer.stop()
        with contextlib.suppress(OSError, TakenOverError):
            self.check()
            if _is_still_there(self._path, self._descriptor):
                self._path.unlink()
            for folder in self._made:  # stops at the first that is now in use
                folder.rmdir()
        # Closing would not be enough if a forked child still had the descriptor.
        _flock(self._descriptor, fcntl.LOCK_UN)
        os.close(self._descriptor)

    def _renew(self) -> None:
        with contextlib.suppress(OSError, TakenOverError):
            self.check()
            self._append(self._terms.renewed())

    def _append(self, terms: Terms) -> None:
        # The line end comes first, so that a line which a crash has cut short spoils no other.
        os.write(self._descriptor, b"\n" + msgspec.json.encode(terms))
        self._terms = terms


def _holder(descriptor: int) -> str | None:
    """The token of the taker that holds the lock, going by the file's content."""
    latest: dict[str, Terms] = {}
    for line in os.pread(descriptor, os.fstat(descriptor).st_size, 0).splitlines():
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            terms = msgspec.json.decode(line, type=Terms)
            latest[terms.token] = terms
    return next((token for token, terms in latest.items() if terms.in_force()), None)


def is_held(path: Path) -> bool:
    """Whether a `FileLock` on any machine holds this file."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        return _holder(file.fileno()) is not None or is_locked(path)
    return False


def open_locked(path: Path) -> int | None:
    """Opens or creates `path` and takes its `flock`. Returns None if someone else has that."""
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as undo:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
            undo.callback(os.close, descriptor)
            if not _flock(descriptor, fcntl.LOCK_EX):
                return None
            # The last holder may have removed the file between our opening and our locking it.
            if _is_still_there(path, descriptor):
                undo.pop_all()
                return descriptor


def is_locked(path: Path, *, else_remove: bool = False) -> bool:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        if not _flock(file.fileno(), fcntl.LOCK_SH):
            return True
        if else_remove:
            path.unlink()
    return False


def _is_still_there(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _flock(descriptor: int, kind: int) -> bool:
    """False if someone else has the lock. A file system without locks never says so."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL):
            raise
    return True
