"""An output on an object store, through fsspec."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

from tokshard import storage
from tokshard.errors import DataError, UsageError
from tokshard.state import leases
from tokshard.state.store import Draft, Lock, Stat, Store

T = TypeVar("T")

_REQUESTS_AT_ONCE = 16
# Stores whose put-if-absent is atomic. On the others fsspec looks first and writes second.
_SCHEMES = ("s3", "s3a", "gs", "gcs", "az", "abfs")


class ObjectStore(Store):
    """Drafts are local files that are uploaded when finished, so no object is ever partial."""

    def __init__(self, url: str) -> None:
        if storage.scheme(url) not in _SCHEMES:
            raise UsageError(
                f"{storage.redact(url)} cannot hold an output, since it cannot be locked. "
                "Write to a folder or to s3://, and upload the result."
            )
        self._fs, path = storage.filesystem(url)
        self._root = path.rstrip("/")
        self.location = storage.redact(url).rstrip("/")
        self.drafts = Path(tempfile.gettempdir(), f"tokshard-{os.getuid()}")

    def draft(self, name: str) -> Draft:
        with contextlib.suppress(OSError):  # the draft itself reports what is wrong
            self.drafts.mkdir(mode=0o700, exist_ok=True)
        return super().draft(name)

    def listing(self, folder: str) -> dict[str, Stat]:
        try:
            entries = self._call("list", folder, lambda path: self._fs.ls(path, detail=True))
        except FileNotFoundError:
            return {}
        prefix = self._path(folder) + "/"
        # A listing can hold the folder's own marker object.
        return {
            name: _stat(entry)
            for entry in entries
            if entry["name"].startswith(prefix)
            and (name := entry["name"][len(prefix) :].strip("/"))
        }

    def read(self, name: str) -> bytes | None:
        try:
            return bytes(self._call("read", name, self._fs.cat_file))
        except FileNotFoundError:
            return None

    def read_many(self, names: Collection[str]) -> list[bytes | None]:
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            return list(threads.map(self.read, names))

    def open(self, name: str) -> BinaryIO:
        return cast(BinaryIO, self._call("read", name, lambda path: self._fs.open(path, "rb")))

    def checksum(self, name: str) -> str:
        return storage.retry(lambda: Store.checksum(self, name), f"read {self.url(name)}")

    def publish(self, draft: Draft, name: str, *, sync: bool = True) -> Stat:
        self._put(name, lambda path: self._fs.put_file(str(draft.path), path))
        return _stat(self._put(name, self._fs.info))

    def write(self, name: str, data: bytes, *, sync: bool = True) -> None:
        self._put(name, lambda path: self._fs.pipe_file(path, data))

    def create(self, name: str, data: bytes) -> bool:
        """Writes `data`, which must be unique, unless the name is taken. Returns whether it did."""
        try:
            self._put(name, lambda path: self._fs.pipe_file(path, data, mode="create"))
        except FileExistsError:
            # A try that seemed to fail may have worked, and so stand in the way of the next.
            return self.read(name) == data
        return True

    def delete(self, names: Collection[str]) -> None:
        # One by one, since a bulk delete does not report the objects that it failed to remove.
        def remove(name: str) -> None:
            with contextlib.suppress(FileNotFoundError):
                self._call("remove", name, self._fs.rm_file)

        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            list(threads.map(remove, names))

    def sync(self, folder: str) -> None:
        """An object is durable once its upload has been answered."""

    def lock(self, name: str) -> Lock | None:
        return leases.Lease.take(self, name)

    def held_locks(self) -> set[str]:
        return leases.held(self)

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}".rstrip("/")

    def _call(self, action: str, name: str, request: Callable[[str], T]) -> T:
        return storage.retry(lambda: request(self._path(name)), f"{action} {self.url(name)}")

    def _put(self, name: str, request: Callable[[str], T]) -> T:
        try:
            return self._call("write", name, request)
        except FileNotFoundError as error:
            raise DataError(
                f"cannot write {self.url(name)}: {storage.describe(error)}. "
                "Check that the bucket exists."
            ) from None


def _stat(entry: dict[str, Any]) -> Stat:
    tag = entry.get("ETag") or entry.get("etag") or ""
    return Stat(entry.get("size") or 0, str(tag).strip('"'))
