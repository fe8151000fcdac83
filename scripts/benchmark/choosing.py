"""What a filter and a composed text add to a job, and what counting saves."""

from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
from harness import Setting, medians, print_head, print_row, run
from jobs import TOKSHARD, job

VARIANTS = {
    "a plain job": [],
    "`--where`, true of every row": [
        "--where",
        "meta.score >= 0 and lang in ('en', 'de') and len(text) >= 0",
    ],
    "`--text-format`, which gives the same text": ["--text-format", "{title}{body}"],
}


def measure(setting: Setting) -> None:
    tokenizer, inputs = setting.tokenizers[0], []
    for number, corpus in enumerate(setting.corpora):
        texts = pq.read_table(corpus, columns=["text"])[0].to_pylist()
        columns = {
            "text": texts,
            "title": [text[:40] for text in texts],
            "body": [text[40:] for text in texts],
            "lang": ["en"] * len(texts),
            "meta": [{"score": row % 10 / 10} for row in range(len(texts))],
        }
        inputs.append(setting.scratch / f"columns-{number}.parquet")
        rows = pq.read_metadata(corpus).row_group(0).num_rows
        pq.write_table(pa.table(columns), inputs[-1], rows, compression="zstd")

    def trial(flags: list[str]) -> float:
        return job(inputs, tokenizer, setting.scratch / "out", "--workers", 2, *flags).seconds

    trials = {name: partial(trial, flags) for name, flags in VARIANTS.items()}
    count = (TOKSHARD, "count", *inputs, "-t", tokenizer, "--by", "lang", "--workers", 2)
    seconds = medians({**trials, "`count --by`": lambda: run(*count).seconds}, setting.repeats)
    print_head("command", "seconds", "times the first")
    for name, taken in seconds.items():
        print_row(name, f"{taken:.2f}", f"{taken / seconds['a plain job']:.2f}")
