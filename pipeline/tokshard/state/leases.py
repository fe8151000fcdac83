"""Locks on an object store: leases that their holder renews, and that expire when it dies.

A lease is the object NAME.N. To take it, create the number after the highest with a
put-if-absent, so that of several takers one wins.
"""

import contextlib
import logging
import os
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from tokshard.errors import DataError, TryAgainError
from tokshard.state.store import STATE

if TYPE_CHECKING:
    from tokshard.state.objects import ObjectStore

log = logging.getLogger(__name__)

LIFETIME_SECONDS = 60.0
_FOLDER = f"{STATE}/leases"


class _Terms(msgspec.Struct):
    expires: float
    machine: str | None
    pid: int
    token: str

    def in_force(self) -> bool:
        # On the holder's own machine there is no need to wait for a dead run's lease to expire.
        if self.machine and self.machine == _machine() and not _is_running(self.pid):
            return False
        return time.time() < self.expires


class Lease:
    """A held lease, renewed by a thread until it is released."""

    def __init__(self, store: "ObjectStore", name: str, number: int) -> None:
        self._store = store
        self._name = name
        self._object = _object(name, number)
        self._terms = _Terms(time.time() + LIFETIME_SECONDS, _machine(), os.getpid(), _token())
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    @classmethod
    def take(cls, store: "ObjectStore", name: str) -> "Lease | None":
        """Returns None if someone else holds the lease."""
        earlier = _numbers(store, name)
        if _in_force(store, [_object(name, number) for number in earlier]):
            return None
        lease = cls(store, name, max(earlier, default=0) + 1)
        if not store.create(lease._object, msgspec.json.encode(lease._terms)):
            return None
        # Numbers start again after a release, so a slow taker may have chosen a different one.
        others = lease._others()
        if _in_force(store, others):
            store.delete([lease._object])
            return None
        store.delete([_object(name, number) for number in earlier])
        lease._renewer.start()
        return lease

    def check(self) -> None:
        if time.time() >= self._terms.expires:
            raise TryAgainError(
                f"the lease on {self._store.location} ran out before it could be renewed, "
                "and another run may hold it now. Run again."
            )

    def release(self) -> None:
        self._released.set()
        self._renewer.join()
        # Once it has expired, the name may be someone else's.
        with contextlib.suppress(DataError, TryAgainError):
            self.check()
            self._store.delete([self._object])

    def _others(self) -> list[str]:
        objects = (_object(self._name, number) for number in _numbers(self._store, self._name))
        return [each for each in objects if each != self._object]

    def _keep_renewing(self) -> None:
        while not self._released.wait(LIFETIME_SECONDS / 6):
            renewed = msgspec.structs.replace(self._terms, expires=time.time() + LIFETIME_SECONDS)
            try:
                self.check()
                self._store.write(self._object, msgspec.json.encode(renewed))
                self.check()
            except TryAgainError:
                return
            except DataError as error:
                log.debug("the lease was not renewed: %s", error)
            else:
                self._terms = renewed


def held(store: "ObjectStore") -> set[str]:
    """The names of the leases that are in force."""
    objects = [f"{_FOLDER}/{entry}" for entry in store.listing(_FOLDER)]
    return {Path(each).stem for each in _in_force(store, objects)}


def _object(name: str, number: int) -> str:
    return f"{_FOLDER}/{name}.{number}"


def _numbers(store: "ObjectStore", name: str) -> list[int]:
    pairs = (entry.rpartition(".")[::2] for entry in store.listing(_FOLDER))
    return [int(number) for stem, number in pairs if stem == name and number.isdecimal()]


def _in_force(store: "ObjectStore", objects: list[str]) -> list[str]:
    found = []
    for each, content in zip(objects, store.read_many(objects), strict=True):
        with contextlib.suppress(msgspec.DecodeError):
            if content and msgspec.json.decode(content, type=_Terms).in_force():
                found.append(each)
    return found


def _token() -> str:
    return os.urandom(12).hex()


def _machine() -> str | None:
    """Names the space in which our process ids mean something. Known on Linux only."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return None


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
