"""A row that would need too much working memory fails, alone, whichever operation needs it."""

import numpy as np
import pyarrow as pa
import pytest
from tokenizers import Regex, models, normalizers, pre_tokenizers
from tokenizers import Tokenizer as Reference

from support.trained import assert_equal, ours, trained
from tokshard.engine.tokens import Request

MB = 10**6
BYTES = {f"<0x{byte:02X}>": byte for byte in range(256)}


def word_level(normalizer=None, pre_tokenizer=None, added=()):
    reference = Reference(models.WordLevel({"?": 0, "a": 1}, "?"))
    reference.normalizer, reference.pre_tokenizer = normalizer, pre_tokenizer
    reference.add_tokens(list(added))
    return reference


def back_and_forth():
    steps = [normalizers.Replace("a", "b"), normalizers.Replace("b", "a")] * 4
    return word_level(normalizers.Sequence([normalizers.Strip(), normalizers.Prepend("a"), *steps]))


def word_piece():
    return Reference(models.WordPiece({"?": 0}, unk_token="?", max_input_chars_per_word=2**30))


# With a limit of 16 MiB: the tokenizer, the text to repeat, and how often.
TOO_LONG = {
    "byte-level BPE": (lambda: trained("byte-level"), "a", MB),
    "BPE": (lambda: trained("unsplit"), "a", MB),
    "byte fallback": (lambda: Reference(models.BPE(BYTES, [], byte_fallback=True)), "😀", MB // 8),
    "Unigram": (lambda: trained("unigram"), "a", MB // 2),
    "WordPiece": (word_piece, "a", MB),
    "WordLevel": (word_level, "a", 5 * MB),
    "combining marks": (lambda: word_level(normalizers.NFC()), "\u0301\u0323", MB // 2),
    "several rewrites": (back_and_forth, "a", 2 * MB),
    "pieces": (lambda: word_level(None, pre_tokenizers.FixedLength(1)), "a", 2 * MB),
    "matches": (lambda: word_level(normalizers.Replace("aa", "")), "a", 3 * MB),
    "backtracking": (lambda: word_level(normalizers.Replace(Regex("(?<=bb)c"), "")), "a", 3 * MB),
    "added tokens": (lambda: word_level(added=["a"]), "a", MB),
}


@pytest.mark.parametrize("case", TOO_LONG)
def test_a_row_that_needs_too_much_fails_alone(case):
    make, unit, count = TOO_LONG[case]
    reference = make()
    tokenizer = ours(reference, working_bytes=16 << 20)
    tokens = tokenizer.tokenize(pa.array(["a", unit * count, "a a"]), Request())
    assert list(tokens.failures) == [1]
    assert "16 MiB of working memory" in tokens.failures[1]
    assert tokens.ids.tolist() == reference.encode("a").ids + reference.encode("a a").ids
    assert_equal(tokenizer, reference, ["a a", unit * 1000])


@pytest.mark.parametrize("family", ["byte-level", "unsplit", "unigram"])
def test_a_word_of_a_hundred_megabytes_fails(family):
    tokens = ours(trained(family)).tokenize(pa.array(["a" * 100 * MB]), Request())
    assert "1024 MiB of working memory" in tokens.failures[0]


@pytest.mark.parametrize(
    "model",
    [
        models.BPE({"a": 0, "aa": 1}, [("a", "a")]),
        models.Unigram([("a", -3.0), ("aa", -1.0)]),
        models.WordPiece(
            {"a": 0, "aa": 1}, continuing_subword_prefix="", max_input_chars_per_word=2**30
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_word_of_ten_megabytes_is_encoded(model):
    reference = Reference(model)
    assert reference.encode("a" * 100).ids == [1] * 50
    tokens = ours(reference).tokenize(pa.array(["a" * 10 * MB]), Request())
    assert np.array_equal(tokens.ids, np.ones(5 * MB))
    assert np.array_equal(tokens.offsets[:, 1], np.arange(2, 10 * MB + 1, 2))


@pytest.mark.parametrize("family", ["bert", "word level"])
def test_a_long_word_that_is_one_unknown_token_is_encoded(family):
    reference = trained(family) if family == "bert" else word_level()
    assert reference.encode("a" * 1000).ids == [0]
    tokens = ours(reference).tokenize(pa.array(["a" * 100 * MB]), Request())
    assert (tokens.ids.tolist(), tokens.offsets.tolist()) == ([0], [[0, 100 * MB]])


def test_a_chunk_of_more_words_than_are_merged_together():
    reference = trained("byte-level")
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    threes = pre_tokenizers.Split(Regex(r"\d{1,3}| "), "isolated")
    reference.pre_tokenizer = pre_tokenizers.Sequence([threes, spelling])
    assert_equal(ours(reference), reference, ["12 " + "12345" * 12_000 + " 12"])
