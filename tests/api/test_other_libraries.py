"""Tokenizers of transformers, tokenizers and tiktoken, each against its own library."""

import gzip
import hashlib
import json
import random
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
import tiktoken
import tokenizers
import transformers

import tokshard
from support.chats import assistant, run_chat, starter_model, user, write_lines
from support.command import tokshard as command
from support.effort import seeds
from support.hard_text import HARD_STRINGS
from support.paths import SHARED, needs_shared
from support.shaped import starter

AS_THE_LIBRARY = ("--special-text", "match", "--max-unknown-rate", 1)
TEXTS = ["", "Hello, Fox!", " two  spaces\n", "a [NEW] token", "12345 naïve 東京"]


def ids_of(engine, texts, **options):
    return engine.encode_batch(texts, **options)["input_ids"].to_pylist()


@pytest.fixture
def bert(tmp_path):
    """A model with a vocab.txt alone, a token that only its config adds, and left padding."""
    (folder := tmp_path / "bert").mkdir()
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        "hello",
        "fox",
        "##es",
        "a",
        ",",
        "token",
    ]
    (folder / "vocab.txt").write_text("\n".join(words))
    added = {str(len(words)): {"content": "[NEW]", "special": True}}
    config = {
        "tokenizer_class": "BertTokenizer",
        "added_tokens_decoder": added,
        "padding_side": "left",
        "eos_token": "[MASK]",
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def test_a_model_with_no_tokenizer_json(space, bert):
    space.add("a", texts=TEXTS[:4])
    refused = space.run("-t", bert)
    assert (refused.code, f"-t transformers:{bert}" in refused.stderr) == (2, True)
    theirs = transformers.AutoTokenizer.from_pretrained(bert)
    flags = ("-t", f"transformers:{bert}", "--padding", "longest", *AS_THE_LIBRARY)
    assert space.run(*flags).json["status"] == "complete"
    assert space.ids() == theirs(TEXTS[:4], padding=True)["input_ids"]
    assert space.run(*flags).shards == (0, 0, 1)
    assert command("verify", space.out, "--sample", 4, "--strict").code == 0
    assert (
        space.run("-t", f"transformers:{bert}", "--eos", "auto", "--restart", *AS_THE_LIBRARY).code
        == 0
    )
    assert {ids[-1] for ids in space.ids()} == {theirs.eos_token_id}


def test_a_models_own_code_is_never_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    with pytest.raises(tokshard.TokenizerError, match="never runs a model's own code"):
        tokshard.Engine.load(f"transformers:{tmp_path}")
    assert not (tmp_path / "ran").exists()


def test_loaded_tokenizers_in_an_engine_and_a_job(space, bert):
    theirs = transformers.AutoTokenizer.from_pretrained(bert)
    theirs.add_tokens(["spaces"])
    theirs(TEXTS, padding=True, truncation=True, max_length=3)  # It leaves these in its pipeline.
    engine = tokshard.Engine.load(theirs)
    assert ids_of(engine, TEXTS) == theirs(TEXTS)["input_ids"]
    assert ids_of(engine, TEXTS, padding=True) == theirs(TEXTS, padding=True)["input_ids"]

    plain = tokenizers.Tokenizer.from_file(str(starter("bpe-chat-markers")))
    plain.enable_truncation(4)
    space.add("a", texts=TEXTS)
    job = tokshard.Job(
        inputs=space.corpus,
        tokenizer=plain,
        output=space.out,
        truncation=True,
        special_text="match",
        max_unknown_rate=1,
    )
    assert [tokshard.run(job).shards_run for _ in range(2)] == [1, 0]
    assert space.ids() == [each.ids for each in plain.encode_batch(TEXTS)]
    with pytest.raises(tokshard.TokenizerError, match="a dict is no tokenizer"):
        tokshard.Engine.load({})


def test_a_loaded_unigram_model_keeps_the_last_bit_of_its_scores(space):
    """Saved and loaded again, the library itself breaks some of these ties otherwise."""
    rng, letters = random.Random(0), [chr(0x4E00 + number) for number in range(300)]
    scores = [(letter, -rng.uniform(9, 10)) for letter in letters]
    scores += [(letter * 2, 2 * score) for letter, score in scores]
    theirs = tokenizers.Tokenizer(tokenizers.models.Unigram(scores))
    texts = space.add("a", texts=[letter * 2 for letter in letters])
    expected = [each.ids for each in theirs.encode_batch(texts)]
    assert expected != [
        e.ids for e in tokenizers.Tokenizer.from_str(theirs.to_str()).encode_batch(texts)
    ]
    tokshard.run(tokshard.Job(inputs=space.corpus, tokenizer=theirs, output=space.out))
    assert space.ids() == expected
    assert command("verify", space.out, "--sample", 300).code == 0


def test_a_loaded_tokenizer_brings_its_chat_template(tmp_path):
    theirs = transformers.PreTrainedTokenizerFast.from_pretrained(starter_model(tmp_path / "model"))
    messages = [user("apa"), assistant("yang")]
    _, rows = run_chat(
        theirs, write_lines(tmp_path / "a.jsonl", [{"messages": messages}]), tmp_path / "out"
    )
    assert rows[0]["input_ids"] == theirs.apply_chat_template(messages)["input_ids"]


def test_verify_warns_where_auto_tokenizer_gives_other_ids(space):
    model = starter_model(space.root / "model", tokenizer_class="PreTrainedTokenizerFast")
    space.add("a", texts=TEXTS)
    assert (
        space.run("-t", model, *AS_THE_LIBRARY).code
        == command("verify", space.out, "--sample", 5, "--strict").code
        == 0
    )
    starter_model(model, tokenizer_class="PreTrainedTokenizerFast", pad_token="[NEW]")
    (warning,) = command("verify", space.out, "--sample", 5, "--json").json["warnings"]
    assert "1 of 5 sampled rows" in warning and f"-t transformers:{model}" in warning


def test_the_extras_are_not_imported_unless_named_and_a_missing_one_is_named(space):
    space.add("a")
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['transformers', 'tiktoken', 'torch']));"
        "from tokshard.cli import main; sys.exit(main(sys.argv[1:]))"
    )

    def run(*flags):
        arguments = [sys.executable, "-c", script, *space.arguments(*flags)]
        return subprocess.run(arguments, capture_output=True, text=True)

    assert run().returncode == 0
    for library in ("transformers", "tiktoken"):
        result = run("-t", f"{library}:gpt2")
        assert (result.returncode, f"tokshard[{library}]" in result.stderr) == (2, True)


PATTERNS = [
    r"\S+|\s+",
    r"[ab]{1,3}+c|[abc]{2}?|\s++$|^é|(?:a|b){1,2}+|.",
    r"(?i:A+)|[^\sa]+",
    r"'(?i:[sdmt]|ll)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+|\s*[\r\n]|\s+(?!\S)|\s",
]


@pytest.mark.parametrize("seed", seeds(40))
def test_random_rank_tables(seed):
    rng = random.Random(seed)
    letters = ["a", "a", "b", "c", "é", " ", "\n", "1"]
    words = {
        "".join(rng.choices(letters[: rng.randint(3, 8)], k=rng.randint(2, 5))).encode()
        for _ in range(80)
    }
    tokens = [bytes([byte]) for byte in range(256)] + sorted(words) + ["é".encode()]
    ids = rng.sample(range(len(tokens) + 9 * (seed % 2)), len(tokens))
    special = {"<|endoftext|>": max(ids) + 1, "<|x|>": max(ids) + rng.randint(1, 3)}
    ranks = dict(zip(tokens, ids, strict=True))
    theirs = tiktoken.Encoding(
        "random", pat_str=rng.choice(PATTERNS), mergeable_ranks=ranks, special_tokens=special
    )
    pieces = [*letters * 3, *(word.decode() for word in sorted(words)[:9]), *special]
    texts = ["".join(rng.choices(pieces, k=rng.randint(0, 12))) for _ in range(100)] + list(special)
    engine = tokshard.Engine.load(theirs)
    assert ids_of(engine, texts) == [theirs.encode(text, allowed_special="all") for text in texts]
    assert ids_of(engine, texts, special_text="plain") == list(map(theirs.encode_ordinary, texts))


def test_a_pattern_that_may_mean_something_else_is_refused():
    ranks = {bytes([byte]): byte for byte in range(256)}
    theirs = tiktoken.Encoding("odd", pat_str=r"a\Kb|.", mergeable_ranks=ranks, special_tokens={})
    with pytest.raises(tokshard.TokenizerError, match=r"cannot be sure what .*Kb"):
        tokshard.Engine.load(theirs)
    with pytest.raises(tokshard.TokenizerError, match=r"no encoding 'cl100k'.*cl100k_base"):
        tokshard.Engine.load("tiktoken:cl100k")


@needs_shared
@pytest.mark.parametrize("name", ["cl100k_base", "o200k_harmony"])
def test_published_encodings(space, monkeypatch, name):
    for packed in (SHARED / "tokenizers/ranks").glob("*.tiktoken.gz"):
        url = f"https://openaipublic.blob.core.windows.net/encodings/{packed.stem}"
        (space.root / hashlib.sha1(url.encode()).hexdigest()).write_bytes(
            gzip.decompress(packed.read_bytes())
        )
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(space.root))
    theirs = tiktoken.get_encoding(name)
    firsts = (
        next(pq.ParquetFile(path).iter_batches(20))
        for path in (SHARED / "corpus").rglob("*.parquet")
    )
    texts = [
        *HARD_STRINGS,
        "1234567 \n ",
        *(t for batch in firsts for t in batch["text"].to_pylist()),
    ]
    texts.append(" a ".join(sorted(theirs.special_tokens_set)))
    space.add("a", texts=texts)
    flags = ("--eos", "auto", "--shard-size", "9MB", "--special-text", "match")
    assert space.run("-t", f"tiktoken:{name}", *flags).code == 0
    assert space.ids() == [
        [*theirs.encode(text, allowed_special="all"), theirs.eot_token] for text in texts
    ]
