#!/usr/bin/env python3
"""Times `plan`, `status` and a rerun with nothing to do, on outputs of many tiny shards.

    python scripts/measure_scaling.py FOLDER [--shards 1000 10000 100000]

The outputs are made in FOLDER and kept, so a second call only measures.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

TOKENIZER = Path(__file__).resolve().parents[1] / "configs/tokenizers/bpe-ascii-no-unk.json"
SHARDS_PER_INPUT = 10


def write_inputs(folder: Path, shards: int) -> None:
    """Each line is to be a shard."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(shards // SHARDS_PER_INPUT):
        path = folder / f"{number:06}.jsonl"
        if not path.exists():
            rows = ({"text": f"line {line} of file {number}"} for line in range(SHARDS_PER_INPUT))
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def timed(arguments: list[str], shards: int) -> tuple[float, float]:
    """Runs a command, and returns its seconds and its peak memory in MB."""
    command = [sys.executable, "-m", "tokshard", *arguments, "--json"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        report = json.load(process.stdout)
        _, status, usage = os.wait4(process.pid, 0)
    if status or report["shards_total"] != shards:
        sys.exit(f"{' '.join(command)} gave {report}")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - started, usage.ru_maxrss * unit / 1e6


def measure(folder: Path, shards: int, repeats: int) -> list[str]:
    inputs, output = folder / "inputs", folder / "output"
    write_inputs(inputs, shards)
    job = [str(inputs), "-t", str(TOKENIZER), "--shard-size", "1", "--quiet"]
    rerun = ["run", *job, "-o", str(output)]
    timed(rerun, shards)
    cells = [f"{shards:,}", f"{shards // SHARDS_PER_INPUT:,}"]
    for arguments in (["plan", *job, "-o", str(folder / "new")], ["status", str(output)], rerun):
        seconds, memory = zip(*(timed(arguments, shards) for _ in range(repeats)), strict=True)
        cells.append(f"{statistics.median(seconds):.2f} s")
    state = sum((output / name).stat().st_size for name in (".state/plan.json", "manifest.json"))
    return [*cells, f"{max(memory):.0f} MB", f"{state / 1e6:.0f} MB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shards", type=int, nargs="+", default=[1_000, 10_000, 100_000])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| shards | inputs | first `plan` | `status` | rerun | its memory | plan + manifest |")
    print("|--:" * 7 + "|")
    for shards in options.shards:
        cells = measure(options.folder / str(shards), shards, options.repeats)
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
