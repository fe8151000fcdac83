"""A checksum that is taken while a file is read equals that of the whole file."""

import io
import os
import random

import pytest
import xxhash

from support.effort import seeds
from tokshard.storage.hashing import HashingReader


class CountingFile(io.BytesIO):
    bytes_read = 0

    def read(self, size=-1):
        self.bytes_read += len(data := super().read(size))
        return data


@pytest.mark.parametrize("seed", seeds(8))
def test_reads_in_any_order(seed):
    rng = random.Random(seed)
    content = rng.randbytes(rng.choice([0, 100, 500_000]))
    reader = HashingReader(io.BytesIO(content))
    for _ in range(rng.randrange(20)):
        start, size = rng.randrange(len(content) + 10), rng.randrange(len(content) // 4 + 2)
        reader.seek(*rng.choice([(start,), (start - len(content), os.SEEK_END)]))
        assert reader.read(size) == content[start : start + size]
    assert reader.checksum() == xxhash.xxh3_128_hexdigest(content)


def test_only_the_footer_is_read_twice():
    reader = HashingReader(file := CountingFile(bytes(1000)))
    for offset, whence in [(-8, os.SEEK_END), (100, os.SEEK_SET), (500, os.SEEK_SET)]:
        reader.seek(offset, whence)
        reader.read(50)
    assert reader.checksum() == xxhash.xxh3_128_hexdigest(bytes(1000))
    assert file.bytes_read == 1000 + 8
