"""A whole job of conversations with labels, against `datasets.map(apply_chat_template)`."""

import json
import random
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from harness import HERE, Setting, medians, print_head, print_row, run
from jobs import content, emptied, job
from layouts import sentences_of


def conversations(corpus: Path) -> Iterator[list[dict[str, str]]]:
    """One to three rounds, some with a system prompt, of sentences that are never repeated."""
    rng = random.Random(0)
    texts = pq.read_table(corpus, columns=["text"])[0].to_pylist()
    sentences = list(filter(str.strip, sentences_of(texts)))[::-1]  # A blank prompt is a bad row.
    while len(sentences) > 20:
        roles = ["system"] * (rng.random() < 0.3) + ["user", "assistant"] * rng.choice([1, 1, 2, 3])
        counts = (rng.randint(1, 4) if role == "assistant" else 1 for role in roles)
        contents = ("".join(sentences.pop() for _ in range(count)) for count in counts)
        yield [{"role": role, "content": text} for role, text in zip(roles, contents, strict=True)]


def with_tools(messages: list[dict[str, Any]]) -> dict[str, Any]:
    """The last answer gains reasoning, and follows a call of a tool of the row's own."""
    *earlier, answer = messages
    question, name = earlier[-1]["content"], f"look_up_{len(answer['content'])}"
    parameters = {"type": "object", "properties": {"query": {"type": "string"}}}
    tool = {"name": name, "description": question[::-1], "parameters": parameters}
    call = {"type": "function", "function": {"name": name, "arguments": {"query": question}}}
    further = [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": answer["content"].upper()},
        answer | {"reasoning_content": question.lower()},
    ]
    return {"messages": earlier + further, "tools": [{"type": "function", "function": tool}]}


def measure(setting: Setting) -> None:
    if not setting.chat_models:
        print("Give --chat-models to measure this.")
        return
    plain = list(conversations(setting.corpora[0]))
    compare(setting, [{"messages": each} for each in plain], "of plain text")
    compare(setting, list(map(with_tools, plain[::2])), "with a tool, its call and reasoning")


def compare(setting: Setting, rows: list[dict[str, Any]], what: str) -> None:
    scratch = setting.scratch
    pq.write_table(pa.Table.from_pylist(rows), scratch / "chats.parquet", 4000)
    with open(scratch / "chats.jsonl", "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)

    def ours(model: Path, name: str) -> float:
        flags = ("--chat", "messages", "--dropped-content", "allow", "--workers", 2)
        return job([scratch / name], model, scratch / "out", *flags).seconds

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

    print(f"\n{len(rows):,} conversations {what}, on two processes, with the same ids.\n")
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
