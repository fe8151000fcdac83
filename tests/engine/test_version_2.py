"""Files that tokenizers 1.0.1 saves: its ids, with the offsets of 0.23.3."""

import gzip
import json
import random
import re
import subprocess
import sys

import pytest
import tokenizers

from support import tokenizers_1
from support.command import tokshard
from support.effort import seeds
from support.hard_text import HARD_STRINGS, random_text
from support.paths import STARTERS
from support.pipelines import random_pipeline, random_pipeline_of_version_2
from support.published import PUBLISHED, corpus_sample, each
from support.regexes import random_regex, random_subject
from support.shaped import shape
from tokshard import Engine
from tokshard.engine.decoders import BYTE_OF_CHAR
from tokshard.engine.files import TokenizerFile
from tokshard.engine.patterns import PatternError, backtracker
from tokshard.engine.patterns.fancy import from_fancy_regex
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import TokenizerError

# A word's first byte has its own value as its id, and a later byte 256 more.
BYTES = {
    "type": "BPE",
    "byte_level": True,
    "vocab": BYTE_OF_CHAR | {f"##{char}": 256 + byte for char, byte in BYTE_OF_CHAR.items()},
    "merges": [],
    "continuing_subword_prefix": "##",
}


def content(**members):
    return json.dumps({"version": "2.0", "model": BYTES, **members})


def ours(saved, **switches):
    return Tokenizer(TokenizerFile.from_bytes("saved.json", saved.encode()), **switches)


def regex(pattern, syntax="fancy_regex"):
    return {"pattern": {"Regex": {"pattern": pattern, "syntax": syntax}}}


def added(text, *flags):
    names = ("single_word", "lstrip", "rstrip", "normalized", "special", "control")
    return {"id": 0, "content": text, **{name: name in flags for name in names}}


def assert_same_ids(library, tokenizer, texts, pairs=None, plain=False):
    inputs = list(zip(texts, pairs, strict=True)) if pairs else texts
    expected = library.encode(inputs, padding=None, encode_special_tokens=plain)
    shaped = shape(
        tokenizer,
        texts,
        pairs=pairs,
        columns=["input_ids", "token_type_ids"],
        padding="none",
        truncation=tokenizer.truncation is not None,
        special_text="plain" if plain else "match",
    )
    assert sorted(bad.row for bad in shaped.bad_rows) == [
        row for row, encoding in enumerate(expected) if encoding is None
    ]
    good = [(text, row) for text, row in zip(inputs, expected, strict=True) if row is not None]
    for (text, encoding), row in zip(good, shaped.rows, strict=True):
        assert [row["input_ids"], row["token_type_ids"]] == encoding, json.dumps(text)
    return [ids for _, (ids, _) in good]


@each([*STARTERS, *PUBLISHED])
def test_a_real_tokenizer_that_is_saved_again(path, library_1):
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if (saved := library_1.saved(data.decode())) is None:
        pytest.skip("tokenizers 1.0.1 cannot run it")
    tokenizer, rng = ours(saved), random.Random(path.name)
    tokens = list(tokenizer.added_tokens)[:20]
    texts = [*HARD_STRINGS, *(random_text(rng, tokens, 30) for _ in range(40)), *corpus_sample()]
    rows = assert_same_ids(library_1, tokenizer, texts)[::8]
    assert list(map(tokenizer.decode, rows)) == library_1.decode(rows)
    assert_same_ids(library_1, tokenizer, texts[:20], pairs=texts[20:40])


@pytest.mark.parametrize("draw", [random_pipeline, random_pipeline_of_version_2])
def test_random_pipelines(draw, library_1):
    compared, refusals = 0, []
    for seed in seeds(50):
        print("seed", seed)  # A failure shows the last one.
        rng = random.Random(seed)
        config, favourites = draw(rng)
        if (saved := library_1.saved(json.dumps(config))) is None:
            continue
        try:
            tokenizer = ours(saved, cuts=seed % 3 > 0)
        except TokenizerError as error:
            refusals.append(str(error))
            continue
        texts = [random_text(rng, favourites, longest) for longest in [4, 12] * 15 + [120] * 3]
        texts += rng.sample(HARD_STRINGS, 8)
        assert_same_ids(library_1, tokenizer, texts, plain=rng.random() < 0.2)
        assert_same_ids(library_1, tokenizer, texts[:5], pairs=texts[5:10])
        compared += 1
    assert compared > 10 * len(refusals)
    assert compared > len(seeds(50)) / 2
    named = "cannot use the regex|is normalized to nothing|writes into an empty text|has no Meta"
    assert all(re.search(named, refusal) for refusal in refusals), refusals


@pytest.mark.parametrize("syntax", ["oniguruma", "fancy_regex"])
def test_random_regexes(syntax, library_1):
    compared = 0
    for seed in seeds(200):
        rng = random.Random(seed)
        pattern = random_regex(rng)
        replace = {"type": "Replace", **regex(pattern, syntax), "content": "#"}
        try:
            matcher = backtracker(from_fancy_regex(pattern, oniguruma_mode=syntax == "oniguruma"))
        except PatternError:
            continue
        if not library_1.saved(content(normalizer=replace)):
            continue
        texts = [random_subject(rng) for _ in range(20)]
        for text, (ids, _) in zip(texts, library_1.encode(texts), strict=True):
            bounds = [0, *(bound for match in matcher.find_all(text) for bound in match), len(text)]
            gaps = map(slice, bounds[::2], bounds[1::2])
            expected = bytes(id % 256 for id in ids).decode()
            assert "#".join(text[gap] for gap in gaps) == expected, (pattern, text)
        compared += 1
    assert compared > len(seeds(200)) / 3


CL100K = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
FIRST = {"type": "Metaspace", "replacement": "▁", "prepend": "first"}
DIFFERENCES = {
    "possessive": {"pre_tokenizer": {"type": "Split", **regex(r"\d{1,3}+")}},
    "repeated": {"pre_tokenizer": {"type": "Split", **regex(r"\d{1,3}+", "oniguruma")}},
    "no long folds": {"pre_tokenizer": {"type": "Split", **regex("(?i:ss)", "oniguruma")}},
    "set operations": {"pre_tokenizer": {"type": "Split", **regex(r"(?s)[\w--\d].|[a-f~~d-z]$")}},
    "numbers in threes": {"pre_tokenizer": {"type": "Split", **regex(CL100K % "+")}},
    "newer NFKC": {"normalizer": {"type": "NFKC"}},
    "newer punctuation": {"pre_tokenizer": {"type": "BertPreTokenizer"}},
    "older punctuation": {"pre_tokenizer": {"type": "Punctuation", "behavior": "Contiguous"}},
    "first after a strip": {
        "normalizer": {"type": "Strip", "strip_left": True, "strip_right": False},
        "piece_normalizer": FIRST | {"whitespace_match": "only_space"},
        "added_tokens": [added("<s>")],
    },
    "text before the first character": {
        "normalizer": {"type": "Replace", **regex(r"\A"), "content": "▁"},
        "pre_tokenizer": {"type": "Split", "pattern": {"String": "▁"}},
    },
    "absorbed spaces": {"added_tokens": [added("<s>", "rstrip"), added("  ")]},
    "inside a single word": {"added_tokens": [added("aab", "single_word"), added("ab")]},
    "equal once normalized": {
        "normalizer": {"type": "Lowercase"},
        "added_tokens": [added("AB", "normalized"), added("ab", "normalized"), added("é")],
    },
}


@pytest.mark.parametrize("name", DIFFERENCES)
def test_where_the_two_libraries_differ(name, library_1):
    tokenizer = ours(library_1.saved(content(**DIFFERENCES[name])))
    texts = [*HARD_STRINGS, " a<s>   b", "caab é", "a\u2e4fb", "\U0001138b\U000113c5"]
    rows = assert_same_ids(library_1, tokenizer, texts)
    assert list(map(tokenizer.decode, rows)) == library_1.decode(rows)


@each(STARTERS)
def test_offsets_are_those_of_the_same_pipeline_in_version_1(path, library_1):
    config = json.loads(path.read_bytes()) | {"post_processor": None}  # 2.0 cannot say "trim".
    config |= {"truncation": None, "padding": None}
    if (saved := library_1.saved(json.dumps(config))) is None:
        pytest.skip("tokenizers 1.0.1 cannot run it")
    texts = [text for text in HARD_STRINGS if text.isascii() or " " in text]
    expected = tokenizers.Tokenizer.from_str(json.dumps(config)).encode_batch(texts)
    rows = shape(ours(saved), texts, columns=["input_ids", "offset_mapping"], special_text="match")
    same = [
        pair
        for pair in zip(rows.rows, expected, strict=True)
        if pair[0]["input_ids"] == pair[1].ids
    ]
    assert len(same) >= len(texts) - 1  # One has characters on which the Unicode versions differ.
    assert all(list(map(tuple, row["offset_mapping"])) == theirs.offsets for row, theirs in same)


def test_roles_name_eos_and_the_pad_token_unless_the_config_does(tmp_path):
    tokens = [added(text, "special") for text in ("<end>", "<fill>", "<turn>")]
    roles = {"eos_token": "<end>", "pad_token": "<fill>"}
    (tmp_path / "tokenizer.json").write_text(content(added_tokens=tokens, role_to_token=roles))

    def ids():
        batch = Engine.load(tmp_path).encode_batch(["a", "aa"], eos="auto", padding="longest")
        return batch["input_ids"].to_pylist()[0]

    assert ids() == [97, 512, 513]
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": "<new>"}')
    assert ids() == [97, 515, 513]


def test_a_prefix_space():
    engine = Engine(TokenizerFile.from_bytes("saved.json", content().encode()))
    batch = engine.encode_batch(["a", " a"], add_prefix_space=True)
    assert batch["input_ids"].to_pylist() == [[32, 256 + 97]] * 2


@pytest.mark.usefixtures("library_1")
def test_a_loaded_tokenizer():
    program = """
import tokenizers, tokshard
vocab = [("?", 0.0), ("▁", -1.1), ("a", -0.7), ("▁a", -1.8)]
tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram(vocab, 0))
tokenizer.piece_normalizer = tokenizers.piece_normalizers.Metaspace()
tokenizer.add_special_tokens(["<s>"])
for loaded in (tokenizer, tokenizer.compile()):
    (ids,) = tokshard.Engine.load(loaded).encode_batch(["aa b<s>a"])["input_ids"].to_pylist()
    assert ids == tokenizer.compile().encode("aa b<s>a").ids and len(ids) > 4
"""
    subprocess.run([sys.executable, "-c", program], env=tokenizers_1.environment(), check=True)


def verify_with_1(output):
    command = [sys.executable, "-m", "tokshard", "verify", output, "--sample", "9", "--json"]
    done = subprocess.run(command, env=tokenizers_1.environment(), capture_output=True, text=True)
    return json.loads(done.stdout), done.stderr


@pytest.mark.usefixtures("library_1")
def test_verify_says_what_it_compares_with(space):
    space.add("a", texts=["a red fox", "the era \u32ff", "a grey heron in the river"])
    assert space.run("--max-unknown-rate", 1).code == 0
    report, said = verify_with_1(space.out)
    assert report["rows_compared"] == 0 and "a tokenizer that it saved" in said

    template = TEMPLATE | {"pair": PAIR}
    saved = content(normalizer={"type": "NFKC"}, post_processor=template)
    (space.root / "tokenizer.json").write_text(saved)
    flags = ("--eos-id", 3, "--max-length", 20, "--padding", "longest", "--target-column", "text")
    assert space.run("--restart", *flags).code == 0
    report, said = verify_with_1(space.out)
    assert (report["status"], report["rows_compared"]) == ("ok", 3) and "tokenizers 1.0.1" in said

    assert space.run("--restart").code == 0
    result = tokshard("verify", space.out, "--sample", 9, "--json")
    assert (result.json["status"], result.json["rows_compared"]) == ("ok", 2)
    assert "tokenizers 0.23.3 cannot read a tokenizer of version 2.0" in result.stderr


TEMPLATE = {"type": "TemplateProcessing", "single": [{"ids": [1, 2]}, {"seq": "A"}]}
PAIR = [{"seq": "A"}, {"seq": "B"}]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"version": "3.0"}, "at version: unknown version '3.0'"),
        ({"role_to_token": {"eos_token": 2}}, r"at role_to_token.*: expected `str`"),
        ({"piece_normalizer": {"type": "Bark"}}, "at piece_normalizer.type: .*'Bark'"),
        ({"normalizer": {"type": "Bark", "prepend": "a"}}, "unknown normalizer 'Bark'"),
        ({"pre_tokenizer": {"type": "ByteLevel"}}, "has no ByteLevel pre-tokenizer"),
        ({"pre_tokenizer": {"type": "Split", **regex("a", "pcre")}}, "Regex.syntax: .*'pcre'"),
        ({"pre_tokenizer": {"type": "Split", **regex(r"a\Kb")}}, r"sure what '\\\\Kb' means"),
        ({"pre_tokenizer": {"type": "Split", **regex("[" + r"\w" * 9999)}}, "many large classes"),
        ({"post_processor": {"type": "BertProcessing"}}, "post_processor.type: .*BertProcessing"),
        ({"post_processor": TEMPLATE | {"pair": PAIR[::-1]}}, "pair: expected A and then B"),
        (
            {
                "post_processor": TEMPLATE | {"pair": PAIR},
                "truncation": {"max_length": 1, "strategy": "LongestFirst", "stride": 0},
            },
            "max_length: 1 is less than the single template's tokens",
        ),
        ({"model": BYTES | {"dropout": 0.1}}, "dropout"),
        ({"model": BYTES | {"vocab": {"中": 0}}}, "'中' is not spelled in bytes"),
        (
            {
                "normalizer": {
                    "type": "Sequence",
                    "normalizers": [
                        {"type": "Nmt"},
                        {"type": "Replace", **regex("^"), "content": "▁"},
                    ],
                }
            },
            "writes into an empty text",
        ),
    ],
)
def test_what_cannot_be_matched_is_refused_by_name(members, message):
    with pytest.raises(TokenizerError, match=f"saved.json, .*{message}"):
        ours(content(**members))
