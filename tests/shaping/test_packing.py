import random
from collections import Counter
from itertools import accumulate, pairwise

import pyarrow.parquet as pq
import pytest

from support.effort import seeds
from support.paths import SHARED, needs_shared
from support.shaped import both, random_cuts, shape
from tokshard.engine.files import read_tokenizer
from tokshard.engine.tokenizer import Tokenizer
from tokshard.shaping import packing

TOKENIZER, REFERENCE = both("bpe-chat-markers")
PAD, EOS = 0, 3
COLUMNS = ["input_ids", "attention_mask", "offset_mapping"]


@pytest.fixture(autouse=True, params=["large pools", "small pools"])
def pools(request, monkeypatch):
    if request.param == "small pools":
        monkeypatch.setattr(packing, "_MOST_POOL_TOKENS", 50)
        monkeypatch.setattr(packing, "PACKED_BLOCK_TOKENS", 25)


def pack_random_texts(seed, method):
    """Gives the documents by the reference, the packed rows' pieces, and the row length."""
    rng = random.Random(seed)
    texts = ["".join(rng.choices("abc yn", k=rng.choice([0, 2, 7, 40]))) for _ in range(30)]
    length, eos = rng.choice([1, 4, 16, 500]), rng.choice(["[EOS]", "none"])
    options = {"pack": method, "max_length": length, "eos": eos, "columns": COLUMNS}
    options["padding"] = "max-length"
    shaped = shape(TOKENIZER, texts, cuts=random_cuts(rng, len(texts)), **options)
    assert shaped.rows == shape(TOKENIZER, texts, **options).rows

    documents = [
        [*zip(encoding.ids, encoding.offsets, strict=True), *[(EOS, (0, 0))] * (eos != "none")]
        for encoding in REFERENCE.encode_batch(texts)
    ]
    tokens = sum(map(len, documents))
    assert shaped.counts.tokens == tokens
    assert shaped.counts.padding_tokens == len(shaped.rows) * length - tokens
    return list(filter(None, documents)), [unpack(row, length) for row in shaped.rows], length


def unpack(row, length):
    used = sum(row["seq_lengths"])
    padding = length - used
    assert min(row["seq_lengths"]) > 0
    assert row["attention_mask"] == [1] * used + [0] * padding
    assert row["input_ids"][used:] == [PAD] * padding
    assert row["position_ids"] == [i for n in row["seq_lengths"] for i in range(n)] + [0] * padding
    tokens = list(zip(row["input_ids"], map(tuple, row["offset_mapping"]), strict=True))
    return [tokens[start:stop] for start, stop in pairwise([0, *accumulate(row["seq_lengths"])])]


@pytest.mark.parametrize("seed", seeds(15))
def test_concat_gives_back_each_document_in_order(seed):
    documents, rows, length = pack_random_texts(seed, "concat")
    assert all(sum(map(len, row)) == length for row in rows[:-1])
    pieces = iter([(piece, piece is row[-1]) for row in rows for piece in row])
    for document in documents:
        unpacked, ends_row = next(pieces)
        while len(unpacked) < len(document):
            assert ends_row
            more, ends_row = next(pieces)
            unpacked = unpacked + more
        assert unpacked == document
    assert next(pieces, None) is None


@pytest.mark.parametrize("seed", seeds(15))
def test_best_fit_splits_only_documents_that_are_longer_than_a_row(seed):
    documents, rows, length = pack_random_texts(seed, "best-fit")
    expected = [
        tuple(document[start : start + length])
        for document in documents
        for start in range(0, len(document), length)
    ]
    pieces = [tuple(piece) for row in rows for piece in row]
    assert Counter(pieces) == Counter(expected)
    for document in documents:
        later = iter(pieces)  # `in` uses it up, so the document's pieces must come in order
        assert all(
            tuple(document[i : i + length]) in later for i in range(0, len(document), length)
        )


def test_best_fit_takes_the_tightest_row():
    texts = ["x" * count for count in (3, 8, 6, 2, 1, 4, 6)]
    rows = shape(TOKENIZER, texts, pack="best-fit", max_length=10, eos="none").rows
    assert sorted(sorted(row["seq_lengths"]) for row in rows) == [[1, 3, 6], [2, 8], [4, 6]]


def test_best_fit_rows_are_padded_only_if_asked():
    for padding, lengths in ((None, [7, 8]), ("max-length", [10, 10])):
        options = {"pack": "best-fit", "max_length": 10, "padding": padding, "eos": "none"}
        rows = shape(TOKENIZER, ["x" * 7, "x" * 8], **options).rows
        assert sorted(len(row["input_ids"]) for row in rows) == lengths


@pytest.mark.parametrize("method", ["concat", "best-fit"])
def test_no_tokens_make_no_rows(method):
    assert shape(TOKENIZER, ["", None], pack=method, max_length=4, eos="none").rows == []


@needs_shared
@pytest.mark.parametrize("pools", ["large pools"], indirect=True)
def test_best_fit_pads_under_a_percent_of_a_shard_of_prose():
    texts = pq.ParquetFile(SHARED / "corpus/prose.parquet").read(["text"])["text"][:1200]
    gpt2 = Tokenizer(read_tokenizer(SHARED / "tokenizers/models/gpt2.json.gz"))
    options = {"pack": "best-fit", "max_length": 2048, "eos": "<|endoftext|>"}
    counts = shape(gpt2, texts.to_pylist(), padding="max-length", **options).counts
    assert counts.padding_tokens < 0.01 * counts.tokens
