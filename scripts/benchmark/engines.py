"""Each engine on one core, for every tokenizer: with a cold cache, and with a warm one."""

import contextlib
import json
import random
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import engine_texts
import engine_trial
from engine_texts import Texts
from harness import HERE, Setting, TrialError, print_head, print_row, python_with, run

PEERS = [load.__name__ for load in engine_trial.PEERS]
SENTENCE_BYTES, SENTENCES_PER_CALL = 32_000_000, 10_000
SAMPLE, FIRST_PASS, SECOND_PASS, STREAM = CASES = ("sample", "first pass", "second pass", "stream")

Speeds = dict[str, float]
"""MB per CPU second, by case."""


class Trial(NamedTuple):
    speeds: Speeds
    checksum: int
    """Of the ids of the first pass."""


def measure(setting: Setting) -> None:
    rows = {corpus.stem: engine_texts.rows_of(corpus) for corpus in setting.corpora}
    compare(setting, [engine_texts.prepared(name, rows[name], setting.scratch) for name in rows])


def other_text(setting: Setting) -> None:
    print("The top modules of Python's standard library.")
    texts = engine_texts.prepared("library", engine_texts.python_library(), setting.scratch)
    compare(replace(setting, chart=None), [texts])


def sentences(setting: Setting) -> None:
    corpus = setting.corpora[0]
    rows = engine_texts.rows_of(corpus)
    rows = engine_texts.sentences_of(rows[: engine_texts.rows_holding(rows, SENTENCE_BYTES)])
    print(
        f"The first {SENTENCE_BYTES / 1e6:.0f} MB of {corpus.stem}, as {len(rows):,} rows of one "
        f"sentence, with {SENTENCES_PER_CALL:,} to a call."
    )
    texts = engine_texts.prepared("sentences", rows, setting.scratch)
    compare(replace(setting, batch_rows=SENTENCES_PER_CALL, chart=None), [texts])


def trial(
    engine: str,
    tokenizer: Path,
    texts: Texts,
    rows: int,
    *flags: str,
    warm: bool = True,
    python: Path | None = None,
) -> Trial:
    """One process takes the corpus, and with `warm` the corpus again and then the stream."""
    files = [texts.sample, texts.rest] + warm * [texts.sample, texts.rest, texts.stream]
    python = python or (Path(sys.executable) if engine == "tokshard" else python_with(engine))
    command = (python, HERE / "engine_trial.py", engine, tokenizer, rows, *files, *flags)
    passes = json.loads(run(*command, RAYON_NUM_THREADS=1, OPENBLAS_NUM_THREADS=1).stdout)

    def speed(taken: list[dict[str, Any]]) -> float:
        return sum(each["bytes"] for each in taken) / sum(each["seconds"] for each in taken) / 1e6

    cases = zip(CASES, (passes[:1], passes[:2], passes[2:4], passes[4:]), strict=True)
    if warm and engine == "tokshard" and passes[1]["checksum"] != passes[3]["checksum"]:
        sys.exit(f"error: two passes of {tokenizer} over {texts.name} gave different ids")
    speeds = {case: speed(taken) for case, taken in cases if taken}
    return Trial(speeds, passes[0]["checksum"] ^ passes[1]["checksum"])


def best_speeds(trials: Mapping[str, Callable[[], Trial]], repeats: int) -> dict[str, Speeds]:
    """Takes the trials in shuffled rounds. The best counts, since the machine only ever slows an
    engine down: above all where memory is touched for the first time."""
    rng, names = random.Random(0), list(trials)
    best = {name: dict.fromkeys(CASES, 0.0) for name in names}
    for _ in range(repeats):
        for name in rng.sample(names, len(names)):
            for case, speed in trials[name]().speeds.items():
                best[name][case] = max(best[name][case], speed)
    return best


def compare(setting: Setting, corpora: list[Texts]) -> None:
    for peer in setting.peers:
        python_with(peer)
    print(f"MB per CPU second of a first pass; the best of {setting.repeats} trials.")
    print("A dash: the peer cannot run the tokenizer. A star: its ids are not exact.")
    print("A peer that takes over twice as long as the fastest peer is timed only once.\n")
    print_head("tokenizer", "corpus", "tokshard", *setting.peers, labels=2)
    results = {}
    for tokenizer in setting.tokenizers:
        for texts in corpora:
            speeds, inexact = cell(setting, tokenizer, texts)
            results[tokenizer.stem, texts.name] = speeds
            figures = [
                f"{speeds[name][FIRST_PASS]:.0f}{'*' * (name in inexact)}"
                if name in speeds
                else "-"
                for name in ("tokshard", *setting.peers)
            ]
            print_row(tokenizer.stem, texts.name, *figures)

    print("\nOur speed, and in brackets its ratio to the fastest peer's.\n")
    print_head("tokenizer", "corpus", *CASES, labels=2)
    for labels, speeds in results.items():
        print_row(*labels, *(against_fastest(speeds, case) for case in CASES))
    if setting.chart:
        bars: dict[str, dict[str, dict[str, float]]] = {texts.name: {} for texts in corpora}
        for (name, corpus), speeds in results.items():
            bars[corpus][name] = {engine: speeds[engine][FIRST_PASS] for engine in speeds}
        run(python_with("chart"), HERE / "chart.py", setting.chart, json.dumps(bars))


def against_fastest(speeds: dict[str, Speeds], case: str) -> str:
    ours = speeds["tokshard"][case]
    fastest = max(speeds.get(peer, {}).get(case, 0) for peer in PEERS)
    return f"{ours:.0f} ({ours / fastest:.2f})" if fastest else f"{ours:.0f}"


def cell(setting: Setting, tokenizer: Path, texts: Texts) -> tuple[dict[str, Speeds], set[str]]:
    """The speeds of each engine that runs, and the peers whose ids differ from ours."""
    place = (tokenizer, texts, setting.batch_rows)
    # A first round checks our rows against the reference, and finds the peers that work.
    first = {"tokshard": trial("tokshard", *place, "--check", warm=False)}
    for peer in setting.peers:
        with contextlib.suppress(TrialError):
            first[peer] = trial(peer, *place, warm=False)
    checksum = first["tokshard"].checksum

    def repeated(engine: str) -> Trial:
        result = trial(engine, *place)
        if engine == "tokshard" and result.checksum != checksum:
            sys.exit(f"error: two runs of {tokenizer.stem} on {texts.name} gave different ids")
        return result

    speeds = {engine: result.speeds for engine, result in first.items()}
    peers = {peer: speeds[peer][FIRST_PASS] for peer in PEERS if peer in speeds}
    contenders = ["tokshard", *(peer for peer in peers if 2 * peers[peer] >= max(peers.values()))]
    speeds |= best_speeds({name: partial(repeated, name) for name in contenders}, setting.repeats)
    return speeds, {peer for peer in first if first[peer].checksum != checksum}
