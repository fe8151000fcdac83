"""Measures time and memory on inputs that are hard on one or the other. Prints a Markdown table.

Usage: python scripts/measure_limits.py TOKENIZER. It needs 2 GB in the temporary folder.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

# A child's peak includes that of the process that starts it, so a small one goes in between.
_PEAK = """
import resource, subprocess, sys
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).returncode
unit = 1 if sys.platform == "darwin" else 1024
print(code, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit >> 20)
"""


def measure(case: str, *arguments: object) -> None:
    command = [sys.executable, "-c", _PEAK, sys.executable, "-m", "tokshard", *map(str, arguments)]
    started = time.perf_counter()
    code, peak = subprocess.check_output(command, text=True).split()
    print(f"| {case} | {code} | {time.perf_counter() - started:.1f} | {peak} |", flush=True)


def main(tokenizer: Path) -> None:
    def run(case: str, input: str, *flags: object) -> None:
        measure(case, "run", input, "-t", tokenizer, "-o", "out", "--restart", *flags)

    print("| case | exit | seconds | largest process, MiB |\n|---|--:|--:|--:|")
    Path("a.csv").write_text('id,text\n1,ok\n2,"oops\n' + "3,a red fox\n" * 27_000_000)
    run("a CSV quote that never closes, before 320 MB", "a.csv")

    rows = pa.table({"text": ["a"] * 341 + ["word " * 1_000_000] * 100})
    pq.write_table(rows, "a.parquet", compression="zstd", use_dictionary=False, write_batch_size=1)
    run("Parquet rows of 5 MB after short ones", "a.parquet")
    pq.write_table(rows, "a.parquet", compression="zstd")
    run("the same, from a dictionary", "a.parquet")

    Path("a.jsonl").write_text('{"text": "a"}\n' + "this line is not JSON\n" * 1_000_000)
    run("a million skipped rows", "a.jsonl", "--on-bad-row", "skip", "--max-bad-rows", 10**6)
    measure("`status` of that output", "status", "out")

    Path("a.txt").write_text("a\n" * 30_000_000)
    flags = ("--input-format", "lines", "--shard-size", "1GB")
    run(
        "Megatron output of 30 million tiny rows",
        "a.txt",
        *flags,
        "--format",
        "megatron",
        "--eos",
        "none",
    )

    Path("a.txt").write_text("the quick brown fox jumps over the lazy dog\n" * 5_000_000)
    run("one part of 5 million rows", "a.txt", *flags)
    measure("`show` on its last row", "show", "out", "--row", 4_999_999)
    Path("a.txt").write_text("word " * 2_000_000)
    run("a row of 10 MB", "a.txt")
    measure("`show` on that row", "show", "out")

    Path("a.jsonl").write_text(json.dumps({"text": "a " * 40_000, "b": "b " * 40_000}))
    flags = ("--pair-column", "b", "--overflow", "--max-length", "4", "--stride", "1")
    run("a pair with 1.6 billion windows", "a.jsonl", *flags, "--no-special-tokens")

    Path("a.txt").write_text("abcdefghij" * 10_000_000)
    run("one unbroken word of 100 MB", "a.txt")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    path = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory(prefix="tokshard-") as folder, chdir(folder):
        main(path)
