#!/usr/bin/env python3
"""Times one row of each kind of hostile text, at 1 MB and at 10 MB. Linear time is a growth of 10.

python scripts/measure_hostile.py TOKENIZER...
"""

import random
import sys
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from tokshard.engine.files import TokenizerFile, read_tokenizer
from tokshard.engine.tokenizer import Tokenizer
from tokshard.engine.tokens import Request

TEXTS: dict[str, Callable[[int], str]] = {
    "one letter": lambda size: "a" * size,
    "spaces": lambda size: " " * size,
    "line ends": lambda size: " \n" * (size // 2),
    "digits": lambda size: "".join(random.Random(0).choices("0123456789", k=size)),
    "marks": lambda size: "a" + "\u0301\u0323" * (size // 4),
    "DNA": lambda size: "".join(random.Random(0).choices("ACGT", k=size)),
}


def seconds(file: TokenizerFile, text: pa.Array) -> float:
    tokenizer = Tokenizer(file)
    started = time.perf_counter()
    tokenizer.tokenize(text, Request())
    return time.perf_counter() - started


def main(sources: list[str]) -> None:
    rows = [[pa.array([make(size)]) for size in (10**6, 10**7)] for make in TEXTS.values()]
    print("Seconds for 10 MB, and in brackets the growth from 1 MB.\n")
    print("| " + " | ".join(["tokenizer", *TEXTS]) + " |\n|---" + "|--:" * len(TEXTS) + "|")
    for source in sources:
        file = read_tokenizer(source)
        times = [[seconds(file, text) for text in pair] for pair in rows]
        cells = [f"{large:.2f} ({large / small:.0f})" for small, large in times]
        print("| " + " | ".join([Path(source).name, *cells]) + " |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
