"""Each kind of example goes through a resume, a mix, and every command that looks at an output."""

import json

import pytest
import tokenizers

from support.chats import assistant, user, write_lines
from support.command import published, tokshard
from support.sets import read_rows
from tokshard import examples

ANIMALS = ["fox", "heron", "owl", "wren"]
WORDS = ["<unk>", "<s>", "</s>", "<user>", "<assistant>", "a", "red", "grey", "which", *ANIMALS]
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}> {{ m.content }} </s> {% endfor %}"
    "{% if add_generation_prompt %}<assistant> {% endif %}"
)
PAIR = "--text-column question --pair-column text"
KINDS = {
    "text": ("", "<s> a red fox </s>", {}),
    "pair": (PAIR, "<s> which </s> a red fox </s>", {"token_type_ids": [0, 0, 0, 1, 1, 1, 1]}),
    "words": (
        "--words-column words --word-labels tags",
        "<s> a red fox </s>",
        {"labels": [-100, 2, 1, 0, -100]},
    ),
    "target": ("--target-column question", "<s> a red fox </s>", {"labels": [1, 8, 2]}),
    "class": ("--label-column class", "<s> a red fox </s>", {"labels": 1}),
    "numbers": ("--label-column numbers", "<s> a red fox </s>", {"labels": [0.25, 0.75]}),
    "answers": (
        f"{PAIR} --answer-column answers",
        "<s> which </s> a red fox </s>",
        {"start_positions": 4, "end_positions": 5},
    ),
    "conversation": (
        "--chat messages",
        "<user> which fox </s> <assistant> red </s>",
        {"labels": [-100] * 5 + [6, 2]},
    ),
    "preference": (
        "--chosen-column messages --rejected-column rejected",
        "<user> which fox </s> <assistant> red </s>",
        {"rejected_ids": [3, 8, 9, 2, 4, 7, 2], "prompt_length": 5},
    ),
    "prompt": (
        "--chat messages --generation-prompt",
        "<user> which fox </s> <assistant>",
        {"prompt_length": 5},
    ),
}
"""The flags of each, and the tokens and further columns that it makes of the row about the fox."""


def row_about(animal):
    asked = user(f"which {animal}")
    return {
        "text": f"a red {animal}",
        "question": "which",
        "words": ["a", "red", animal],
        "tags": ["O", "COLOUR", "ANIMAL"],
        "class": "mammal" if animal == "fox" else "bird",
        "numbers": [0.25, 0.75],
        "answers": {"text": [f"red {animal}"], "answer_start": [2]},
        "messages": [asked, assistant("red")],
        "rejected": [asked, assistant("grey")],
    }


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    vocabulary = {word: id for id, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> $B:1 </s>:1", [("<s>", 1), ("</s>", 2)]
    )
    tokenizer.add_special_tokens(WORDS[:5])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"chat_template": TEMPLATE, "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def succeeded(*arguments):
    result = tokshard(*arguments)
    assert result.code == 0, result.stdout + result.stderr
    return result


def test_no_kind_is_left_out():
    assert {kind.name for kind in examples.KINDS} <= KINDS.keys()


@pytest.mark.parametrize("kind", KINDS)
def test_from_a_resumed_run_to_a_mix(model, tmp_path, kind):
    flags, tokens, columns = KINDS[kind]
    out, mixed = tmp_path / "out", tmp_path / "mixed"
    first = write_lines(tmp_path / "a.jsonl", map(row_about, ANIMALS[:2]))
    later = write_lines(tmp_path / "b.jsonl", map(row_about, ANIMALS[2:]))
    options = ["-t", model, "-o", out, "--workers", 1, "--json", *flags.split()]
    succeeded("run", first, *options)
    assert succeeded("run", first, later, *options).shards == (0, 1, 1)
    whole = published(out / "data")
    min((out / "data").iterdir()).unlink()
    assert succeeded("run", first, later, *options).shards == (0, 1, 1)
    assert published(out / "data") == whole
    assert succeeded("verify", out, "--sample", 9, "--json").json["rows_compared"] == len(ANIMALS)

    rows = read_rows(out)
    ids = rows[0]["chosen_ids" if kind == "preference" else "input_ids"]
    assert [WORDS[id] for id in ids] == tokens.split()
    assert columns.items() <= rows[0].items()
    succeeded("mix", out, "-o", mixed, "--workers", 1, "--no-shuffle")
    assert read_rows(mixed) == [row | {"source": "out"} for row in rows]
    succeeded("verify", mixed, "--sample", 9)

    for output in (out, mixed):
        assert "fox" in succeeded("show", output).stdout
        decoded = succeeded("decode", output).stdout.splitlines()
        assert all(animal in line for animal, line in zip(ANIMALS, decoded, strict=True))
    succeeded("report", mixed, "-o", tmp_path / "page.html")
    assert any(animal in (tmp_path / "page.html").read_text() for animal in ANIMALS)
