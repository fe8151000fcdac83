"""`mix --dedup`: beside tokenizing and a plain mix, beside datatrove, and at ten times the size."""

import json
import random
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from harness import HERE, Setting, medians, print_head, print_row, python_with, run
from jobs import TOKSHARD, emptied, job, peak_megabytes

_PACKED = ("--eos-id", 0, "--pack", "concat", "--max-length", 2048)
_COPIED_SHARE = 10
"""One document in so many gets a copy. Every second copy has a line more."""
_PEERS_SHARE = 10
"""datatrove gets one document in so many."""


def measure(setting: Setting) -> None:
    scratch, tokenizer = setting.scratch, setting.tokenizers[0]
    texts = [text for path in setting.corpora for text in pq.read_table(path)["text"].to_pylist()]

    def tokenize(inputs: list[Path], name: str) -> float:
        return job(inputs, tokenizer, scratch / name, "--workers", 2).seconds

    def mix(source: str, *flags: object) -> tuple[object, ...]:
        output = emptied(scratch / "set")
        return TOKSHARD, "mix", scratch / source, "-o", output, "--workers", 2, *_PACKED, *flags

    def timed(source: str, *flags: object) -> Callable[[], float]:
        return lambda: run(*mix(source, *flags)).seconds

    tokenize(_written(_with_copies(texts), scratch / "copied-texts"), "copied")
    trials = {
        "`run`": lambda: tokenize(setting.corpora, "tokens"),
        "`mix --pack concat` of that": timed("tokens"),
        "with `--dedup exact`": timed("tokens", "--dedup", "exact"),
        "with `--dedup near`": timed("tokens", "--dedup", "near"),
        "with `--dedup near`, and a tenth more in copies": timed("copied", "--dedup", "near"),
    }
    seconds = medians(trials, setting.repeats)
    print_head("the corpora", "seconds", "times `run`", "times the plain mix")
    for name, taken in seconds.items():
        bases = (seconds["`run`"], seconds["`mix --pack concat` of that"])
        print_row(name, f"{taken:.2f}", *(f"{taken / base:.2f}" for base in bases))

    print("\nIn one trial each:\n")
    larger = [
        path
        for seed in range(10)
        for path in _written(_with_copies(_reworded(texts, seed)), scratch / f"reworded-{seed}")
    ]
    tokenize(larger, "larger")
    print_head("`mix --dedup near` of", "million tokens", "seconds", "largest process, MB")
    for name, source in {"the corpora with copies": "copied", "ten times that": "larger"}.items():
        taken, peak = peak_megabytes(*mix(source, "--dedup", "near"))
        tokens = json.loads((scratch / source / "manifest.json").read_text())["counts"]["tokens"]
        print_row(name, f"{tokens / 1e6:.0f}", f"{taken:.2f}", f"{peak:.0f}")
    for folder in (*scratch.glob("reworded-*"), scratch / "larger", scratch / "set"):
        emptied(folder)
    print()
    _against_datatrove(texts, seconds["with `--dedup near`"], scratch)


def _against_datatrove(texts: list[str], our_seconds: float, scratch: Path) -> None:
    """Its time on a sample of two documents is its start-up, which counts only once."""

    def seconds_for(sample: list[str]) -> float:
        _written(sample, emptied(scratch / "sample"))
        folders = scratch / "sample", emptied(scratch / "minhash")
        return run(python_with("minhash"), HERE / "minhash_trial.py", *folders).seconds

    sample = texts[::_PEERS_SHARE]
    seconds_for(texts[:2])  # so that no timed trial compiles its modules
    start_up, taken = seconds_for(texts[:2]), seconds_for(sample)
    whole, part = (sum(len(text.encode()) for text in each) / 1e6 for each in (texts, sample))
    projected = start_up + (taken - start_up) * whole / part
    print_head("", "MB", "seconds", f"seconds for {whole:.0f} MB", "times ours")
    print_row("`mix --dedup near`", f"{whole:.0f}", *[f"{our_seconds:.2f}"] * 2, "1")
    figures = (f"{part:.0f}", f"{taken:.1f}", f"{projected:.0f}", f"{projected / our_seconds:.0f}")
    print_row("datatrove's four MinHash stages", *figures)


def _with_copies(texts: list[str]) -> list[str]:
    copied = enumerate(texts[::_COPIED_SHARE])
    return texts + [text + "\nRead it all in the archive." * (n % 2) for n, text in copied]


def _reworded(texts: list[str], seed: int) -> list[str]:
    """Other texts with about the same tokens, so that a larger corpus is not all copies."""
    rng = random.Random(seed)
    return [" ".join(rng.sample(words, len(words))) for words in (t.split(" ") for t in texts)]


def _written(texts: list[str], folder: Path) -> list[Path]:
    """As two files, so that datatrove can use two processes."""
    folder.mkdir()
    paths, middle = [folder / "0.parquet", folder / "1.parquet"], len(texts) // 2
    for path, half in zip(paths, (texts[:middle], texts[middle:]), strict=True):
        table = pa.table({"text": pa.array(half, pa.large_string())})
        pq.write_table(table, path, row_group_size=1000)
    return paths
