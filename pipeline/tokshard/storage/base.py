"""What a store provides. A store is a kind of place that holds files: a disk, S3, a web server."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO, NamedTuple, TypeVar

import msgspec

T = TypeVar("T")
_THREADS = 16


class FileInfo(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One file. An output's plan keeps this for each input, so it holds no secret."""

    name: str
    """Its lasting identity: an absolute path, or a URL without credentials or revision."""
    size: int
    stamp: str
    """Differs whenever the file may have changed, and costs no read to get."""
    checksum: str | None = None
    """The store's own digest of the content, which spares us a download to compute one."""
    location: str | None = None
    """Where the bytes are, if not at `name`. The stamp changes with it."""

    def has_stamp_of(self, other: "FileInfo") -> bool:
        return self.stamp.partition("\n")[0] == other.stamp.partition("\n")[0]


def unreliable(stamp: str) -> str:
    """Adds a random line to a stamp that can miss a change, so that each run reads the content."""
    return f"{stamp}\n{os.urandom(16).hex()}"


def on_threads(action: Callable[[str], T], names: Collection[str]) -> tuple[T, ...]:
    """Does the same for each name, several at once."""
    with ThreadPoolExecutor(_THREADS) as threads:
        return tuple(threads.map(action, names))


class Listed(NamedTuple):
    """A file or a folder that a store has found."""

    path: str
    file: FileInfo | None = None
    """None for a folder."""
    resolved: str | None = None
    """The path with its links to folders resolved, on a store that has links."""
    target: str | None = None
    """Where the file leads, if it is a link itself."""

    @property
    def real(self) -> str:
        return self.resolved or self.path


class Store(ABC):
    """Finds, lists and opens files. The local and object stores can also write: see `Folder`."""

    @abstractmethod
    def find(self, path: str) -> Listed | None:
        """What is at `path` now, if anything."""

    def file_at(self, path: str) -> FileInfo | None:
        """Like `find`, for a file whose name is settled, so that no link needs resolving."""
        found = self.find(path)
        return found.file if found else None

    def parent(self, path: str) -> str | None:
        """The folder above `path`, or None at the top of the store."""
        above = path.rpartition("/")[0]
        return above if above and not above.endswith("/") else None

    @abstractmethod
    def list(self, folder: str) -> dict[str, Listed]:
        """What a folder holds, by name. Raises FileNotFoundError if there is no such folder."""

    @abstractmethod
    def open(self, file: FileInfo) -> BinaryIO:
        """The file, seekable, with reads that are short only at its end."""
