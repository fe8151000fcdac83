"""The same text, stored in the ways that people have it."""

import gzip
import json
import re
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from harness import Setting, medians, print_head, print_row
from jobs import emptied, job

TEXT_BYTES = 400_000_000


def documents(corpus: Path) -> list[str]:
    """The corpus, repeated up to `TEXT_BYTES`."""
    texts, size = [], 0
    for text in cycle(pq.read_table(corpus, columns=["text"])[0].to_pylist()):
        if (size := size + len(text.encode())) > TEXT_BYTES:
            break
        texts.append(text)
    return texts


def sentences_of(texts: list[str]) -> list[str]:
    return [each for text in texts for each in re.split(r"(?<=[.!?])(?=\s)", text)]


def _parquet(texts: list[str], folder: Path, group_bytes: int = 4_000_000) -> None:
    rows = -(-len(texts) * group_bytes // TEXT_BYTES)
    pq.write_table(pa.table({"text": texts}), folder / "a.parquet", rows, compression="zstd")


def _lines(suffix: str, compress: Callable[[bytes], bytes], texts: list[str], folder: Path) -> None:
    lines = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)
    (folder / f"a.jsonl{suffix}").write_bytes(compress(lines.encode()))


def _files(documents_in_a_file: int, texts: list[str], folder: Path) -> None:
    for first in range(0, len(texts), documents_in_a_file):
        (folder / f"{first:06}.txt").write_text("".join(texts[first : first + documents_in_a_file]))


LAYOUTS: dict[str, Callable[[list[str], Path], None]] = {
    "Parquet, in row groups of 4 MB": _parquet,
    "Parquet, one row group": partial(_parquet, group_bytes=TEXT_BYTES),
    "one `.jsonl`": partial(_lines, "", bytes),
    "one `.jsonl.zst`": partial(_lines, ".zst", pa.Codec("zstd", 3).compress),
    "one `.jsonl.gz`": partial(_lines, ".gz", partial(gzip.compress, compresslevel=6)),
    "Parquet, rows of one sentence": lambda texts, folder: _parquet(sentences_of(texts), folder),
    "`.txt` files of four documents": partial(_files, 4),
    "`.txt` files of one document": partial(_files, 1),
}


def measure(setting: Setting) -> None:
    texts, folders, parts = documents(setting.corpora[0]), {}, {}
    for number, (name, write) in enumerate(LAYOUTS.items()):
        folders[name] = emptied(setting.scratch / f"layout-{number}")
        folders[name].mkdir()
        write(texts, folders[name])

    def trial(name: str) -> float:
        output = setting.scratch / "out"
        seconds = job([folders[name]], setting.tokenizers[0], output, "--workers", 2).seconds
        parts[name] = len(list((output / "data").iterdir()))
        return seconds

    seconds = medians({name: partial(trial, name) for name in LAYOUTS}, setting.repeats)
    print(f"{setting.corpora[0].stem}, repeated to 400 MB: {len(texts):,} documents.\n")
    print_head("stored as", "seconds", "times the first", "parts")
    for name, taken in seconds.items():
        print_row(
            name, f"{taken:.2f}", f"{taken / next(iter(seconds.values())):.2f}", str(parts[name])
        )
    for folder in folders.values():
        emptied(folder)
