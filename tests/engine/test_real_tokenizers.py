"""Published tokenizers against the reference, on hard strings and on samples of real corpora."""

import gzip
import json
import random

import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from support.hard_text import HARD_STRINGS, hard_text, random_text
from support.paths import STARTERS, needs_shared
from support.published import PUBLISHED, corpus_sample, each
from support.shaped import FIELDS, reference_row, shape
from tokshard.engine.files import read_tokenizer
from tokshard.engine.tokenizer import Tokenizer

MAIN = [p for p in PUBLISHED if p.name.split(".")[0] in ("gpt2", "roberta-base", "llama3", "qwen3")]
# Asking for word ids takes another way through the kernel.
ALL_COLUMNS = list(FIELDS)
USUAL_COLUMNS = [name for name in FIELDS if name != "word_ids"]
AS_THE_REFERENCE = {"special_text": "match"}


def load_reference(path):
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return tokenizers.Tokenizer.from_buffer(content)


def added_tokens(reference):
    return [token.content for _, token in sorted(reference.get_added_tokens_decoder().items())][:20]


def assert_equal(tokenizer, texts, encodings, columns, **options):
    rows = shape(tokenizer, texts, columns=columns, **AS_THE_REFERENCE, **options).rows
    for text, row, encoding in zip(texts, rows, encodings, strict=True):
        assert row == reference_row(encoding, columns), json.dumps(text)


def is_encodable(reference, text):
    """Some vocabularies lack their unknown token, and the reference fails on text that needs it."""
    try:
        return reference.encode(text) is not None
    except Exception:
        return False


@each([*STARTERS, *PUBLISHED])
def test_every_column_and_the_decoded_text(path):
    file, reference, rng = read_tokenizer(path), load_reference(path), random.Random(path.name)
    words = [reference.decode([rng.randrange(reference.get_vocab_size())]) for _ in range(40)]
    drawn = [random_text(rng, words + added_tokens(reference), 30) for _ in range(60)]
    candidates = [*HARD_STRINGS, *words, *drawn, *corpus_sample()]
    tokenizer = Tokenizer(file)
    shaped = shape(tokenizer, candidates, padding="none", **AS_THE_REFERENCE)
    refused = {bad.row for bad in shaped.bad_rows}
    assert not any(is_encodable(reference, candidates[row]) for row in refused)

    texts = [text for row, text in enumerate(candidates) if row not in refused]
    if reference.padding:  # Some files pad to thousands of tokens, which are slow to compare.
        assert_equal(tokenizer, texts[::10], reference.encode_batch(texts[::10]), ALL_COLUMNS)
        reference.no_padding()
    encodings = reference.encode_batch(texts)
    assert_equal(tokenizer, texts, encodings, USUAL_COLUMNS, padding="none")
    assert_equal(tokenizer, texts, encodings, ALL_COLUMNS, padding="none")
    assert_equal(Tokenizer(file, vector=False), texts, encodings, USUAL_COLUMNS, padding="none")
    for row, ids in enumerate(encoding.ids for encoding in encodings):
        skip = row % 2 == 0
        assert tokenizer.decode(ids, skip_special_tokens=skip) == reference.decode(ids, skip)


@each([*STARTERS, *MAIN])
def test_arbitrary_text(path):
    tokenizer, reference = Tokenizer(read_tokenizer(path)), load_reference(path)

    @settings(max_examples=40)
    @given(st.lists(hard_text(added_tokens(reference)) | st.text(), max_size=6))
    def agrees(texts):
        assert_equal(tokenizer, texts, reference.encode_batch(texts), USUAL_COLUMNS)

    agrees()


@needs_shared
def test_the_published_tokenizers_were_found():
    assert len(MAIN) == 4
    assert len(corpus_sample()) >= 3 * 42
