"""Whole commands, start-up included: against peers, across formats, and at ten times the size."""

import json
import shutil
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from harness import HERE, Outcome, Setting, medians, print_head, print_row, python_with, run

TOKSHARD = Path(sys.executable).with_name("tokshard")

_LOAD = """
import sys, time, tokshard
load, started = tokshard.Engine.load, time.perf_counter()
load(sys.argv[1])
print(time.perf_counter() - started)
"""
# A child's peak includes that of the process that starts it, so a small one goes in between.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
unit = 1 if sys.platform == "darwin" else 1024
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit / 1e6)
"""
_CPU_SECONDS = """
import os, sys, tokshard.cli
assert tokshard.cli.main() == 0
times = os.times()
print(times.user + times.system, times.children_user + times.children_system)
"""


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def job(inputs: Sequence[Path], tokenizer: Path, output: Path, *flags: object) -> Outcome:
    """Some of the tokenizers cannot spell all the corpora, which would stop a job."""
    places = (*inputs, "-t", tokenizer, "-o", emptied(output))
    return run(TOKSHARD, "run", *places, "--max-unknown-rate", 1, "--json", *flags)


def peak_megabytes(*command: object) -> tuple[float, float]:
    """A command's seconds, and the peak of its largest process."""
    outcome = run(sys.executable, "-c", _PEAK, *command)
    return outcome.seconds, float(outcome.stdout)


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in (folder / "data").iterdir()) / 1e6


def content(folder: Path) -> list[str]:
    """A digest of each column's values and of its rows' lengths, however they are stored."""
    digests = []
    for column in pq.read_schema(min((folder / "data").iterdir())).names:
        lengths, values = xxhash.xxh3_128(), xxhash.xxh3_128()
        for path in sorted((folder / "data").iterdir()):
            for (rows,) in (
                b.columns for b in pq.ParquetFile(path).iter_batches(256, None, [column])
            ):
                lengths.update(rows.value_lengths().to_numpy())
                values.update(rows.flatten(recursive=True).to_numpy())
        digests.append(lengths.hexdigest() + values.hexdigest())
    return digests


def against_peers(setting: Setting) -> None:
    tokenizer, scratch = setting.tokenizers[0], setting.scratch

    def peer(name: str, python: object) -> float:
        output = emptied(scratch / name) / "data"
        command = (python, HERE / "job_trial.py", name, tokenizer, output, *setting.corpora)
        return run(*command, TOKENIZERS_PARALLELISM="false", OPENBLAS_NUM_THREADS=1).seconds

    def ours() -> float:
        return job(setting.corpora, tokenizer, scratch / "tokshard", "--workers", 2).seconds

    ours()  # compiles the tokenizer
    trials = {
        "tokshard": ours,
        "gigatoken": partial(peer, "gigatoken", python_with("gigatoken")),
        "datasets": partial(peer, "datasets", sys.executable),
    }
    seconds = medians(trials, setting.repeats)
    if content(scratch / "tokshard") != content(scratch / "datasets"):
        sys.exit("error: our output differs from that of datasets")
    print(f"{tokenizer.stem}, two processes. Our columns equal those of datasets.\n")
    print_head("script", "seconds", "times ours", "output, MB")
    for name, taken in seconds.items():
        size = megabytes(scratch / name)
        print_row(name, f"{taken:.2f}", f"{taken / seconds['tokshard']:.2f}", f"{size:.1f}")


def formats(setting: Setting) -> None:
    variants = [
        "--format parquet",
        "--format arrow",
        "--format megatron --eos-id 0",
        "--pack concat --max-length 2048 --eos-id 0",
        "--pack best-fit --max-length 2048 --eos-id 0",
    ]
    notes = {}

    def trial(flags: str) -> float:
        output = setting.scratch / "out"
        outcome = job(
            setting.corpora, setting.tokenizers[0], output, "--workers", 2, *flags.split()
        )
        summary = json.loads(outcome.stdout)
        padding = summary["padding_tokens"] / (summary["padding_tokens"] + summary["tokens"])
        notes[flags] = f"{megabytes(output):.1f}", f"{padding:.2%}"
        return outcome.seconds

    seconds = medians({flags: partial(trial, flags) for flags in variants}, setting.repeats)
    print_head("flags", "seconds", "times the default", "output, MB", "padding")
    for flags, taken in seconds.items():
        ratio = taken / seconds[variants[0]]
        print_row(f"`{flags}`", f"{taken:.2f}", f"{ratio:.2f}", *notes[flags])


def copies_of(setting: Setting, count: int) -> list[Path]:
    """Folders, each with a copy of the corpora."""
    folders = [setting.scratch / f"copy-{number}" for number in range(count)]
    for folder in folders:
        emptied(folder).mkdir()
        for number, corpus in enumerate(setting.corpora):
            shutil.copyfile(corpus, folder / f"{number}.parquet")
    return folders


def scaling(setting: Setting) -> None:
    copies, tokenizer = copies_of(setting, 10), setting.tokenizers[0]
    outputs = [setting.scratch / "out", setting.scratch / "other-out"]

    def one_job(workers: int) -> float:
        return job(copies, tokenizer, outputs[0], "--workers", workers).seconds

    def two_jobs() -> float:
        with ThreadPoolExecutor(2) as threads:
            halves = [
                threads.submit(job, copies[half::2], tokenizer, output, "--workers", 1)
                for half, output in enumerate(map(emptied, outputs))
            ]
        return max(half.result().seconds for half in halves)

    trials = {
        "one worker": partial(one_job, 1),
        "two workers": partial(one_job, 2),
        "two independent jobs, a half each": two_jobs,
    }
    seconds = medians(trials, setting.repeats)
    print_head("ten times the corpora", "seconds", "speed-up")
    for name, taken in seconds.items():
        print_row(name, f"{taken:.2f}", f"{seconds['one worker'] / taken:.2f}")

    print("\nCPU seconds, in one trial each. What the parent does, no more cores can share.\n")
    print_head("input", "the parent", "the workers", "serial share", "speed-up on 64 cores")
    for count in (10, 50):
        flags = ("-t", tokenizer, "-o", emptied(outputs[0]), "--workers", 2)
        outcome = run(sys.executable, "-c", _CPU_SECONDS, "run", *copies_of(setting, count), *flags)
        parent, workers = map(float, outcome.stdout.split())
        share = parent / (parent + workers)
        figures = f"{parent:.2f}", f"{workers:.1f}", f"{share:.1%}"
        print_row(f"{count} copies", *figures, f"{1 / (share + (1 - share) / 64):.0f}")
    for folder in (*setting.scratch.glob("copy-*"), outputs[0]):
        emptied(folder)


def random_words(groups: int) -> Iterator[pa.Table]:
    """Row groups of 8 MB, in which hardly a word comes twice."""
    rng = np.random.default_rng(0)
    for _ in range(groups):
        letters = rng.integers(ord("a"), ord("z") + 1, (1000, 800, 10), np.uint8)
        letters[:, :, 0] = ord(" ")
        yield pa.table({"text": [row.tobytes().decode() for row in letters]})


def memory(setting: Setting) -> None:
    inputs = {"corpora": setting.corpora, "ten times": copies_of(setting, 10)}
    for name, groups in (("random words, 64 MB", 8), ("640 MB", 80)):
        inputs[name] = [setting.scratch / f"words-{groups}.parquet"]
        with pq.ParquetWriter(inputs[name][0], pa.schema([("text", pa.string())])) as writer:
            for table in random_words(groups):
                writer.write_table(table)

    def peak(files: list[Path], tokenizer: Path) -> float:
        flags = ("-t", tokenizer, "-o", emptied(setting.scratch / "out"), "--workers", 2)
        return peak_megabytes(TOKSHARD, "run", *files, *flags)[1]

    print("The peak resident MB of a job's largest process, in one trial each.\n")
    print_head("tokenizer", *inputs, "largest growth")
    for tokenizer in setting.tokenizers:
        # Compiling is the parent's work, and done once.
        run(sys.executable, "-c", _LOAD, tokenizer)
        peaks = [peak(files, tokenizer) for files in inputs.values()]
        growth = max(peaks[1] / peaks[0], peaks[3] / peaks[2])
        print_row(tokenizer.stem, *(f"{each:.0f}" for each in peaks), f"{growth:.2f}")


def start_up(setting: Setting) -> None:
    tiny = setting.scratch / "tiny.jsonl"
    tiny.write_text('{"text": "A red fox."}\n' * 10)

    def load(tokenizer: Path, **variables: Path) -> float:
        return float(run(sys.executable, "-c", _LOAD, tokenizer, **variables).stdout)

    def tiny_job(tokenizer: Path) -> float:
        return job([tiny], tokenizer, setting.scratch / "out").seconds

    def first_load(tokenizer: Path) -> float:
        return load(tokenizer, TOKSHARD_CACHE=emptied(setting.scratch / "cache"))

    usage = medians({"": lambda: run(TOKSHARD, "--help").seconds}, setting.repeats)[""]
    print(f"Seconds. `tokshard --help` takes {usage:.2f}.\n")
    trials = {"first load": first_load, "load once compiled": load, "a job of ten rows": tiny_job}
    print_head("tokenizer", *trials)
    for tokenizer in setting.tokenizers:
        load(tokenizer)
        seconds = medians({n: partial(t, tokenizer) for n, t in trials.items()}, setting.repeats)
        print_row(tokenizer.stem, *(f"{taken:.2f}" for taken in seconds.values()))
