"""Inputs on this machine's disks."""

import os
import stat
from typing import BinaryIO

from tokshard.errors import UsageError
from tokshard.sources.model import Input
from tokshard.sources.stores.base import Entry


class LocalStore:
    """Names are absolute but keep their links, so that an input whose link is pointed at newer
    data counts as changed, and not as a second input."""

    def find(self, path: str) -> Entry | None:
        if not os.path.lexists(path):
            return None
        # "link/.." is the parent of the link's target, which `abspath` would get wrong.
        before, up, after = f"/{path}/".rpartition("/../")
        if up:
            path = os.path.realpath(f"{before}/.."[1:]) + f"/{after}"
        path = os.path.abspath(path)
        if os.path.isdir(path):
            return Entry(path, resolved=os.path.realpath(path))
        folder, name = os.path.split(path)
        return _file(path, os.path.join(os.path.realpath(folder), name), os.path.islink(path))

    def list(self, folder: str) -> dict[str, Entry]:
        real = os.path.realpath(folder).rstrip("/")
        with os.scandir(folder) as entries:
            return {
                entry.name: Entry(entry.path, resolved=os.path.realpath(entry.path))
                if entry.is_dir()
                else _file(entry.path, f"{real}/{entry.name}", entry.is_symlink())
                for entry in entries
            }

    def open(self, input: Input) -> BinaryIO:
        path = input.location or input.name
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise UsageError(
                f"{input.name} is a pipe or a device, which cannot be read again on a rerun. "
                "Save the data to a file first."
            )
        return open(path, "rb")


def _file(path: str, resolved: str, is_link: bool) -> Entry:
    try:
        status = os.stat(path)
    except OSError:  # A broken link matters only if it is chosen, and opening it then says why.
        return Entry(path, Input(path, 0, "unreadable"), resolved)
    # The change time cannot be set back, as the modification time can.
    stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
    target = os.path.realpath(path) if is_link else None
    return Entry(path, Input(path, status.st_size, stamp), resolved, target)
