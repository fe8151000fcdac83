"""Locks for object stores: leases that their holder renews, and that expire.

A lease is a file NAME.N. A taker creates the file with the next number, which only one taker can.
"""

import contextlib
import logging
import re
import time
from pathlib import Path

import msgspec

from tokshard.errors import DataError, TryAgainError
from tokshard.storage.folder import STATE, Folder
from tokshard.storage.terms import Renewer, Terms

log = logging.getLogger(__name__)

_LEASES = f"{STATE}/leases"


class Lease:
    """A held lease, renewed by a thread until it is released."""

    def __init__(self, folder: Folder, file: str) -> None:
        self._folder = folder
        self._file = file
        self._terms = Terms.new()
        self._renewer = Renewer(self._renew, allows_fork=False)

    @classmethod
    def take(cls, folder: Folder, name: str) -> "Lease | None":
        """Returns None if someone else holds the lease."""
        earlier = _files(folder, name)
        if _in_force(folder, list(earlier)):
            return None
        lease = cls(folder, f"{_LEASES}/{name}.{max(earlier.values(), default=0) + 1}")
        if not folder.create(lease._file, msgspec.json.encode(lease._terms)):
            return None
        # Numbers start again after a release, so a slow taker may have chosen a different one.
        if _in_force(folder, [file for file in _files(folder, name) if file != lease._file]):
            folder.delete([lease._file])
            return None
        folder.delete(earlier)
        lease._renewer.start()
        return lease

    def check(self) -> None:
        if time.time() >= self._terms.expires:
            raise TryAgainError(
                f"the lease on {self._folder.location} ran out before it could be renewed, "
                "and another run may hold it now. Run again."
            )

    def release(self) -> None:
        self._renewer.stop()
        # Once it has expired, the name may be someone else's.
        with contextlib.suppress(DataError, TryAgainError):
            self.check()
            self._folder.delete([self._file])

    def _renew(self) -> None:
        renewed = self._terms.renewed()
        try:
            self.check()
            self._folder.write(self._file, msgspec.json.encode(renewed))
            self.check()
        except (DataError, TryAgainError) as error:
            log.debug("the lease was not renewed: %s", error)
        else:
            self._terms = renewed


def held(folder: Folder) -> set[str]:
    """The names of the leases that are in force."""
    return {Path(file).stem for file in _in_force(folder, list(_files(folder, ".*")))}


def _files(folder: Folder, name_pattern: str) -> dict[str, int]:
    """The files of a lease, with their numbers."""
    found = (re.fullmatch(rf"{name_pattern}\.(\d+)", file) for file in folder.listing(_LEASES))
    return {f"{_LEASES}/{each[0]}": int(each[1]) for each in found if each}


def _in_force(folder: Folder, files: list[str]) -> list[str]:
    found = []
    for each, content in zip(files, folder.read_many(files), strict=True):
        with contextlib.suppress(msgspec.DecodeError):
            if content and msgspec.json.decode(content, type=Terms).in_force():
                found.append(each)
    return found
