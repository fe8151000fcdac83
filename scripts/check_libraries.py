#!/usr/bin/env python3
"""Compares our ids with those of AutoTokenizer and of tiktoken.

    python scripts/check_libraries.py CORPUS.parquet... -t transformers:NAME tiktoken:ENCODING...

It also asks tiktoken about every code point, to see whether its Unicode classes are ours.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import pyarrow.parquet as pq
import tiktoken

import tokshard

CLASSES = [
    *(rf"\p{{{name}}}" for name in ("L", "Lu", "Ll", "Lt", "Lm", "Lo", "M", "N", "P", "S")),
    *(r"\s", r"\S", r"\d", ".", "(?i:[a-z])", "(?i:s|t|d|m|l|v|e|r)"),
]


def encoder_of(name: str) -> Callable[[list[str]], list[list[int]]]:
    library, _, model = name.partition(":")
    if library == "tiktoken":
        encoding = tiktoken.get_encoding(model)
        return lambda texts: encoding.encode_batch(texts, allowed_special="all")
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    return lambda texts: tokenizer(texts, verbose=False)["input_ids"]


def count_differences(name: str, corpora: list[Path], every: int) -> int:
    engine, encode = tokshard.Engine.load(name), encoder_of(name)
    rows = differing = 0
    for corpus in corpora:
        for batch in pq.ParquetFile(corpus).iter_batches(250 * every, columns=["text"]):
            texts = batch["text"].fill_null("").to_pylist()[::every]
            ours = engine.encode_batch(texts, columns="input_ids")["input_ids"].to_pylist()
            rows += len(texts)
            differing += sum(a != b for a, b in zip(ours, encode(texts), strict=True))
    print(f"{name}: {differing:,} of {rows:,} rows differ", flush=True)
    return differing


def count_class_differences(pattern: str) -> int:
    """With this pattern alone, both drop every character that is not in the class."""
    ranks = {bytes([byte]): byte for byte in range(256)}
    theirs = tiktoken.Encoding("probe", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    text = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))
    ours = tokshard.Engine.load(theirs).encode_batch([text])["input_ids"][0].as_py()
    differing = set(bytes(ours).decode()) ^ set(bytes(theirs.encode_ordinary(text)).decode())
    first = "".join(f" U+{ord(each):04X}" for each in sorted(differing)[:5])
    print(f"{pattern}: {len(differing):,} code points differ{first}", flush=True)
    return len(differing)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", nargs="*", type=Path)
    parser.add_argument("-t", "--tokenizers", nargs="+", default=[])
    parser.add_argument("--every", type=int, default=1, help="compare only every Nth row")
    options = parser.parse_args()
    differences = [
        count_differences(name, options.corpora, options.every) for name in options.tokenizers
    ]
    sys.exit(any([*differences, *map(count_class_differences, CLASSES)]))


if __name__ == "__main__":
    main()
