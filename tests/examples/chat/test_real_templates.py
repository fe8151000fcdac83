"""Thirteen published templates: ids against transformers, and labels against an oracle."""

import contextlib
import copy
import json
import random
import re

import pytest

from support.chats import (
    FAMILIES,
    assistant,
    labels_by_strings,
    reference_for,
    run_chat,
    shared_model,
    user,
    write_lines,
)
from support.effort import seeds
from support.paths import SHARED, needs_shared
from tokshard.examples.chat import writer

pytestmark = [needs_shared, pytest.mark.parametrize("family", FAMILIES)]

EVERY_NTH_ROW = 9 if len(seeds(1)) == 1 else 1
NEED_OBJECTS = ("llama3.2", "mistral-v0.3")
"""These would quote a call's arguments again, were they given as text."""
AS_TRANSFORMERS = {"special_text": "match", "dropped_content": "allow", "on_bad_row": "skip"}
AS_TRANSFORMERS["max_bad_rows"] = 10**6
ROLES = {"human": "user", "gpt": "assistant", "system": "system", "observation": "tool"}


def rows_of(name):
    text = (SHARED / "chat/data" / name).read_text()
    rows = json.loads(text) if name.endswith(".json") else list(map(json.loads, text.splitlines()))
    return rows[::EVERY_NTH_ROW]


def from_sharegpt(row):
    messages, calls = [], 0
    for turn in row["conversations"]:
        if turn["from"] == "function_call":
            calls += 1
            call = {
                "id": f"call{calls:05}",
                "type": "function",
                "function": json.loads(turn["value"]),
            }
            messages.append(assistant("", tool_calls=[call]))
        else:
            messages.append({"role": ROLES[turn["from"]], "content": turn["value"]})
            if turn["from"] == "observation":
                messages[-1]["tool_call_id"] = f"call{calls:05}"
    tools = [
        {"type": "function", "function": each} for each in json.loads(row.get("tools") or "[]")
    ]
    return {"messages": messages, "tools": tools}


def from_alpaca(row):
    prompt = "\n".join(filter(None, [row["instruction"], row["input"]]))
    return {"messages": [user(prompt), assistant(row["output"])]}


def as_needed(family, messages):
    messages = copy.deepcopy(messages)
    for function in (call["function"] for each in messages for call in each.get("tool_calls", [])):
        arguments = function["arguments"]
        if family in NEED_OBJECTS and isinstance(arguments, str):
            function["arguments"] = json.loads(arguments)
        elif family == "deepseek-r1" and not isinstance(arguments, str):
            function["arguments"] = json.dumps(arguments, ensure_ascii=False)
    return messages


DATA = {
    "openai": (
        [
            "openai-stock-tools.jsonl",
            "openai-glaive-tools.jsonl",
            "messages-mt-bench.jsonl",
            "messages-gsm8k-reasoning.jsonl",
        ],
        {},
        lambda row: row,
    ),
    "sharegpt": (
        [
            "sharegpt-glaive-tools-en.json",
            "sharegpt-glaive-tools-zh.json",
            "sharegpt-fastchat-identity.json",
        ],
        {"chat": "conversations"},
        from_sharegpt,
    ),
    "alpaca": (
        ["alpaca-self-instruct.json"],
        {"chat": None, "prompt_columns": "instruction,input", "completion_column": "output"},
        from_alpaca,
    ),
    "completion": (
        ["prompt-completion-gsm8k.jsonl"],
        {"chat": None, "prompt_columns": "prompt", "completion_column": "completion"},
        lambda row: {"messages": [user(row["prompt"]), assistant(row["completion"])]},
    ),
    "message lists": (
        ["preference-gsm8k.jsonl"],
        {"chat": None, "prompt_columns": "prompt", "completion_column": "chosen"},
        lambda row: {"messages": row["prompt"] + row["chosen"]},
    ),
    "whole conversations": (
        ["preference-oasst-implicit.jsonl"],
        {"chat": "chosen"},
        lambda row: {"messages": row["chosen"]},
    ),
}


def expected_rows(family, reference, tokens, conversations):
    """By their index, the rows that the template accepts and in which some token has loss."""
    _, headers, end = FAMILIES[family]
    false_border = re.compile("|".join([*headers[:2], re.escape(end)]))

    def render(messages, tools):
        return reference.apply_chat_template(
            messages, tools=tools or None, tokenize=False, **tokens
        )

    def masked(message):
        content = message.get("content") or ""
        return (
            message
            | {"content": false_border.sub(lambda found: re.sub(r"\S", "x", found[0]), content)}
            if content
            else message
        )

    expected = {}
    for index, row in enumerate(conversations):
        messages = as_needed(family, row["messages"])
        speakers = {m["role"] for m in messages if m.get("tool_calls") or m["content"].strip()}
        for tried in (messages, [m | {"content": m.get("content") or ""} for m in messages]):
            with contextlib.suppress(Exception):
                text, messages = render(tried, row.get("tools")), tried
                break
        else:
            continue
        if not speakers >= {"user", "assistant"}:
            continue
        searched = render(list(map(masked, messages)), row.get("tools"))
        labels = labels_by_strings(reference, text, headers, end, searched=searched)
        if set(labels) != {-100}:
            ids = reference.backend_tokenizer.encode(text, add_special_tokens=False).ids
            expected[index] = {"input_ids": ids, "labels": labels}
    return expected


def assert_same(found, expected, reference):
    assert found.keys() == expected.keys()
    for index, row in expected.items():
        for name in row:
            spelled = (
                reference.decode([id for id in each[name] if id >= 0])
                for each in (found[index], row)
            )
            assert found[index][name] == row[name], (index, name, *spelled)


def test_all_the_data_that_it_accepts(tmp_path, family):
    model = shared_model(tmp_path / "model", family)
    reference, tokens = reference_for(model)
    for files, options, as_openai in DATA.values():
        rows = [row for name in files for row in rows_of(name)]
        input = write_lines(tmp_path / "rows.jsonl", rows)
        _, found = run_chat(model, input, tmp_path / "out", **AS_TRANSFORMERS, **options)
        expected = expected_rows(family, reference, tokens, list(map(as_openai, rows)))
        assert len(expected) > len(rows) / 3
        assert_same(found, expected, reference)


def test_odd_conversations_with_the_fast_layer_and_without(tmp_path, family, monkeypatch):
    model = shared_model(tmp_path / "model", family)
    reference, tokens = reference_for(model)
    pieces = [
        "",
        " ",
        "\n",
        "\n\n",
        "\t",
        "\x1c",
        "\u3000",
        "fox",
        "Hi there.",
        "Привет",
        "東京",
        "🙂",
    ]
    pieces += ["1", "<", "{{ x }}", "<think>", "</think>", "<tool_response>", "<<SYS>>"]
    pieces += [FAMILIES[family][2], *tokens.values()]
    rng = random.Random(family)

    def conversation():
        roles = ["system"] * (rng.random() < 0.3) + ["user", "assistant"] * rng.randint(1, 3)
        contents = ("".join(rng.choices(pieces, k=rng.choice([0, 1, 2, 4]))) for _ in roles)
        messages = [
            {"role": role, "content": text} for role, text in zip(roles, contents, strict=True)
        ]
        return {"messages": messages[: len(roles) - (rng.random() < 0.1)]}

    rows = [conversation() for _ in seeds(300)]
    input = write_lines(tmp_path / "rows.jsonl", rows)
    summary, found = run_chat(model, input, tmp_path / "out", **AS_TRANSFORMERS)
    assert_same(found, expected_rows(family, reference, tokens, rows), reference)

    monkeypatch.setattr(writer, "SPLICES", False)
    slow_summary, slow = run_chat(model, input, tmp_path / "out", **AS_TRANSFORMERS)
    assert slow == found
    assert slow_summary.rows_with_control_tokens == summary.rows_with_control_tokens > 0
