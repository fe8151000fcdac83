"""Each engine on one core, for every tokenizer and corpus."""

import contextlib
import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

from harness import HERE, Setting, TrialError, medians, print_head, print_row, python_with, run

PEERS = ("gigatoken", "fastokens", "tokie", "tokenizers")


def trial(engine: str, tokenizer: Path, corpus: Path, rows: int, *flags: str) -> Any:
    python = sys.executable if engine == "tokshard" else python_with(engine)
    command = (python, HERE / "engine_trial.py", engine, tokenizer, corpus, rows, *flags)
    return json.loads(run(*command, RAYON_NUM_THREADS=1, OPENBLAS_NUM_THREADS=1).stdout)


def measure(setting: Setting) -> None:
    for peer in PEERS:
        python_with(peer)
    print("MB/s. A dash: the peer cannot run the tokenizer. A star: its ids are not exact.")
    print("A peer that takes over twice as long as the fastest peer is timed only once.\n")
    print_head("tokenizer", "corpus", "tokshard", *PEERS, "ratio to the fastest", labels=2)
    results: dict[str, dict[str, dict[str, float]]] = {}
    for tokenizer in setting.tokenizers:
        for corpus in setting.corpora:
            speeds, inexact = cell(setting, tokenizer, corpus)
            results.setdefault(corpus.stem, {})[tokenizer.stem] = speeds
            figures = [
                f"{speeds[name]:.0f}{'*' * (name in inexact)}" if name in speeds else "-"
                for name in ("tokshard", *PEERS)
            ]
            fastest = max((speeds[peer] for peer in PEERS if peer in speeds), default=None)
            ratio = f"{speeds['tokshard'] / fastest:.2f}" if fastest else "-"
            print_row(tokenizer.stem, corpus.stem, *figures, ratio)
    if setting.chart:
        run(python_with("chart"), HERE / "chart.py", setting.chart, json.dumps(results))


def cell(setting: Setting, tokenizer: Path, corpus: Path) -> tuple[dict[str, float], set[str]]:
    """The speed of each engine that runs, and the peers whose ids differ from ours."""
    place = (tokenizer, corpus, setting.batch_rows)
    # A first round checks our rows against the reference, and finds the peers that work.
    first = {"tokshard": trial("tokshard", *place, "--check")}
    for peer in PEERS:
        with contextlib.suppress(TrialError):
            first[peer] = trial(peer, *place)
    speeds = {engine: result["mb_per_second"] for engine, result in first.items()}
    checksum = first["tokshard"]["checksum"]

    def speed(engine: str) -> float:
        result = trial(engine, *place)
        if engine == "tokshard" and result["checksum"] != checksum:
            sys.exit(f"error: two runs of {tokenizer.stem} on {corpus} gave different ids")
        return float(result["mb_per_second"])

    fastest = max((speeds[peer] for peer in PEERS if peer in speeds), default=0)
    contenders = [name for name in speeds if name == "tokshard" or speeds[name] >= fastest / 2]
    speeds |= medians({name: partial(speed, name) for name in contenders}, setting.repeats)
    return speeds, {peer for peer in first if first[peer]["checksum"] != checksum}
