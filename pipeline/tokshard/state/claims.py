"""Who may work on an output: one run alone, or the ranks of one world size together."""

import contextlib
import os
import random
import re
import time
from collections.abc import Iterator

from tokshard.errors import DataError, TryAgainError
from tokshard.job import Job
from tokshard.state.store import STATE, Lock, Store

_RUN = "run"
_PLAN = "plan"
_PERMITS = f"{STATE}/permits"


class Claim:
    """The right to run a share of an output's shards. Leaving the `with` block gives it up."""

    def __init__(self, store: Store, job: Job) -> None:
        self._store = store
        self._world_size = job.world_size
        self.name = _RUN if job.rank is None else f"rank-{job.rank}-of-{job.world_size}"

    def __enter__(self) -> "Claim":
        lock = self._store.lock(self.name)
        if lock is None:
            raise self._held_by(self.name)
        self._lock: Lock = lock
        # Each run shows itself before it looks, so two that conflict cannot both miss the other.
        with contextlib.ExitStack() as undo:
            undo.callback(lock.release)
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

    def others(self) -> list[str]:
        return [name for name in running(self._store) if name != self.name]

    @contextlib.contextmanager
    def permit(self) -> Iterator[str]:
        """The name of a file that lets this run's workers publish for as long as it is there.

        A worker can outlast its claim: on Dask, past a lease, or when someone removes the output.
        Without a permit it could then put its part among those of a run with other settings.
        """
        name = f"{_PERMITS}/{os.urandom(12).hex()}"
        self._store.write(name, self.name.encode())
        try:
            yield name
        finally:
            with contextlib.suppress(DataError, TryAgainError):  # the next run revokes it
                self.check()  # spares us the wait for a store that has long been down
                self._store.delete([name])

    def revoke_permits(self) -> None:
        """Ends the permits of runs that have lost their claims. Call it in a turn."""
        permits = [f"{_PERMITS}/{name}" for name in self._store.listing(_PERMITS)]
        if permits and not self.others():
            self._store.delete(permits)

    @contextlib.contextmanager
    def turn(self, deadline: float = float("inf")) -> Iterator[None]:
        """Waits until no other rank is changing the plan or the manifest, and keeps them off."""
        with contextlib.ExitStack() as cleanup:
            if self._world_size is not None:
                while (lock := self._store.lock(_PLAN)) is None:
                    if time.monotonic() > deadline:
                        raise TryAgainError("the time limit came while another rank was planning.")
                    time.sleep(random.uniform(0.02, 0.3))
                cleanup.callback(lock.release)
            self.check()
            yield

    def _held_by(self, other: str) -> TryAgainError:
        who = "" if other == _RUN else f" ({other.replace('-', ' ')})"
        return TryAgainError(
            f"another run{who} is writing to {self._store.location}. Try again when it has ended."
        )


def check_permit(store: Store, permit: str) -> None:
    if store.read(permit) is None:
        raise TryAgainError(
            f"{store.location} was removed, moved or taken over by another run while this one "
            "was at work. Run again."
        )


def running(store: Store) -> list[str]:
    """The names of the claims that live runs hold."""
    claims = rf"{_RUN}|rank-\d+-of-\d+"
    return sorted(name for name in store.held_locks() if re.fullmatch(claims, name))
