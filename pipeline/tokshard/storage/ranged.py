"""A file on another machine, read in ranges."""

from collections.abc import Callable

from fsspec.spec import AbstractBufferedFile

from tokshard.storage.base import FileInfo
from tokshard.storage.retries import retry

_LEAST_AHEAD, _MOST_AHEAD = 1 << 14, 4 << 20


class RangedFile(AbstractBufferedFile):  # type: ignore[misc]
    """Gets its bytes from `fetch(start, stop)`, which is tried again if it fails."""

    def __init__(self, file: FileInfo, fetch: Callable[[int, int], bytes]) -> None:
        super().__init__(None, file.name, block_size=_LEAST_AHEAD, size=file.size)
        self._fetch, self._last_stop = fetch, -1

    def _fetch_range(self, start: int, stop: int) -> bytes:
        def attempt() -> bytes:
            if len(block := self._fetch(start, stop)) != stop - start:
                raise ConnectionError(f"the reply has {len(block):,} of {stop - start:,} bytes")
            return block

        # While each request follows the last, the next one reads further ahead.
        ahead = 8 * self.cache.blocksize if start <= self._last_stop <= stop else _LEAST_AHEAD
        self.cache.blocksize, self._last_stop = min(ahead, _MOST_AHEAD), stop
        return retry(attempt, f"read {self.path}")
