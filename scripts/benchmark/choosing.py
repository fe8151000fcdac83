"""What a filter and a composed text add to a job, and what counting saves."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from harness import Setting, medians, print_head, print_row, run
from jobs import TOKSHARD, copies_of, job

VARIANTS = {
    "a plain job": [],
    "`--special-text match`, which spares a check": ["--special-text", "match"],
    "`--where`, true of every row": [
        "--where",
        "meta.score >= 0 and lang in ('en', 'de') and len(text) >= 0",
    ],
    "`--text-format`, which gives the same text": ["--text-format", "{title}{body}"],
}


def with_columns(corpus: Path, path: Path) -> Path:
    texts = pq.read_table(corpus, columns=["text"])[0].to_pylist()
    columns = {
        "text": texts,
        "title": [text[:40] for text in texts],
        "body": [text[40:] for text in texts],
        "lang": ["en"] * len(texts),
        "meta": [{"score": row % 10 / 10} for row in range(len(texts))],
    }
    rows = pq.read_metadata(corpus).row_group(0).num_rows
    pq.write_table(pa.table(columns), path, rows, compression="zstd")
    return path


def timed(setting: Setting, inputs: list[Path]) -> dict[str, float]:
    tokenizer = setting.tokenizers[0]

    def trial(flags: list[str]) -> float:
        return job(inputs, tokenizer, setting.scratch / "out", "--workers", 2, *flags).seconds

    trials = {name: partial(trial, flags) for name, flags in VARIANTS.items()}
    count = (TOKSHARD, "count", *inputs, "-t", tokenizer, "--by", "lang", "--workers", 2)
    return medians({**trials, "`count --by`": lambda: run(*count).seconds}, setting.repeats)


def measure(setting: Setting) -> None:
    """At two sizes, which tells a cost at start-up from one that grows with the text."""
    corpora = [
        with_columns(corpus, setting.scratch / f"columns-{number}.parquet")
        for number, corpus in enumerate(setting.corpora)
    ]
    sizes = timed(setting, corpora), timed(setting, copies_of(replace(setting, corpora=corpora), 5))
    print_head("command", "the corpora, s", "times the first", "five copies, s", "times the first")
    for name in sizes[0]:
        pairs = ((each[name], each[name] / each["a plain job"]) for each in sizes)
        print_row(name, *(f"{figure:.2f}" for pair in pairs for figure in pair))
