"""The words that ids fold into, against those that a regex finds in the text."""

import gzip
import random
import unicodedata

import numpy as np
import pyarrow.parquet as pq
import pytest
import tokenizers

from support.cleaning import TOKENIZERS, disguised, prose, runs_of, trained_tokenizer, words_of
from support.hard_text import random_text
from support.paths import SHARED, needs_shared
from support.trained import ours
from tokshard import _columns
from tokshard.base.arrays import starts_of
from tokshard.engine.spelling import spell_tokens
from tokshard.stages.mix.cleaning.words import Speller, Texts, byte_speller


def folded(reference, texts):
    rows = [each.ids for each in reference.encode_batch(texts)]
    ids = np.array([id for row in rows for id in row], np.int32)
    speller = Speller.of(spell_tokens(ours(reference)))
    return speller.words_of(Texts(ids, starts_of(np.array(list(map(len, rows))))))


def assert_same_words(found, texts):
    """Each word has one hash, and each hash one word."""
    expected = list(map(words_of, texts))
    assert found.lengths.tolist() == list(map(len, expected))
    pairs = set(zip(found.values.tolist(), (w for each in expected for w in each), strict=True))
    assert len(pairs) == len({hash for hash, _ in pairs}) == len({word for _, word in pairs})


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_a_word_is_the_same_however_tokens_cut_it(kind):
    rng = random.Random(kind)
    texts = [prose(rng, rng.randint(0, 60), unspaced=rng.random() < 0.3) for _ in range(40)]
    texts += [disguised(rng, text) for text in texts]
    assert_same_words(folded(tokenizers.Tokenizer.from_str(trained_tokenizer(kind)), texts), texts)


@pytest.mark.parametrize("kind", ["byte-level", "sentencepiece"])
def test_any_characters(kind):
    rng = random.Random(kind)
    texts = [random_text(rng, longest=30).replace("<", " ") for _ in range(300)]
    # The newest characters are letters in some versions of Unicode only.
    texts = ["".join(c for c in text if unicodedata.category(c) != "Cn") for text in texts]
    texts += ["Straße STRASSE ΟΔΟΣ οδος ﬁn FIN", "ISPARTA ısparta İzmir izmir", "ไทย12 a中b हिन्दी"]
    assert_same_words(folded(tokenizers.Tokenizer.from_str(trained_tokenizer(kind)), texts), texts)


def test_a_model_of_whole_words_shows_no_spaces():
    model = tokenizers.models.WordLevel({"?": 0, "red": 1, "fox": 2, "Fox": 3}, "?")
    reference = tokenizers.Tokenizer(model)
    reference.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    texts = ["red fox, red Fox"]
    assert_same_words(folded(reference, texts), texts)


def test_bytes_that_are_no_character_end_a_word():
    found = byte_speller().words_of(Texts.of_bytes([b"a\xd0b\x80c\xf7\xbf\xbf\xbfd\xe4", b"\xb8e"]))
    assert_same_words(found, ["a b c d", "e"])


def test_runs_are_counted_without_repeats():
    rng = random.Random(0)
    for _ in range(200):
        one, other = (" ".join(rng.choices("ab", k=rng.randint(0, 40))) for _ in range(2))
        words = (byte_speller().words_of(Texts.of_bytes([t.encode()])).values for t in (one, other))
        expected = len(runs_of(one) & runs_of(other)), len(runs_of(one) | runs_of(other))
        assert _columns.count_runs(*words) == expected


@needs_shared
@pytest.mark.parametrize(
    ("name", "corpus"),
    [("gpt2", "multilingual"), ("llama2", "multilingual"), ("bert-base-uncased", "code")],
)
def test_real_tokenizers_and_text(name, corpus):
    packed = SHARED / "tokenizers/models" / f"{name}.json.gz"
    reference = tokenizers.Tokenizer.from_str(gzip.decompress(packed.read_bytes()).decode())
    batch = next(pq.ParquetFile(SHARED / "corpus" / f"{corpus}.parquet").iter_batches(80))
    texts = [t[:600] for t in batch["text"].to_pylist() if corpus != "code" or t.isascii()]
    assert_same_words(folded(reference, texts), texts)
