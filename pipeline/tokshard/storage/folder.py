"""A folder on any store that can be written, with its files named relative to it."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypeVar

import xxhash

from tokshard.errors import UsageError
from tokshard.storage.base import FileInfo, on_threads
from tokshard.storage.drafts import Draft, failing_as
from tokshard.storage.local import LocalStore
from tokshard.storage.locations import is_local, public_name, scheme

if TYPE_CHECKING:
    from tokshard.storage.objects import ObjectStore

T = TypeVar("T")

STATE = ".state"
"""The subfolder that is private to tokshard."""
CHECKSUM_BLOCK_BYTES = 1 << 17
"""Small, since each thread's heap keeps its last blocks, and forked workers inherit them."""


class Stat(NamedTuple):
    size: int
    stamp: str
    """Changes whenever the content may have."""


class Folder:
    """A file appears under its name whole or not at all. Any failure is a DataError."""

    _store: "LocalStore | ObjectStore"

    def __init__(self, location: str) -> None:
        self.is_local = is_local(location)
        if self.is_local:
            root = Path(public_name(location)).absolute()
            for path in (root / STATE, root / "data", root, *root.parents):
                if os.path.lexists(path) and not os.path.isdir(path):
                    raise UsageError(
                        f"{path} is not a folder. Choose another place for the output."
                    )
            self._store, self.drafts, location = LocalStore(), root / STATE / "drafts", str(root)
        else:
            from tokshard.storage.objects import PACKAGES, ObjectStore

            if scheme(location) not in PACKAGES:
                raise UsageError(
                    f"{public_name(location)} cannot hold an output, since it cannot be locked. "
                    "Write to a folder or to s3://, and upload the result."
                )
            self.drafts = Path(tempfile.gettempdir(), f"tokshard-{os.getuid()}")
            self._store = ObjectStore(location, scheme(location))
        self.location, self._as_written = public_name(location), location

    def __reduce__(self) -> tuple[Any, ...]:
        return Folder, (self._as_written,)

    def url(self, name: str) -> str:
        return f"{self.location}/{name}" if name else self.location

    def listing(self, folder: str) -> dict[str, Stat]:
        """The files and folders directly in `folder`, by their last name. Empty if it is absent."""
        with failing_as("list", self.url(folder)), contextlib.suppress(FileNotFoundError):
            found = self._store.list(self.url(folder))
            return {name: self._stat(each.file) for name, each in found.items()}
        return {}

    def stat(self, name: str) -> Stat:
        return self._stat(self._find(name))

    def read(self, name: str) -> bytes | None:
        """Returns None if there is no such file."""
        with failing_as("read", self.url(name)), contextlib.suppress(FileNotFoundError):
            return self._store.read(self.url(name))
        return None

    def read_many(self, names: Collection[str]) -> tuple[bytes | None, ...]:
        return self.for_each(self.read, names)

    def for_each(self, action: Callable[[str], T], names: Collection[str]) -> tuple[T, ...]:
        """Does the same for many names, several at once if that is quicker."""
        return self._store.for_each(action, names)

    def open(self, name: str) -> BinaryIO:
        with failing_as("read", self.url(name)):
            return self._store.open(self._find(name))

    def checksum(self, name: str) -> str:
        with failing_as("read", self.url(name)), self.open(name) as file:
            return checksum_of(file)

    def draft(self, name: str) -> Draft:
        if not self.is_local:
            with contextlib.suppress(OSError):  # the draft itself reports what is wrong
                self.drafts.mkdir(mode=0o700, exist_ok=True)
        return Draft(self.drafts, self.url(name))

    def publish(self, draft: Draft, name: str, *, sync: bool = True) -> None:
        with failing_as("write", self.url(name)):
            self._store.publish(draft, self.url(name), sync=sync)

    def write(self, name: str, data: bytes, *, sync: bool = True) -> None:
        with contextlib.closing(self.draft(name)) as draft:
            draft.write(data)
            self.publish(draft, name, sync=sync)

    def create(self, name: str, data: bytes) -> bool:
        """Writes `data`, which must be unique, unless the name is taken. Returns whether it did."""
        with failing_as("write", self.url(name)), contextlib.closing(self.draft(name)) as draft:
            draft.write(data)
            try:
                self._store.create(draft, self.url(name))
            except FileExistsError:
                # A try that seemed to fail may have worked, and so stand in the way of the next.
                return self.read(name) == data
        return True

    def delete(self, names: Collection[str]) -> None:
        """Ignores the names that do not exist."""

        def remove(name: str) -> None:
            with failing_as("remove", self.url(name)), contextlib.suppress(FileNotFoundError):
                self._store.remove(self.url(name))

        # Even on a local disk: freeing a large file's pages and blocks keeps a core busy.
        on_threads(remove, names)

    def sync(self, folder: str) -> None:
        with failing_as("write", self.url(folder)):
            self._store.sync(self.url(folder))

    def _find(self, name: str) -> FileInfo:
        with failing_as("read", self.url(name)):
            if (file := self._store.file_at(self.url(name))) is None:
                raise FileNotFoundError("there is no such file")
            return file

    def _stat(self, file: FileInfo | None) -> Stat:
        return Stat(file.size, self._store.part_stamp(file)) if file else Stat(0, "")


def checksum_of(file: BinaryIO) -> str:
    """The XXH3-128 of a whole file."""
    file.seek(0)
    return checksum_of_blocks(iter(lambda: file.read(CHECKSUM_BLOCK_BYTES), b""))


def checksum_of_blocks(blocks: Iterable[bytes]) -> str:
    digest = xxhash.xxh3_128()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()
