"""Files on this machine's disks."""

import errno
import io
import os
import stat
from collections.abc import Callable, Collection
from pathlib import Path
from typing import BinaryIO, TypeVar

from tokshard.errors import UsageError
from tokshard.storage.base import FileInfo, Listed, Store
from tokshard.storage.drafts import Draft

T = TypeVar("T")

_UNREADABLE = "unreadable"


class LocalStore(Store):
    """Names are absolute but keep their links. So when a link is pointed at newer data, that input
    counts as changed, and not as a second input."""

    def find(self, path: str) -> Listed | None:
        if not os.path.lexists(path):
            return None
        # "link/.." is the parent of the link's target, which `abspath` would get wrong.
        before, up, after = f"/{path}/".rpartition("/../")
        if up:
            path = os.path.realpath(f"{before}/.."[1:]) + f"/{after}"
        path = os.path.abspath(path)
        if os.path.isdir(path):
            return Listed(path, resolved=os.path.realpath(path))
        folder, name = os.path.split(path)
        return _file(path, os.path.join(os.path.realpath(folder), name), os.path.islink(path))

    def file_at(self, path: str) -> FileInfo | None:
        file = _described(path)
        return file if file.stamp != _UNREADABLE or os.path.lexists(path) else None

    def list(self, folder: str) -> dict[str, Listed]:
        real = os.path.realpath(folder).rstrip("/")
        with os.scandir(folder) as items:
            return {
                item.name: Listed(item.path, resolved=os.path.realpath(item.path))
                if item.is_dir()
                else _file(item.path, f"{real}/{item.name}", item.is_symlink())
                for item in items
            }

    def open(self, file: FileInfo) -> BinaryIO:
        path = file.location or file.name
        if not file.size and not stat.S_ISREG(os.stat(path).st_mode):
            raise UsageError(
                f"{file.name} is a pipe or a device, which cannot be read again on a rerun. "
                "Save the data to a file first."
            )
        return open(path, "rb", io.DEFAULT_BUFFER_SIZE)

    def read(self, path: str) -> bytes:
        return Path(path).read_bytes()

    def publish(self, draft: Draft, path: str, *, sync: bool) -> None:
        """With `sync`, the draft's bytes reach the disk before it gets its name."""
        if sync:
            os.fsync(draft.descriptor)
        Path(path).parent.mkdir(exist_ok=True)
        os.replace(draft.path, path)

    def create(self, draft: Draft, path: str) -> None:
        Path(path).parent.mkdir(exist_ok=True)
        os.link(draft.path, path)

    def remove(self, path: str) -> None:
        os.unlink(path)

    def sync(self, folder: str) -> None:
        """Makes the folder's present list of names survive a power cut."""
        try:
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            # Some network file systems cannot sync a folder, and have no need to.
            if error.errno not in (errno.ENOENT, errno.EINVAL, errno.ENOTSUP):
                raise

    def part_stamp(self, file: FileInfo) -> str:
        """The stamp for a receipt: without the inode, which machines may number differently."""
        return "-".join(f"{int(time):x}" for time in file.stamp.split(":")[1:3])

    def for_each(self, action: Callable[[str], T], paths: Collection[str]) -> tuple[T, ...]:
        return tuple(map(action, paths))


def _file(path: str, resolved: str, is_link: bool) -> Listed:
    return Listed(path, _described(path), resolved, os.path.realpath(path) if is_link else None)


def _described(path: str) -> FileInfo:
    try:
        status = os.stat(path)
    except OSError:  # A broken link matters only if it is chosen, and opening it then says why.
        return FileInfo(path, 0, _UNREADABLE)
    # The change time cannot be set back, as the modification time can.
    stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
    return FileInfo(path, status.st_size, stamp)
