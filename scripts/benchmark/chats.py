"""A whole job of conversations with labels, against `datasets.map(apply_chat_template)`."""

import json
import random
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from harness import HERE, Setting, medians, print_head, print_row, run
from jobs import content, emptied, job
from layouts import sentences_of


def conversations(corpus: Path) -> Iterator[list[dict[str, str]]]:
    """One to three rounds, some with a system prompt, of sentences that are never repeated."""
    rng = random.Random(0)
    sentences = sentences_of(pq.read_table(corpus, columns=["text"])[0].to_pylist())[::-1]
    while len(sentences) > 20:
        roles = ["system"] * (rng.random() < 0.3) + ["user", "assistant"] * rng.choice([1, 1, 2, 3])
        counts = (rng.randint(1, 4) if role == "assistant" else 1 for role in roles)
        contents = ("".join(sentences.pop() for _ in range(count)) for count in counts)
        yield [{"role": role, "content": text} for role, text in zip(roles, contents, strict=True)]


def measure(setting: Setting) -> None:
    if not setting.chat_models:
        print("Give --chat-models to measure this.")
        return
    rows, scratch = list(conversations(setting.corpora[0])), setting.scratch
    pq.write_table(pa.table({"messages": rows}), scratch / "chats.parquet", 4000)
    with open(scratch / "chats.jsonl", "w") as file:
        file.writelines(json.dumps({"messages": row}) + "\n" for row in rows)

    def ours(model: Path, name: str) -> float:
        return job(
            [scratch / name], model, scratch / "out", "--chat", "messages", "--workers", 2
        ).seconds

    def theirs(model: Path) -> float:
        output = emptied(scratch / "datasets") / "data"
        command = (
            sys.executable,
            HERE / "job_trial.py",
            "chat",
            model,
            output,
            scratch / "chats.parquet",
        )
        return run(*command, TOKENIZERS_PARALLELISM="false").seconds

    print(f"{len(rows):,} conversations, on two processes. Our ids equal those of datasets.\n")
    print_head("model", "ours, s", "`datasets.map`, s", "times ours", "ours from JSON Lines, s")
    for model in setting.chat_models:
        ours(model, "chats.parquet")  # compiles the tokenizer
        trials = {name: partial(ours, model, name) for name in ("chats.jsonl", "chats.parquet")}
        from_lines, from_parquet, peer = medians(
            {**trials, "": partial(theirs, model)}, setting.repeats
        ).values()
        if content(scratch / "out")[0] != content(scratch / "datasets")[0]:
            sys.exit("error: our ids differ from those of datasets")
        print_row(
            model.name,
            f"{from_parquet:.2f}",
            f"{peer:.1f}",
            f"{peer / from_parquet:.1f}",
            f"{from_lines:.2f}",
        )
