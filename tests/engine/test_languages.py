"""A translation's texts and labels, against `text_target` of transformers."""

import json

import pyarrow.parquet as pq
import pytest
import transformers

from support.command import tokshard
from tokshard import Engine, Job, run

PAIRS = {"en": ["a red fox", "a fox"], "fr": ["un renard roux", "un renard"]}
LETTERS = ["<s>", "<pad>", "</s>", "<unk>", *"▁adefnorux"]


def unigram(kind, **settings):
    return kind(vocab=[(token, -1.0) for token in LETTERS], **settings)


def bpe(kind, codes, **settings):
    vocab = {token: id for id, token in enumerate(LETTERS)}
    return kind(vocab=vocab, merges=[], additional_special_tokens=codes, **settings)


MODELS = {
    "mbart": lambda: unigram(transformers.MBartTokenizer, src_lang="en_XX", tgt_lang="fr_XX"),
    "mbart50": lambda: unigram(transformers.MBart50Tokenizer, src_lang="en_XX", tgt_lang="fr_XX"),
    "nllb": lambda: bpe(
        transformers.NllbTokenizer,
        ["eng_Latn", "fra_Latn"],
        src_lang="eng_Latn",
        tgt_lang="fra_Latn",
    ),
    "seamless": lambda: bpe(transformers.SeamlessM4TTokenizer, ["__eng__", "__fra__"]),
}


@pytest.fixture
def corpus(tmp_path):
    rows = (dict(zip(PAIRS, row, strict=True)) for row in zip(*PAIRS.values(), strict=True))
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return tmp_path / "a.jsonl"


def translate(corpus, tokenizer, *flags):
    columns = ("--text-column", "en", "--target-column", "fr")
    return tokshard("run", corpus, "-t", tokenizer, "-o", corpus.parent / "out", *columns, *flags)


def assert_as_in_transformers(corpus, theirs):
    expected = theirs(PAIRS["en"], text_target=PAIRS["fr"], padding=False)
    written = pq.read_table(corpus.parent / "out" / "data").to_pydict()
    assert written["input_ids"] == expected["input_ids"]
    assert written["labels"] == expected["labels"]


@pytest.mark.parametrize("way", ["transformers:", ""])
@pytest.mark.parametrize("model", MODELS)
def test_labels_carry_the_targets_language(model, way, corpus, tmp_path):
    MODELS[model]().save_pretrained(tmp_path / "model")
    result = translate(corpus, f"{way}{tmp_path / 'model'}")
    assert result.code == 0, result.stderr
    assert_as_in_transformers(
        corpus, transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    )
    report = tokshard("verify", tmp_path / "out", "--sample", 2, "--json").json
    assert (report["status"], report["rows_compared"]) == ("ok", 2)


def test_a_loaded_tokenizer_brings_its_languages(corpus, tmp_path):
    theirs = MODELS["seamless"]()
    ids = Engine.load(theirs).encode_batch(PAIRS["en"])["input_ids"].to_pylist()
    assert ids == theirs(PAIRS["en"], padding=False)["input_ids"]
    theirs.src_lang, theirs.tgt_lang = "fra", "eng"
    columns = {"text_column": "en", "target_column": "fr"}
    run(Job(inputs=[corpus], tokenizer=theirs, output=tmp_path / "out", **columns))
    assert_as_in_transformers(corpus, theirs)


def test_languages_that_the_config_leaves_open_are_asked_for(corpus, tmp_path):
    unigram(transformers.MBart50Tokenizer).save_pretrained(model := tmp_path / "model")
    config = model / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"src_lang": None}))
    for flags, message in [
        ((), "which language the source has. Give --source-language one of its codes: ar_AR"),
        (("--source-language", "de_DE"), "Give --target-language"),
        (("--source-language", "de_DE", "--target-language", "french"), "no language 'french'"),
    ]:
        result = translate(corpus, model, *flags)
        assert result.code == 2 and message in result.stderr

    flags = ("--source-language", "de_DE", "--target-language")
    assert translate(corpus, model, *flags, "cs_CZ").code == 0
    theirs = transformers.AutoTokenizer.from_pretrained(model, src_lang="de_DE", tgt_lang="cs_CZ")
    assert_as_in_transformers(corpus, theirs)
    assert translate(corpus, model, *flags, "cs_CZ", "--json").json["shards_reused"] == 1
    assert translate(corpus, model, *flags, "fr_XX").code == 2


def test_a_file_without_its_config_is_not_given_the_sources_language(corpus, tmp_path):
    (tmp_path / "bare").mkdir()
    MODELS["mbart50"]().backend_tokenizer.save(str(tmp_path / "bare" / "tokenizer.json"))
    result = translate(corpus, tmp_path / "bare")
    assert result.code == 2 and "is for translation" in result.stderr


def test_a_converted_file_with_the_languages_of_m2m100_stops_too(corpus, tmp_path):
    spelled = MODELS["mbart50"]().backend_tokenizer.to_str().replace("en_XX", "__en__")
    (tmp_path / "bare").mkdir()
    (tmp_path / "bare" / "tokenizer.json").write_text(spelled)
    result = translate(corpus, tmp_path / "bare")
    assert result.code == 2 and "is for translation" in result.stderr


def test_a_language_for_a_model_that_has_none(space):
    space.add("a")
    result = space.run("--source-language", "en_XX")
    assert result.code == 2 and "has no tokens for languages" in result.stderr
