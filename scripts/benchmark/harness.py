"""What the benchmark's sections share: peers' environments, timed commands, medians and tables."""

import os
import random
import re
import statistics
import subprocess
import sys
import time
import venv
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent

PACKAGES = {
    "gigatoken": "gigatoken==0.10.0",
    "fastokens": "fastokens==0.3.5",
    "tokie": "tokie==0.1.4",
    "snaptokens": "snaptokens==0.2.6",
    "nanotoken": "nanotoken==0.1.0",
    "tiktoken": "tiktoken==0.14.0",
    "tokenizers": "tokenizers==1.0.0",
    "datatrove": "datatrove[processing]==0.10.1",
    "minhash": "datatrove[processing,io]==0.10.1 spacy xxhash<4",
    "chart": "matplotlib",
}


@dataclass(frozen=True, kw_only=True)
class Setting:
    corpora: list[Path]
    tokenizers: list[Path]
    chat_models: list[Path]
    peers: list[str]
    repeats: int
    batch_rows: int
    chart: Path | None
    scratch: Path


class Outcome(NamedTuple):
    seconds: float
    stdout: str


class TrialError(Exception):
    """A command failed. The message is what it printed."""


@cache
def python_with(name: str) -> Path:
    """The interpreter of an environment that holds this entry of `PACKAGES`, made on first use."""
    folder = re.sub(r"\[.*\]==|==|[ <]", "-", PACKAGES[name])
    home = HERE.parents[1] / "build" / "benchmark" / folder
    python, done = home / "bin" / "python", home / "installed"
    if not done.exists():
        print(f"Installing {PACKAGES[name]} in {home}", file=sys.stderr)
        venv.create(home, clear=True, with_pip=True)
        run(python, "-m", "pip", "install", *PACKAGES[name].split(), "numpy", "pyarrow")
        done.touch()
    return python


def run(*command: object, **variables: object) -> Outcome:
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    os.sync()  # What the last command left unwritten must not fall into this one's time.
    started = time.perf_counter()
    process = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=environment
    )
    if process.returncode:
        raise TrialError(process.stderr)
    return Outcome(time.perf_counter() - started, process.stdout)


def medians(trials: Mapping[str, Callable[[], float]], repeats: int) -> dict[str, float]:
    """Takes the trials in rounds, so that a slow spell of the machine falls on all of them.

    The first round is in the given order. The others are shuffled, since a trial gains from
    following one that leaves the disk idle. A trial of over half a minute is taken only once.
    """
    rng, names = random.Random(0), list(trials)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(repeats):
        for name in names:
            if max(seconds[name], default=0) <= 30:
                seconds[name].append(trials[name]())
        rng.shuffle(names)
    return {name: statistics.median(each) for name, each in seconds.items()}


def print_head(*names: str, labels: int = 1) -> None:
    """The first `labels` columns are aligned left, and the figures right."""
    print_row(*names)
    print("|---" * labels + "|--:" * (len(names) - labels) + "|")


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)
