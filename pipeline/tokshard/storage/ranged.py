"""A file on another machine, read in ranges."""

import io
from collections.abc import Callable
from typing import Any

from tokshard.storage.base import FileInfo
from tokshard.storage.retries import retry

_LEAST_REQUEST, _MOST_AHEAD = 1 << 16, 4 << 20


class RangedFile(io.RawIOBase):
    """Gets its bytes from `fetch(start, stop)`, which is tried again if it fails."""

    def __init__(self, file: FileInfo, fetch: Callable[[int, int], bytes]) -> None:
        self._file = file
        self._fetch = fetch
        self._position = 0
        self._last_start, self._last = 0, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int | None = -1, /) -> bytes:
        start, end = self._position, self._file.size
        stop = end if size is None or size < 0 else min(start + size, end)
        if stop <= start:
            return b""
        held = self._last[start - self._last_start : stop - self._last_start]
        if start < self._last_start:
            held = b""
        if (missing := start + len(held)) < stop:
            # While each read follows the last, each request reads twice as far ahead.
            follows = missing == self._last_start + len(self._last)
            least = min(2 * len(self._last), _MOST_AHEAD) if follows else 0
            ahead = min(max(stop, missing + max(least, _LEAST_REQUEST)), end)
            what = f"read {self._file.name}"
            self._last = retry(lambda: self._exactly(missing, ahead), what)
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
