"""Percentiles and a histogram of row lengths, from how many rows have each length."""

from collections import Counter

import msgspec
import numpy as np

_PERCENTILES = {"min": 0, "p10": 10, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_BAR_WIDTH = 40


class Bin(msgspec.Struct):
    min: int
    max: int
    rows: int


def percentiles(rows_by_length: Counter[int]) -> dict[str, int]:
    """By nearest rank: p90 is the shortest length that 90% of the rows do not exceed."""
    if not rows_by_length:
        return {}
    lengths = sorted(rows_by_length)
    rows = np.cumsum([rows_by_length[length] for length in lengths])
    return {
        name: lengths[(100 * rows).searchsorted(percent * rows[-1])]
        for name, percent in _PERCENTILES.items()
    }


def histogram(rows_by_length: Counter[int]) -> list[Bin]:
    """Bins end at powers of two, as the usual maximum lengths do. The first holds 0 and 1."""
    rows_by_power: Counter[int] = Counter()
    for length, rows in rows_by_length.items():
        rows_by_power[max(length - 1, 0).bit_length()] += rows
    return [
        Bin(2 ** (power - 1) + 1 if power else 0, 2**power, rows_by_power[power])
        for power in range(min(rows_by_power, default=0), max(rows_by_power, default=-1) + 1)
    ]


def bars(bins: list[Bin]) -> list[list[str]]:
    most = max(bin.rows for bin in bins)
    return [
        [f"{bin.min:,}-{bin.max:,}", f"{bin.rows:,}", "#" * -(-_BAR_WIDTH * bin.rows // most)]
        for bin in bins
    ]
