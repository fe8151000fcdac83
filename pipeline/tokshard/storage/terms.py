"""The terms on which a lock or a lease is held: by whom, and until when."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

LIFETIME_SECONDS = 60.0


class Terms(msgspec.Struct):
    expires: float
    machine: str | None
    pid: int
    token: str

    @classmethod
    def new(cls) -> "Terms":
        return cls(time.time() + LIFETIME_SECONDS, _machine(), os.getpid(), os.urandom(12).hex())

    def renewed(self) -> "Terms":
        return msgspec.structs.replace(self, expires=time.time() + LIFETIME_SECONDS)

    def in_force(self) -> bool:
        # On the holder's own machine there is no need to wait for a dead run's terms to expire.
        if self.machine and self.machine == _machine() and not _is_running(self.pid):
            return False
        return time.time() < self.expires


class Renewer(threading.Thread):
    """Calls `renew` six times in each lifetime, until it is stopped."""

    def __init__(self, renew: Callable[[], None], *, allows_fork: bool) -> None:
        """With `allows_fork`, `renew` takes no lock that a forked child could wait for."""
        super().__init__(daemon=True)
        self.allows_fork = allows_fork
        self._renew = renew
        self._stopping = threading.Event()

    def run(self) -> None:
        while not self._stopping.wait(LIFETIME_SECONDS / 6):
            self._renew()

    def stop(self) -> None:
        self._stopping.set()
        self.join()


def _machine() -> str | None:
    """Names this boot of this machine or container, within which a process id is unique."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return None


def _is_running(pid: int) -> bool:
    """A killed process is a zombie until its parent has waited for it."""
    try:
        os.kill(pid, 0)
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][:1] != "Z"
    except ProcessLookupError:
        return False
    except OSError:  # It is another user's.
        return True
