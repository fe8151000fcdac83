#!/usr/bin/env python3
"""Times one row of each kind of hostile text, and measures the memory that a very long one takes.

python scripts/measure_hostile.py TOKENIZER...
"""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokshard.engine.files import read_tokenizer
from tokshard.engine.tokenizer import Tokenizer
from tokshard.engine.tokens import Request

MB = 10**6


def drawn(letters: bytes, size: int) -> bytes:
    numbers = np.random.default_rng(0).integers(len(letters), size=size, dtype=np.uint8)
    return numbers.tobytes().translate(letters.ljust(256))


TEXTS: dict[str, Callable[[int], bytes]] = {
    "one letter": lambda size: b"a" * size,
    "spaces": lambda size: b" " * size,
    "line ends": lambda size: b" \n" * (size // 2),
    "digits": lambda size: drawn(b"0123456789", size),
    "marks": lambda size: b"a" + "\u0301\u0323".encode() * (size // 4),
    "DNA": lambda size: drawn(b"ACGT", size),
}


class Cost(NamedTuple):
    seconds: float
    peak_mib: float
    refused: bool


def encode_one_row(source: str, kind: str, size: int) -> Cost:
    tokenizer, text = Tokenizer(read_tokenizer(source)), TEXTS[kind](size)
    bounds = pa.py_buffer(np.array([0, len(text)], np.int32))
    row = pa.StringArray.from_buffers(1, bounds, pa.py_buffer(text))
    started = time.perf_counter()
    tokens = tokenizer.tokenize(row, Request())
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Cost(
        seconds, peak / (1 << (20 if sys.platform == "darwin" else 10)), bool(tokens.failures)
    )


def cost(source: str, kind: str, size: int) -> Cost:
    """In a process of its own, whose peak memory is therefore this row's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(encode_one_row, source, kind, size).result()


def growth(source: str, kind: str) -> str:
    small, large = cost(source, kind, MB), cost(source, kind, 10 * MB)
    return f"{large.seconds:.2f} ({large.seconds / small.seconds:.0f}){'*' * large.refused}"


def memory(source: str, kind: str) -> str:
    result = cost(source, kind, 100 * MB)
    return f"{result.peak_mib:,.0f} ({result.seconds:.1f}){'*' * result.refused}"


def main(sources: list[str]) -> None:
    for title, cell in (
        ("Seconds for 10 MB, and in brackets the growth from 1 MB. Linear time is 10.", growth),
        ("Peak MiB of the process for 100 MB, and in brackets the seconds.", memory),
    ):
        print(f"{title} A star marks a bad row.\n")
        print("| " + " | ".join(["tokenizer", *TEXTS]) + " |\n|---" + "|--:" * len(TEXTS) + "|")
        for source in sources:
            cells = [cell(source, kind) for kind in TEXTS]
            print("| " + " | ".join([Path(source).name, *cells]) + " |", flush=True)
        print()


if __name__ == "__main__":
    main(sys.argv[1:])
