"""The copies of outputs that `load` keeps, as Arrow files, in the cache of `datasets`.

A copy is a folder that is named after the output's place and content, so a path in it never comes
to hold other rows. `datasets` writes the results of `map` beside the files, and they go with them.
"""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import datasets
import xxhash

from tokshard.output.manifest import Part
from tokshard.output.output import Output
from tokshard.storage.folder import checksum_of
from tokshard.storage.locations import is_local

_OUTPUT = "output.txt"
"""Holds the output's location. Each process that has loaded the copy has a shared lock on it."""
_LOCK = "lock"
_MOST_IN_USE = 100
"""Each lock takes a file descriptor, so a process holds only those of its latest loads."""

_in_use: dict[str, BinaryIO] = {}
"""By output: the locked file of the copy that this process loaded last."""


def cache_folder() -> Path:
    return Path(datasets.config.HF_DATASETS_CACHE, "tokshard")


class Copy:
    """The copy of an output as it is now. Making it removes the copies that are out of date."""

    def __init__(self, output: Output, variant: str) -> None:
        """`variant` names whatever else decides the files' content, beside the parts."""
        self._variant = variant
        location = output.folder.location
        self._location = os.path.realpath(location) if output.folder.is_local else location
        names = [self._file_name(part) for part in output.parts()]
        self._folder = cache_folder() / _digest(self._location, *names)
        with _locked(cache_folder()):
            self._folder.mkdir(exist_ok=True)
            self._mark_in_use()
            for other in cache_folder().iterdir():
                if other.name not in (_LOCK, self._folder.name):
                    self._clear(other, names)

    def file(self, part: Part, write: Callable[[Path], None]) -> Path:
        """The part's Arrow file. `write` makes it, if it is missing or damaged."""
        path, draft = self._folder / self._file_name(part), self._folder / "draft"
        with _locked(self._folder):  # Of a trainer's processes, one writes and the others wait.
            draft.unlink(missing_ok=True)
            if not _is_intact(path):
                write(draft)
                path.unlink(missing_ok=True)  # Renaming one link to another would leave both.
                draft.rename(path)
                _seal(path, _checksum(path))
        return path

    def _mark_in_use(self) -> None:
        for location in [self._location, *[*_in_use][:-_MOST_IN_USE]]:
            _release(location)
        (self._folder / _OUTPUT).write_bytes(os.fsencode(self._location))
        _in_use[self._location] = file = (self._folder / _OUTPUT).open("rb")
        fcntl.flock(file, fcntl.LOCK_SH)

    def _clear(self, other: Path, names: list[str]) -> None:
        """Removes an earlier copy of this output, that of a deleted output, or a stray file."""
        with contextlib.suppress(OSError):  # Another user's copy may not be ours to remove.
            if not other.is_dir():
                other.unlink()
                return
            with (other / _OUTPUT).open("a+b") as file:
                location = os.fsdecode((other / _OUTPUT).read_bytes())
                if location == self._location:
                    self._adopt(other, names)
                elif location and (not is_local(location) or os.path.exists(location)):
                    return
                else:
                    _release(location)
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # It raises while in use.
            shutil.rmtree(other)

    def _adopt(self, earlier: Path, names: list[str]) -> None:
        """Takes over the files of the parts that have not changed."""
        for path in (earlier / name for name in names):
            with contextlib.suppress(OSError):
                os.link(path, self._folder / path.name)
                shutil.copy(_seal_of(path), self._folder)

    def _file_name(self, part: Part) -> str:
        return f"{_digest(self._variant, *(file.xxh3_128 for file in part.files))}.arrow"


def _release(location: str) -> None:
    if file := _in_use.pop(location, None):
        file.close()


def _digest(*words: str) -> str:
    return xxhash.xxh3_128_hexdigest(os.fsencode(" ".join(words)))


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _LOCK).open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _is_intact(path: Path) -> bool:
    """A file is read again only if its stamp has changed since it was sealed."""
    try:
        checksum, stamp = _seal_of(path).read_text().split()
        if stamp != _stamp(path):
            if checksum != _checksum(path):
                return False
            _seal(path, checksum)
    except (FileNotFoundError, ValueError):
        return False
    return True


def _seal(path: Path, checksum: str) -> None:
    _seal_of(path).write_text(f"{checksum} {_stamp(path)}")


def _seal_of(path: Path) -> Path:
    return path.with_suffix(".seal")


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return checksum_of(file)


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
