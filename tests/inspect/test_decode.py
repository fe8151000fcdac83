"""`decode` gives back the texts that went in."""

import json
import shutil
import subprocess
import sys

import pytest
import tokenizers
from tokenizers import decoders, models, pre_tokenizers, processors

from support.chats import assistant, reference_for, starter_model, user, write_lines
from support.command import tokshard
from support.paths import STARTERS
from support.sets import FORMATS

# A byte is a token here, so that packing splits characters. One text fills two rows of 16 exactly.
TEXTS = ["naïve 東京 " * 5, "short", "x" * 30, " spaces,\n\tlines \x1b[1m\u202e ", "é" * 40, "end"]


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Tokenizes `TEXTS` under a lossless tokenizer whose template is <s> A <sep> B <sep>."""
    monkeypatch.setattr("tokshard.runner.pool._can_fork", lambda: False)
    monkeypatch.chdir(tmp_path)
    vocabulary = {c: id for id, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "<sep>", "</s>", "<pad>"])
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A <sep>", "<s> $A <sep> $B <sep>", [("<s>", 256), ("<sep>", 257)]
    )
    tokenizer.save("tokenizer.json")

    def make(flags="", mix=None, texts=TEXTS):
        write_lines(tmp_path / "in.jsonl", [{"text": text, "other": "two"} for text in texts])
        lines = [f"run in.jsonl -t tokenizer.json -o out {flags}", mix and f"mix out -o set {mix}"]
        for line in filter(None, lines):
            result = tokshard(*line.split(), "--workers", 1)
            assert result.code == 0, result.stderr
        return "set" if mix else "out"

    return make


def decoded(*arguments):
    result = tokshard("decode", *arguments)
    assert result.code == 0, result.stderr
    assert not set(result.stdout) & set("\x1b\u202e")
    return [json.loads(line) for line in result.stdout.splitlines()]


def rendered(model, messages):
    reference, tokens = reference_for(model)
    ids = reference.apply_chat_template(messages, return_dict=False, **tokens)
    return reference.backend_tokenizer.decode(ids, skip_special_tokens=False)


def texts_of(*arguments):
    return [document["text"] for document in decoded(*arguments)]


@pytest.mark.parametrize(
    "flags",
    [
        *(f"--format {format} --eos </s>" for format in FORMATS),
        "--no-special-tokens",
        "--padding longest --pad-token <pad> --padding-side left",
        "--padding longest --pad-token </s> --eos </s> --columns input_ids",
        "--pack concat --max-length 16 --eos </s>",
    ],
)
def test_a_run_gives_its_texts_back(make, flags):
    assert decoded(make(flags)) == [{"text": text} for text in TEXTS]


@pytest.mark.parametrize(
    "flags",
    [
        "--padding longest --pad-token <pad>",
        "--format llmc",
        "--pack concat --max-length 16 --part-tokens 50",
        "--pack best-fit --max-length 16",
        "--pack best-fit --max-length 11",
    ],
)
def test_a_mix_gives_each_copy_of_each_document_whole(make, flags):
    tokens = sum(len(text.encode()) + 3 for text in TEXTS)
    documents = decoded(make(mix=f"--eos </s> --max-epochs 2 --max-tokens {2 * tokens} {flags}"))
    assert sorted(document["text"] for document in documents) == sorted(TEXTS * 2)
    assert {document.get("source", "out") for document in documents} == {"out"}


def test_a_published_set_needs_no_state_folder(make):
    make(mix="--eos </s> --pack concat --max-length 16 --part-tokens 50 --no-shuffle")
    shutil.rmtree("set/.state")
    assert texts_of("set", "-t", "tokenizer.json") == TEXTS
    assert "Pass it with -t" in tokshard("decode", "set").stderr
    assert "is not the tokenizer" in tokshard("decode", "set", "-t", STARTERS[0]).stderr


def test_best_fit_says_when_it_cannot_join_a_document(make):
    result = tokshard(
        "decode", make("--pack best-fit --max-length 16 --eos </s>", texts=["x" * 20])
    )
    assert [json.loads(line)["text"] for line in result.stdout.splitlines()] == ["x" * 15, "x" * 5]
    assert "comes as several lines" in result.stderr


def test_a_special_token_of_the_text_stays(make):
    texts = ["<s>a</s>b<sep>", "", "</s>"]
    assert texts_of(make("--special-text match --eos </s>", texts=texts)) == texts


def test_pairs_and_targets(make):
    assert texts_of(make("--pair-column other", texts=["one "])) == ["one two"]
    labelled = make("--restart --pair-column other --label-column text", "--no-shuffle", ["a", "b"])
    assert texts_of(labelled) == ["atwo", "btwo"]
    output = make("--restart --target-column other", texts=["one"])
    assert decoded(output) == [{"text": "one", "target": "two"}]


def test_a_preference_pair(tmp_path):
    model, prompt = starter_model(tmp_path / "model"), [user("Hi")]
    answers = {"chosen": [*prompt, assistant("Hello")], "rejected": [*prompt, assistant("Go")]}
    pairs = write_lines(tmp_path / "pairs.jsonl", [answers])
    flags = ["--chosen-column", "chosen", "--rejected-column", "rejected", "-o", tmp_path / "out"]
    assert tokshard("run", pairs, "-t", model, *flags).code == 0
    wanted = {name: rendered(model, messages) for name, messages in answers.items()}
    assert decoded(tmp_path / "out") == [{"text": wanted["chosen"], **wanted}]


def test_splits(make):
    texts = [f"text {number}" for number in range(20)]
    documents = decoded(make(mix="--holdout 30%", texts=texts))
    assert sorted(document["text"] for document in documents) == sorted(texts)
    held = [document["text"] for document in documents if document["split"] == "validation"]
    assert 0 < len(held) < 20
    assert texts_of("set", "--split", "validation") == held
    result = tokshard("decode", "set", "--split", "test")
    assert (result.code, "train, validation" in result.stderr) == (2, True)


def test_a_conversation_is_what_its_template_wrote(tmp_path):
    model, messages = starter_model(tmp_path / "model"), [user("Hi"), assistant("Hello")]
    chats = write_lines(tmp_path / "chats.jsonl", [{"messages": messages}])
    assert tokshard("run", chats, "-t", model, "--chat", "messages", "-o", tmp_path / "o").code == 0
    assert texts_of(tmp_path / "o") == [rendered(model, messages)]


def test_damage_is_not_passed_off_as_text(make, tmp_path):
    (part,) = (tmp_path / make("--format megatron") / "data").glob("*.bin")
    part.write_bytes(part.read_bytes()[::-1])
    result = tokshard("decode", "out")
    assert (result.code, result.stdout) == (1, "")


def test_it_writes_utf8_in_any_locale_and_ends_quietly_on_a_closed_pipe(make, monkeypatch):
    make(texts=TEXTS * 1000)
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = [sys.executable, "-m", "tokshard", "decode", "out"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert "東京" in process.stdout.readline().decode()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
