"""What a place that holds inputs provides."""

import io
import uuid
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple, Protocol, cast

from tokshard import storage
from tokshard.sources.model import Input

_MOST_AHEAD = 4 << 20


class Entry(NamedTuple):
    """A file or a folder."""

    path: str
    """Spelled in the store's one way, with no secret."""
    file: Input | None = None
    """None for a folder."""
    resolved: str | None = None
    """The path with its links to folders resolved, on a store that has links."""
    target: str | None = None
    """Where the file leads, if it is a link itself."""

    @property
    def real(self) -> str:
        return self.resolved or self.path


class Store(Protocol):
    def find(self, path: str) -> Entry | None:
        """What is at `path` now, if anything."""

    def list(self, folder: str) -> dict[str, Entry]:
        """A folder's entries, by their names in it."""

    def open(self, input: Input) -> BinaryIO:
        """The file, seekable, with reads that are short only at its end."""


def unreliable(stamp: str) -> str:
    """Marks a stamp that can miss a change, so that every run looks at the content."""
    return f"{stamp}\n{uuid.uuid4().hex}"


def same_stamp(one: Input, other: Input) -> bool:
    return one.stamp.partition("\n")[0] == other.stamp.partition("\n")[0]


def ranged(input: Input, fetch: Callable[[int, int], bytes]) -> BinaryIO:
    """A file whose every read is one call of `fetch(start, stop)`, tried again if it fails."""
    return cast(BinaryIO, _RangedFile(input, fetch))


class _RangedFile(io.RawIOBase):
    def __init__(self, input: Input, fetch: Callable[[int, int], bytes]) -> None:
        self._input = input
        self._fetch = fetch
        self._position = 0
        self._last_start, self._last = 0, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._input.size)[whence]
        return self._position

    def read(self, size: int | None = -1, /) -> bytes:
        start, end = self._position, self._input.size
        stop = end if size is None or size < 0 else min(start + size, end)
        if stop <= start:
            return b""
        held = self._last[start - self._last_start : stop - self._last_start]
        if start < self._last_start:
            held = b""
        if (missing := start + len(held)) < stop:
            # One request serves many small reads, and more of them if they follow one another.
            follows = missing == self._last_start + len(self._last)
            least = min(2 * len(self._last), _MOST_AHEAD) if follows else 0
            ahead = min(max(stop, missing + max(least, 1 << 16)), end)
            what = f"read {self._input.name}"
            self._last = storage.retry(lambda: self._exactly(missing, ahead), what)
            self._last_start = missing
            held += self._last[: stop - missing]
        self._position = stop
        return held

    def readinto(self, buffer: Any) -> int:
        block = self.read(len(buffer))
        buffer[: len(block)] = block
        return len(block)

    def _exactly(self, start: int, stop: int) -> bytes:
        block = self._fetch(start, stop)
        if len(block) != stop - start:
            raise ConnectionError(
                f"the reply was cut short ({len(block):,} of {stop - start:,} bytes)"
            )
        return block
