"""Loading, against the reference: the same files are accepted, and mean the same."""

import json
import random

import msgspec
import pytest
import tokenizers

from support.effort import seeds
from support.paths import STARTERS
from tokshard.engine import spec
from tokshard.engine.files import TokenizerFile
from tokshard.errors import TokenizerError

VOCAB = {"a": 0, "b": 1, "ab": 2, "##b": 3}
BPE = {"type": "BPE", "vocab": VOCAB, "merges": [["a", "b"]]}
BERT_FLAGS = {"clean_text": True, "handle_chinese_chars": False, "lowercase": True}
ENDS = {"sep": ["b", 1], "cls": ["a", 0]}
TRIMS = {"trim_offsets": True, "add_prefix_space": False}
METASPACE = {"type": "Metaspace", "replacement": "▁"}
TRUNCATION = {"max_length": 5, "strategy": "OnlyFirst", "stride": 1}
PADDING = {"direction": "Left", "pad_id": 0, "pad_type_id": 0, "pad_token": "a"}
SPLIT = {"type": "Split", "behavior": "Isolated", "invert": False}
SECTIONS = ("normalizer", "pre_tokenizer", "post_processor", "decoder", "truncation", "padding")

ACCEPTED = [
    {"model": {"vocab": VOCAB, "merges": ["#version: 0.2", "a b"], "fuse_unk": None, "extra": 1}},
    {"model": BPE | {"merges": [], "dropout": 0.0}},
    {"model": BPE | {"merges": ["a ##b"], "continuing_subword_prefix": "##"}},
    {"model": {"vocab": VOCAB, "unk_token": "a", "continuing_subword_prefix": "##"}},
    {"model": {"vocab": VOCAB, "unk_token": "a", "merges": ["b a"]}},
    {"model": {"vocab": [["a", -1], ["b", 0.5]]}},
    {"normalizer": BERT_FLAGS},
    {"normalizer": {"type": "Bert", **BERT_FLAGS}},
    {"normalizer": {"type": "BertNormalizer", "strip_accents": False, **BERT_FLAGS}},
    {"normalizer": {"normalizers": [{"prepend": "x"}, {"type": "NFC", "extra": 1}]}},
    {"normalizer": {"strip_left": True, "strip_right": False}},
    {"pre_tokenizer": METASPACE | {"add_prefix_space": True, "str_rep": "x", "split": None}},
    {"pre_tokenizer": METASPACE | {"add_prefix_space": False, "prepend_scheme": "never"}},
    {"pre_tokenizer": {"type": "ByteLevel", **TRIMS}},
    {"pre_tokenizer": {"type": "Punctuation"}},
    {"pre_tokenizer": {"type": "FixedLength"}},
    {"post_processor": {"type": "BertProcessing", **ENDS, **TRIMS}},
    {"post_processor": {"type": "RobertaProcessing", **ENDS, "trim_offsets": True}},
    {"post_processor": {"single": [], "pair": [], "special_tokens": {}}},
    {"decoder": {"suffix": "</w>"}},
    {"decoder": {"type": "Sequence", "decoders": [{"prefix": "#", "cleanup": True}, METASPACE]}},
    {"truncation": TRUNCATION, "padding": {"strategy": {"Fixed": 4}, **PADDING}},
    {"version": "1.0", "padding": {"strategy": "BatchLongest", **PADDING}},
]
REFUSED = [
    ({"extra": 1}, "top level: unknown key 'extra'"),
    ({"version": "1.1"}, "at version"),
    ({"added_tokens": None}, "at added_tokens"),
    ({"added_tokens": [{"id": 0, "content": "a"}]}, r"added_tokens\[0\].*single_word"),
    ({"model": BPE | {"type": "Magic"}}, "unknown model 'Magic'"),
    ({"model": BPE | {"merges": ["a b", ["a", "b"]]}}, r"model.merges\[1\]"),
    ({"model": BPE | {"merges": ["a b", "a b a", "a"]}}, r"model.merges\[1\]"),
    ({"model": BPE | {"merges": [["a", "b", "a"]]}}, "model.merges.*length 2"),
    ({"model": BPE | {"merges": ["a b", "b a"]}}, r"model.merges\[1\].*'ba'"),
    ({"model": BPE | {"continuing_subword_prefix": "##"}}, r"model.merges\[0\]"),
    ({"model": BPE | {"vocab": {"a": -1}}}, "model.vocab"),
    ({"model": BPE | {"vocab": {"a": 1.0}}}, "model.vocab"),
    ({"model": BPE | {"dropout": 2}}, "model.dropout"),
    ({"model": {"vocab": VOCAB, "merges": ["b a"]}}, r"model.merges\[0\]"),
    ({"model": {"type": "WordPiece", "vocab": VOCAB, "unk_token": "a"}}, "continuing_subword"),
    ({"model": {"vocab": [["a", 0]], "unk_id": 1}}, "model.unk_id"),
    ({"model": {"vocab": [["a", None]]}}, r"model.vocab\[0\]\[1\]"),
    ({"normalizer": {"type": "Rot13\x1b"}}, r"unknown normalizer 'Rot13\\x1b'"),
    ({"normalizer": {"normalizers": [{}]}}, "normalizer.*`type` is missing"),
    ({"normalizer": {"type": "Precompiled", "precompiled_charsmap": None}}, "charsmap"),
    ({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "CAAAAA=="}}, "cut short"),
    ({"normalizer": {"precompiled_charsmap": "AAAAAA=="}}, "`type` is missing"),
    ({"pre_tokenizer": TRIMS}, "`type` is missing"),
    ({"pre_tokenizer": METASPACE | {"add_prefix_space": False}}, '"never"'),
    ({"pre_tokenizer": METASPACE | {"replacement": "__"}}, "pre_tokenizer.replacement"),
    ({"pre_tokenizer": SPLIT | {"pattern": {"Regex": "("}}}, "pattern.Regex.*not closed"),
    ({"pre_tokenizer": SPLIT | {"pattern": {"Regex": "a", "String": "a"}}}, "one of String"),
    ({"post_processor": {"type": "Sequence", "processors": [{"type": "X"}]}}, r"processors\[0\]"),
    ({"post_processor": {"type": "BertProcessing", "sep": ["b", 1]}}, "`cls`"),
    ({"decoder": {"type": "Strip", "content": " ", "start": -1, "stop": 0}}, "decoder.start"),
    ({"truncation": TRUNCATION | {"strategy": "only_first"}}, "truncation.strategy"),
]


def parse(text):
    return spec.parse(TokenizerFile.from_bytes("test.json", text.encode()))


def assert_means_the_same(text):
    ours, theirs = parse(text), json.loads(tokenizers.Tokenizer.from_str(text).to_str())
    assert {name: json.loads(msgspec.json.encode(getattr(ours, name))) for name in SECTIONS} == {
        name: theirs[name] for name in SECTIONS
    }
    expected = theirs["model"]
    assert type(ours.model).__name__ == expected.pop("type")
    if isinstance(ours.model, spec.BPE):
        pairs = [[expected["vocab"][token] for token in pair] for pair in expected.pop("merges")]
        assert ours.model.merge_ids[:, :2].tolist() == pairs
        assert not expected.pop("dropout")
    assert json.loads(json.dumps({key: getattr(ours.model, key) for key in expected})) == expected


@pytest.mark.parametrize("path", STARTERS, ids=lambda path: path.stem)
def test_starters(path):
    assert_means_the_same(path.read_text(encoding="utf-8"))


@pytest.mark.parametrize("sections", ACCEPTED)
def test_accepted(sections):
    assert_means_the_same(json.dumps({"model": BPE} | sections))


@pytest.mark.parametrize(("sections", "message"), REFUSED)
def test_refused(sections, message):
    text = json.dumps({"model": BPE} | sections)
    with pytest.raises(BaseException) as refusal:
        tokenizers.Tokenizer.from_str(text)
    assert refusal.typename in ("Exception", "PanicException")
    with pytest.raises(TokenizerError, match=f"test.json.*{message}"):
        parse(text)


def test_repeated_keys():
    model = '"model": {"vocab": {"a": 0, "a": 1}, "unk_token": "x", "unk_token": "a"}'
    assert_means_the_same(f'{{"decoder": {{"type": "Fuse"}}, "decoder": null, {model}}}')
    with pytest.raises(TokenizerError, match="'stride' is given twice"):
        parse(f'{{"truncation": {json.dumps(TRUNCATION)[:-1]}, "stride": 0}}, {model}}}')


def test_dropout_is_refused_with_the_remedy():
    with pytest.raises(TokenizerError, match='set "dropout" to null'):
        parse(json.dumps({"model": BPE | {"dropout": 0.1}}))


def test_merge_ids():
    model = BPE | {"merges": ["a ##b"], "continuing_subword_prefix": "##"}
    assert parse(json.dumps({"model": model})).model.merge_ids.tolist() == [[0, 3, 2]]


def test_scores_are_rounded_as_the_reference_rounds_them():
    def score(rng):
        whole = rng.randrange(10 ** rng.choice([1, 2, 2, 19, 20, 25]))
        fraction = "".join(rng.choices("0123456789", k=rng.choice([0, 3, 15, 16, 17, 18, 30])))
        power = rng.choice(["", "", "", "e-5", "E+3", "e-320", "e-700", "e200"])
        return f"-{whole}{fraction and '.'}{fraction}{power}"

    tokens = ",".join(f'["{seed}", {score(random.Random(seed))}]' for seed in seeds(3000))
    assert_means_the_same(f'{{"model": {{"vocab": [{tokens}]}}}}')
