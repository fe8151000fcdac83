"""Gets a file's checksum from the reads that are made anyway."""

import os
from typing import BinaryIO

import xxhash

from tokshard.storage.folder import CHECKSUM_BLOCK_BYTES


class HashingReader:
    """For a caller that reads a file from front to back, maybe after a look at its footer.

    What the caller skips is read and hashed too. So `checksum` is right whatever the caller does.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._hash = xxhash.xxh3_128()
        self._hashed_size = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_SET:
            self._hash_up_to(offset)
        return self._file.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        start = self._file.tell()
        data = self._file.read(size)
        if start <= self._hashed_size < start + len(data):
            self._hash.update(memoryview(data)[self._hashed_size - start :])
            self._hashed_size = start + len(data)
        return data

    def checksum(self) -> str:
        self._hash_up_to(self._file.seek(0, os.SEEK_END))
        return self._hash.hexdigest()

    def _hash_up_to(self, stop: int) -> None:
        if self._hashed_size < stop:
            self._file.seek(self._hashed_size)
            while self.read(min(stop - self._hashed_size, CHECKSUM_BLOCK_BYTES)):
                pass
