"""The check of a whole buffer of strings, against Python's decoder."""

import random
from itertools import pairwise

import numpy as np
import pytest

from support.effort import seeds
from tokshard._engine import invalid_utf8_rows


def is_valid(row):
    return row.decode(errors="ignore").encode() == row


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_the_invalid_rows_are_those_that_python_cannot_decode(dtype):
    found = 0
    for rng in map(random.Random, seeds(30)):
        chars = rng.choices([b"a", b"word " * 20, *map(str.encode, "é中😀")], k=10_000)
        ends = np.cumsum(list(map(len, chars))).tolist()
        data = bytearray(b"".join(chars))
        offsets = rng.choices(ends, k=rng.choice([1, 2, 5, 3000]))
        for _ in range(rng.choice([0, 0, 3])):
            data[rng.randrange(len(data))] = rng.randrange(0x80, 0x100)
        # A border inside a character spoils two rows, although the buffer as a whole is valid.
        offsets = sorted(offsets + [rng.choice(ends) - 1 for _ in range(rng.choice([0, 3]))])
        expected = [i for i, (a, b) in enumerate(pairwise(offsets)) if not is_valid(data[a:b])]
        assert invalid_utf8_rows(data, np.array(offsets, dtype)).tolist() == expected
        found += len(expected)
    assert found > 10


def test_empty_rows_at_the_end_of_the_buffer():
    assert invalid_utf8_rows(b"", np.zeros(3, np.int32)).tolist() == []
    assert invalid_utf8_rows(b"a\xc3", np.array([0, 1, 2, 2, 2])).tolist() == [1]


@pytest.mark.parametrize("offsets", [[], [-1, 1], [0, 4], [2, 1]])
def test_wrong_offsets_are_refused(offsets):
    with pytest.raises(ValueError, match="outside its buffer"):
        invalid_utf8_rows(b"abc", np.array(offsets, np.int64))
