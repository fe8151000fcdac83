"""Who may work on an output: one run alone, or the ranks of one world size together."""

import contextlib
import os
import random
import re
import time
from collections.abc import Iterator
from pathlib import Path

from tokshard.errors import DataError, TakenOverError, TryAgainError
from tokshard.options.common import RunnerOptions
from tokshard.storage import leases, locks
from tokshard.storage.drafts import failing_as, sweep
from tokshard.storage.folder import STATE, Folder

_RUN = "run"
_PLAN = "plan"
_PERMIT = re.compile("[0-9a-f]{24}")
_PERMITS = f"{STATE}/permits"


class Claim:
    """The right to run an output's shards, or one rank's. Leaving the `with` block gives it up."""

    def __init__(self, folder: Folder, job: RunnerOptions) -> None:
        self._folder = folder
        self._world_size = job.world_size
        self._by_lease = job.lease or not folder.is_local
        self.name = _RUN if job.rank is None else self._of_rank(job.rank)

    def __enter__(self) -> "Claim":
        lock = self._take(self.name)
        if lock is None:
            raise self._held_by(self.name)
        self._lock = lock
        # A run takes its own lock before it looks for others, so two cannot miss each other.
        with contextlib.ExitStack() as undo:
            undo.callback(lock.release)
            of_other_kind = _locked if self._by_lease else leases.held
            if self.name in of_other_kind(self._folder):
                raise self._held_by(self.name)
            for other in self.others():
                if not other.endswith(f"-of-{self._world_size}"):
                    raise self._held_by(other)
            undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def check(self) -> None:
        """Raises TryAgainError if the claim has been lost."""
        self._lock.check()

    def absent_ranks(self) -> list[int]:
        """The other ranks of this world that are not at work."""
        present = {self.name, *self.others()}
        return [r for r in range(self._world_size or 0) if self._of_rank(r) not in present]

    def _of_rank(self, rank: int) -> str:
        return f"rank-{rank}-of-{self._world_size}"

    def others(self) -> list[str]:
        return [name for name in running(self._folder) if name != self.name]

    @contextlib.contextmanager
    def permit(self) -> Iterator[str]:
        """The name of a file that lets this run's workers publish for as long as it is there.

        A worker can outlast its claim: on Dask, past a lease, or when someone removes the output.
        Without a permit it could then put its part among those of a run with other settings.
        """
        name = f"{_PERMITS}/{os.urandom(12).hex()}"
        self._folder.write(name, self.name.encode())
        try:
            yield name
        finally:
            with contextlib.suppress(DataError, TryAgainError):  # the next run revokes it
                self.check()  # spares us the wait for a store that has long been down
                self._folder.delete([name])

    def clear_up(self) -> None:
        """Removes the permits and drafts of runs that have lost their claims. Call it in a turn."""
        names = [name for name in self._folder.listing(_PERMITS) if _PERMIT.fullmatch(name)]
        if names and not self.others():
            self._folder.delete([f"{_PERMITS}/{name}" for name in names])
        self.sweep()

    def sweep(self) -> None:
        # A draft's lock shows that it is in use, but maybe not to another machine.
        if not (self._folder.is_local and self.others()):
            sweep(self._folder.drafts)

    @contextlib.contextmanager
    def turn(self, deadline: float = float("inf")) -> Iterator[None]:
        """Waits until no other rank is changing the plan or the manifest, and keeps them off."""
        with contextlib.ExitStack() as cleanup:
            if self._world_size is not None:
                while (lock := self._take(_PLAN)) is None:
                    if time.monotonic() > deadline:
                        raise TryAgainError("the time limit came while another rank was planning.")
                    time.sleep(random.uniform(0.02, 0.3))
                cleanup.callback(lock.release)
            self.check()
            yield

    def _take(self, name: str) -> locks.FileLock | leases.Lease | None:
        """Returns None if someone else holds the lock."""
        if self._by_lease:
            return leases.Lease.take(self._folder, name)
        with failing_as("write to", self._folder.location):
            return locks.FileLock.take(Path(self._folder.url(f"{STATE}/{name}.lock")))

    def _held_by(self, other: str) -> TryAgainError:
        who = "" if other == _RUN else f" ({other.replace('-', ' ')})"
        return TryAgainError(
            f"another run{who} is writing to {self._folder.location}. Try again when it has ended."
        )


def check_permit(folder: Folder, permit: str) -> None:
    if folder.read(permit) is None:
        raise TakenOverError(
            f"{folder.location} was removed, moved or taken over by another run while this one "
            "was at work. Run again."
        )


def running(folder: Folder) -> list[str]:
    """The names of the claims that live runs hold."""
    held = leases.held(folder) | _locked(folder)
    return sorted(name for name in held if re.fullmatch(rf"{_RUN}|rank-\d+-of-\d+", name))


def _locked(folder: Folder) -> set[str]:
    with failing_as("read", folder.url(STATE)):
        paths = Path(folder.url(STATE)).glob("*.lock") if folder.is_local else ()
        return {path.stem for path in paths if locks.is_held(path)}
