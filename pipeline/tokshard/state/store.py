"""The few operations that an output needs from its folder, and their form on a local disk."""

import contextlib
import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

import xxhash

from tokshard.errors import DataError, UsageError
from tokshard.state import locks
from tokshard.storage import is_url, scheme

STATE = ".state"
_DRAFT_SUFFIX = ".draft"


class Stat(NamedTuple):
    size: int
    stamp: str
    """Changes whenever the content may have."""


class Lock(Protocol):
    def check(self) -> None:
        """Raises TryAgainError if the lock has passed to someone else."""

    def release(self) -> None: ...


@contextlib.contextmanager
def failing_as(action: str, where: object) -> Iterator[None]:
    """Turns an error of the operating system into one that names the file."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if full else "Check the place and its permissions"
        raise DataError(
            f"cannot {action} {where}: {error.strerror or error}. {remedy}, then run again."
        ) from None


class Draft:
    """A local file on its way to `target`, hashed as it is written.

    Its writer keeps it locked, which tells it from a draft that a dead run left behind.
    """

    def __init__(self, folder: Path, target: str) -> None:
        self.path = folder / (os.urandom(12).hex() + _DRAFT_SUFFIX)
        self.size = 0
        self.closed = False
        self._target = target
        self._hash = xxhash.xxh3_128()
        with failing_as("write", target):
            while (descriptor := locks.open_locked(self.path)) is None:
                pass  # a sweep met the file before we had locked it
        self._descriptor = descriptor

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
                    rest = rest[os.write(self._descriptor, rest) :]
            self.size += whole.nbytes
        return whole.nbytes

    def sync(self) -> None:
        os.fsync(self._descriptor)

    def stat(self) -> os.stat_result:
        return os.fstat(self._descriptor)

    def discard(self) -> None:
        """Removes the draft, if it has not been moved into place."""
        if not self.closed:
            self.closed = True
            with contextlib.suppress(OSError):  # the next run's sweep tries again
                self.path.unlink(missing_ok=True)
            os.close(self._descriptor)


class Store(ABC):
    """A folder of files that appear whole or not at all. Names are relative, with slashes."""

    location: str
    drafts: Path

    def url(self, name: str) -> str:
        return f"{self.location}/{name}" if name else self.location

    def draft(self, name: str) -> Draft:
        return Draft(self.drafts, self.url(name))

    def write(self, name: str, data: bytes, *, sync: bool = True) -> None:
        draft = self.draft(name)
        try:
            draft.write(data)
            self.publish(draft, name, sync=sync)
        finally:
            draft.discard()

    def checksum(self, name: str) -> str:
        digest = xxhash.xxh3_128()
        with failing_as("read", self.url(name)), self.open(name) as file:
            while block := file.read(8 << 20):
                digest.update(block)
        return digest.hexdigest()

    def sweep(self) -> None:
        """Removes the drafts that nobody is writing any more."""
        with contextlib.suppress(OSError):
            for path in self.drafts.glob("*" + _DRAFT_SUFFIX):
                locks.remove_unless_locked(path)

    def read_many(self, names: Collection[str]) -> list[bytes | None]:
        return [self.read(name) for name in names]

    @abstractmethod
    def listing(self, folder: str) -> dict[str, Stat]:
        """The files and folders directly in `folder`, by their last name. Empty if it is absent."""

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """Returns None if there is no such file."""

    @abstractmethod
    def open(self, name: str) -> BinaryIO: ...

    @abstractmethod
    def publish(self, draft: Draft, name: str, *, sync: bool = True) -> Stat:
        """Puts a finished draft in place. With `sync`, its bytes reach the disk first."""

    @abstractmethod
    def delete(self, names: Collection[str]) -> None:
        """Ignores the names that do not exist."""

    @abstractmethod
    def sync(self, folder: str) -> None:
        """Makes the folder's present list of names survive a power cut."""

    @abstractmethod
    def lock(self, name: str) -> Lock | None:
        """Takes the lock `name` in the state folder, or returns None if it is held."""

    @abstractmethod
    def held_locks(self) -> set[str]: ...


class LocalStore(Store):
    def __init__(self, location: str) -> None:
        self._root = Path(location).absolute()
        self.location = str(self._root)
        self.drafts = self._root / STATE / "drafts"
        for path in (self._root / STATE, self._root / "data", self._root, *self._root.parents):
            if os.path.lexists(path) and not os.path.isdir(path):
                raise UsageError(f"{path} is not a folder. Choose another place for the output.")

    def listing(self, folder: str) -> dict[str, Stat]:
        found = {}
        with (
            failing_as("list", self.url(folder)),
            contextlib.suppress(FileNotFoundError),
            os.scandir(self._root / folder) as entries,
        ):
            for entry in entries:
                try:
                    found[entry.name] = _stat(entry.stat())
                except FileNotFoundError:  # just removed, or a link to nothing
                    continue
        return found

    def read(self, name: str) -> bytes | None:
        with failing_as("read", self.url(name)), contextlib.suppress(FileNotFoundError):
            return (self._root / name).read_bytes()
        return None

    def open(self, name: str) -> BinaryIO:
        with failing_as("read", self.url(name)):
            return (self._root / name).open("rb")

    def publish(self, draft: Draft, name: str, *, sync: bool = True) -> Stat:
        path = self._root / name
        with failing_as("write", path):
            if sync:
                draft.sync()
            path.parent.mkdir(exist_ok=True)
            os.replace(draft.path, path)
            return _stat(draft.stat())

    def delete(self, names: Collection[str]) -> None:
        for name in names:
            with failing_as("remove", self.url(name)):
                (self._root / name).unlink(missing_ok=True)

    def sync(self, folder: str) -> None:
        with failing_as("write", self.url(folder)), contextlib.ExitStack() as cleanup:
            try:
                descriptor = os.open(self._root / folder, os.O_RDONLY)
                cleanup.callback(os.close, descriptor)
                os.fsync(descriptor)
            except OSError as error:
                # Some network file systems cannot sync a folder, and have no need to.
                if error.errno not in (errno.ENOENT, errno.EINVAL, errno.ENOTSUP):
                    raise

    def lock(self, name: str) -> Lock | None:
        with failing_as("write to", self.location):
            return locks.FileLock.take(self._root / STATE / f"{name}.lock")

    def held_locks(self) -> set[str]:
        with failing_as("read", self.url(STATE)):
            paths = (self._root / STATE).glob("*.lock")
            return {path.stem for path in paths if locks.is_locked(path)}


def _stat(status: os.stat_result) -> Stat:
    # A writer can put the modification time back, but not the change time.
    return Stat(status.st_size, f"{status.st_mtime_ns:x}-{status.st_ctime_ns:x}")


def open_store(location: str) -> Store:
    if not is_url(location):
        return LocalStore(location)
    if scheme(location) == "file":
        return LocalStore(location.partition("://")[2])
    from tokshard.state.objects import ObjectStore

    return ObjectStore(location)
