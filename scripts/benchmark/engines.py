"""Each engine on one core, for every tokenizer: on whole corpora, on slices and on sentences."""

import contextlib
import json
import re
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import engine_trial
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from harness import HERE, Setting, TrialError, medians, print_head, print_row, python_with, run

PEERS = [load.__name__ for load in engine_trial.PEERS]
SLICE_BYTES, SENTENCE_BYTES, SENTENCES_PER_CALL = 10_000_000, 32_000_000, 10_000


def slices(setting: Setting) -> None:
    """In so little text, many more of the words are new to an engine's cache."""
    print(f"The last {SLICE_BYTES / 1e6:.0f} MB of each corpus.")
    corpora = [
        saved(last_rows(corpus, SLICE_BYTES), setting.scratch / "slices" / corpus.name)
        for corpus in setting.corpora
    ]
    measure(replace(setting, corpora=corpora, chart=None))


def sentences(setting: Setting) -> None:
    corpus = setting.corpora[0]
    texts = last_rows(corpus, SENTENCE_BYTES).to_pylist()
    rows = pa.array(row for text in texts for row in re.split(r"(?<=[.!?])\s+", text) if row)
    mean = pc.mean(pc.binary_length(rows)).as_py()
    print(
        f"The last {SENTENCE_BYTES / 1e6:.0f} MB of {corpus.stem}, as rows of one sentence: "
        f"{mean:.0f} bytes on average, and {SENTENCES_PER_CALL:,} to a call."
    )
    corpora = [saved(rows, setting.scratch / "sentences" / corpus.name)]
    measure(replace(setting, corpora=corpora, batch_rows=SENTENCES_PER_CALL, chart=None))


def last_rows(corpus: Path, size: int) -> pa.ChunkedArray:
    """The fewest rows at the corpus's end that hold `size` bytes."""
    texts = pq.read_table(corpus, columns=["text"])["text"].fill_null("")
    sizes = pc.binary_length(texts).to_numpy()
    return texts[-1 - int(np.cumsum(sizes[::-1]).searchsorted(size)) :]


def saved(texts: pa.Array | pa.ChunkedArray, path: Path) -> Path:
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"text": texts}), path)
    return path


def trial(
    engine: str, tokenizer: Path, corpus: Path, rows: int, *flags: str, python: Path | None = None
) -> Any:
    python = python or (Path(sys.executable) if engine == "tokshard" else python_with(engine))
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
