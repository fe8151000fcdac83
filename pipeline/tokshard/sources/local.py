"""Inputs on this machine's disks."""

import glob
import os
import stat
from collections.abc import Iterator

from tokshard.errors import UsageError
from tokshard.sources.model import Input


def stamp(status: os.stat_result) -> str:
    # The change time cannot be set back, as the modification time can.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def expand(path: str) -> Iterator[Input]:
    found = [path] if os.path.exists(path) else sorted(glob.glob(path, recursive=True))
    if not found:
        raise UsageError(f"{path} does not exist. Check the path.")
    for each in found:
        status = os.stat(each)
        if stat.S_ISDIR(status.st_mode):
            for name in sorted(glob.glob(f"{glob.escape(each)}/**/*.parquet", recursive=True)):
                yield from expand(name)
        else:
            yield Input(os.path.realpath(each), status.st_size, stamp(status))
