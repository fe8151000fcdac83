"""`tokshard mix`: beside tokenizing, beside datatrove's merger, and at ten times the size."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from harness import HERE, Setting, medians, print_head, print_row, python_with, run
from jobs import TOKSHARD, copies_of, emptied, job, peak_megabytes

_PACKED = ("--eos-id", 0, "--pack", "concat", "--max-length", 2048)


def measure(setting: Setting) -> None:
    scratch, tokenizer, copies = setting.scratch, setting.tokenizers[0], copies_of(setting, 5)

    def tokenize(name: str, *flags: object) -> float:
        return job(copies, tokenizer, scratch / name, "--workers", 2, *flags).seconds

    def mix(sources: Sequence[Path], *flags: object) -> tuple[object, ...]:
        return TOKSHARD, "mix", *sources, "-o", emptied(scratch / "set"), "--workers", 2, *flags

    def merge() -> float:
        folders = scratch / "bare/data", emptied(scratch / "set")
        return run(
            python_with("datatrove"), HERE / "job_trial.py", "datatrove", "", folders[1], folders[0]
        ).seconds

    tokenize("bare", "--format", "nanotron", "--eos-id", 0)
    python_with("datatrove")
    trials = {
        "`run`": lambda: tokenize("tokens"),
        "`mix --pack concat` of that": lambda: run(*mix([scratch / "tokens"], *_PACKED)).seconds,
        "`mix`, from and to `nanotron` files": lambda: (
            run(*mix([scratch / "bare"], "--format", "nanotron")).seconds
        ),
        "datatrove's merger, on the same files": merge,
    }
    _compare_with_run(trials, setting.repeats)

    # Apart from the others, so that its larger files do not weigh on their trials.
    trials = {
        "`run`": trials["`run`"],
        "`mix` of that, with no flags": lambda: run(*mix([scratch / "tokens"])).seconds,
    }
    print()
    _compare_with_run(trials, setting.repeats)

    sources = [shutil.copytree(scratch / "tokens", scratch / f"source-{n}") for n in range(10)]
    print("\nIn one trial each:\n")
    print_head("`mix --pack concat` of", "seconds", "largest process, MB")
    for name, some in {"five copies": sources[:1], "fifty copies": sources}.items():
        taken, peak = peak_megabytes(*mix(some, *_PACKED))
        print_row(name, f"{taken:.2f}", f"{peak:.0f}")
    for folder in (*sources, scratch / "set"):
        emptied(folder)


def _compare_with_run(trials: Mapping[str, Callable[[], float]], repeats: int) -> None:
    seconds = medians(trials, repeats)
    print_head("five copies of the corpora", "seconds", "times `run`")
    for name, taken in seconds.items():
        print_row(name, f"{taken:.2f}", f"{taken / seconds['`run`']:.2f}")
