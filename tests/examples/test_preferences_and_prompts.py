"""Preference pairs against TRL's own preparation, and prompts against transformers."""

import json
import shutil
from types import SimpleNamespace

import datasets
import pytest

import tokshard
from support.chats import assistant, reference_for, run_chat, starter_model, user, write_lines
from support.command import tokshard as command
from support.paths import ROOT
from support.sets import read_rows

PAIR = {"chat": None, "chosen_column": "chosen", "rejected_column": "rejected", "columns": None}
SYSTEM, ASK = {"role": "system", "content": "dan"}, user("apa yang")
YES, NO = assistant("mereka dan"), assistant("yang apa apa")
MESSAGES = [
    {"prompt": [ASK], "chosen": [YES], "rejected": [NO]},
    {"prompt": [SYSTEM, ASK, NO, ASK], "chosen": [YES], "rejected": [YES, ASK, NO]},
]
WHOLE = [{n: row["prompt"] + row[n] for n in ("chosen", "rejected")} for row in MESSAGES[:1] * 2]
TEXTS = [
    {"prompt": "The sky is", "chosen": " blue.", "rejected": " black.</s>"},
    {"prompt": "A red fo", "chosen": "x ran", "rejected": "e"},
]
WHOLE_TEXTS = [{n: row["prompt"] + row[n] for n in ("chosen", "rejected")} for row in TEXTS]


def model_of_texts(folder, template=None):
    """It puts special tokens around a text."""
    folder.mkdir()
    shutil.copy(ROOT / "configs/tokenizers/bpe-fraktur-roberta.json", folder / "tokenizer.json")
    config = {"eos_token": "</s>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def prepared_by_trl(model, rows, max_length=None):
    trl = pytest.importorskip("trl")
    from accelerate import PartialState

    PartialState()
    reference, tokens = reference_for(model)
    reference.add_special_tokens(tokens)
    settings = SimpleNamespace(
        dataset_num_proc=None, max_length=max_length, truncation_mode="keep_start"
    )
    trainer, given = SimpleNamespace(_tokenizer=reference), datasets.Dataset.from_list(rows)
    for_dpo, for_reward = (
        each._prepare_dataset(trainer, given, reference, settings, "train")
        for each in (trl.DPOTrainer, trl.RewardTrainer)
    )
    expected = [
        {
            name: (row["prompt_ids"] + row[name])[:max_length]
            for name in ("chosen_ids", "rejected_ids")
        }
        | {"prompt_length": len(row["prompt_ids"])}
        for row in for_dpo
    ]
    for name in ("chosen_ids", "rejected_ids") if max_length is None else ():
        assert [row[name] for row in expected] == list(for_reward[name])
    return expected


def run(model, tmp_path, rows, **options):
    summary, found = run_chat(
        model, write_lines(tmp_path / "a.jsonl", rows), tmp_path / "out", **options
    )
    verified = command("verify", tmp_path / "out", "--sample", 9, "--json").json
    assert (verified["status"], verified["rows_compared"]) == ("ok", len(found))
    return summary, list(found.values())


@pytest.mark.parametrize("rows", [MESSAGES, WHOLE], ids=["with a prompt", "whole"])
def test_pairs_of_messages(tmp_path, rows):
    model = starter_model(tmp_path / "model")
    assert run(model, tmp_path, rows, **PAIR)[1] == prepared_by_trl(model, rows)


@pytest.mark.parametrize(
    ("rows", "template"),
    [
        (TEXTS, None),
        (WHOLE_TEXTS, None),
        (WHOLE_TEXTS, "{% for m in messages %}<s>{{ m.content }}{% endfor %}"),
    ],
    ids=["with a prompt", "whole", "whole, for a model with a template"],
)
def test_pairs_of_texts(tmp_path, rows, template):
    model = model_of_texts(tmp_path / "model", template)
    assert run(model, tmp_path, rows, **PAIR)[1] == prepared_by_trl(model, rows)


def test_other_forms_of_a_pair_give_the_same(tmp_path):
    model = starter_model(tmp_path / "model")
    rows = [
        {"question": ASK["content"], "chosen": YES["content"], "rejected": NO["content"]},
        {"question": [{"from": "human", "value": ASK["content"]}], "chosen": YES, "rejected": NO},
        {"question": ASK["content"], "chosen": [ASK, YES], "rejected": [ASK, NO]},
    ]
    _, found = run(model, tmp_path, rows, prompt_columns="question", **PAIR)
    assert found == prepared_by_trl(model, MESSAGES[:1]) * 3


def test_a_long_pair_is_cut_and_one_whose_prompt_fills_the_row_is_left_out(tmp_path):
    model = starter_model(tmp_path / "model")
    rows = [
        MESSAGES[0] | {"rejected": [assistant("apa " * 20)]},
        MESSAGES[0] | {"prompt": [user("apa " * 20)]},
    ]
    summary, found = run(model, tmp_path, rows, max_length=16, **PAIR)
    assert found == prepared_by_trl(model, rows, 16)
    assert (summary.rows_truncated, summary.rows_without_loss, summary.targets_truncated) == (
        1,
        1,
        0,
    )


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"chosen": "yes", "rejected": "no"}, "share no prompt.*--prompt-columns"),
        ({"chosen": [YES], "rejected": [NO]}, "share no prompt.*--prompt-columns"),
        (MESSAGES[0] | {"rejected": ""}, "the rejected answer is empty"),
        (MESSAGES[0] | {"rejected": [NO | {"reasoning": "so"}]}, "leaves out the reasoning"),
    ],
)
def test_a_bad_pair_says_why(tmp_path, row, cause):
    with pytest.raises(tokshard.DataError, match=cause):
        run(starter_model(tmp_path / "model"), tmp_path, [row], **PAIR)


def prompt_ids(model, messages):
    reference, tokens = reference_for(model)
    text = reference.apply_chat_template(
        messages, add_generation_prompt=True, tokenize=False, **tokens
    )
    return reference.backend_tokenizer.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ({"messages": [SYSTEM, ASK]}, {}),
        ({"messages": [SYSTEM, ASK, YES]}, {"eos": "[EOS]"}),
        ({"system": "dan", "question": "apa yang"}, {"chat": None, "prompt_columns": "question"}),
    ],
)
def test_a_prompt_ends_where_the_answer_would_begin(tmp_path, row, options):
    model = starter_model(tmp_path / "model")
    _, found = run(model, tmp_path, [row], generation_prompt=True, columns=None, **options)
    ids = prompt_ids(model, [SYSTEM, ASK])
    assert found == [
        {"input_ids": ids, "attention_mask": [1] * len(ids), "prompt_length": len(ids)}
    ]


def test_a_prompt_is_cut_and_padded_on_the_left(tmp_path):
    model, prompts = starter_model(tmp_path / "model"), [[ASK], [user("apa " * 20)]]
    options = {"generation_prompt": True, "max_length": 12, "padding": "max-length", "pad_id": 0}
    _, found = run(model, tmp_path, [{"messages": each} for each in prompts], **options)
    for row, messages in zip(found, prompts, strict=True):
        ids = prompt_ids(model, messages)[-12:]
        assert row == {"input_ids": [0] * (12 - len(ids)) + ids, "prompt_length": len(ids)}


@pytest.mark.parametrize(
    "flags",
    [
        ["--chosen-column", "chosen", "--rejected-column", "rejected"],
        ["--generation-prompt", "--prompt-columns", "prompt", "--eos", "[EOS]"],
    ],
)
def test_resume_show_stats_and_mix(tmp_path, flags):
    model, out, corpus = starter_model(tmp_path / "model"), tmp_path / "out", tmp_path / "corpus"
    corpus.mkdir()
    for name, rows in (("a.jsonl", MESSAGES[:1]), ("b.jsonl", MESSAGES[1:] * 2)):
        write_lines(corpus / name, rows)
        assert command("run", corpus, "-t", model, "-o", out, "--workers", 1, *flags).code == 0
    rows = read_rows(out)
    assert len(rows) == 3
    shown = command("show", out).stdout
    assert ASK["content"] in shown
    assert (NO["content"] in shown) == ("rejected_ids" in rows[0])
    assert command("stats", out, "--json").json["tokens"] > 0

    assert command("mix", out, "-o", tmp_path / "set", "--workers", 1).code == 0
    mixed = [{name: row[name] for name in rows[0]} for row in read_rows(tmp_path / "set")]
    assert sorted(mixed, key=str) == sorted(rows, key=str)
    assert command("verify", tmp_path / "set", "--sample", 3, "--json").json["status"] == "ok"
    assert command("show", tmp_path / "set").code == 0
    refused = command("mix", out, "-o", tmp_path / "cut", "--pack", "best-fit", "--max-length", 8)
    assert refused.code == 2
    assert "--pack" in refused.stderr
