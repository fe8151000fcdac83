import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tokenizers

from support.hard_text import HARD_STRINGS
from support.paths import STARTERS
from support.shaped import reference_row, starter
from tokshard import Engine
from tokshard.errors import DataError, UsageError

COLUMNS = ["input_ids", "attention_mask", "offset_mapping"]
ENGINE = Engine.load(starter("wordlevel-chars"))


@pytest.mark.parametrize("special_tokens", [True, False])
@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("path", STARTERS, ids=lambda path: path.stem)
def test_a_batch_equals_the_references(path, paired, special_tokens):
    texts = [*HARD_STRINGS, "a " * 700]
    pairs = texts[::-1] if paired else None
    options = {"pairs": pairs, "special_tokens": special_tokens, "truncation": True}
    batch = Engine.load(path).encode_batch(texts, **options)
    encodings = tokenizers.Tokenizer.from_file(str(path)).encode_batch(
        list(zip(texts, pairs, strict=True)) if paired else texts, add_special_tokens=special_tokens
    )
    sets_types = paired and path.stem == "wordlevel-chars"
    columns = [*COLUMNS, *["token_type_ids"] * sets_types]
    assert batch.to_pylist() == [reference_row(encoding, columns) for encoding in encodings]


def test_an_engine_is_freed_without_waiting_for_the_collector():
    gc.disable()
    try:
        engine = Engine.load(starter("unigram-bytelevel"))
        engine.encode_batch(["a red fox"])
        tokenizer = weakref.ref(engine._tokenizer)
        del engine
        assert tokenizer() is None
    finally:
        gc.enable()


def test_longest_padding_spans_the_whole_call():
    batch = Engine.load(starter("unigram-bytelevel")).encode_batch(["a"] * 2000 + ["a" * 600])
    assert set(batch["input_ids"].value_lengths().to_pylist()) == {600}


def test_an_empty_batch_has_the_contracts_types():
    assert ENGINE.encode_batch([]).schema == pa.schema(
        {
            "input_ids": pa.list_(pa.int32()),
            "attention_mask": pa.list_(pa.int8()),
            "offset_mapping": pa.list_(pa.list_(pa.int32(), 2)),
        }
    )


@pytest.mark.parametrize(
    "convert",
    [
        tuple,
        iter,
        lambda texts: np.array(texts, object),
        lambda texts: pa.array(["skipped", *texts], pa.string())[1:],
        lambda texts: pa.array(texts, pa.large_string()),
        lambda texts: pa.array(texts, pa.string_view()),
        lambda texts: pa.array(texts).dictionary_encode(),
        lambda texts: pa.chunked_array([texts]),
        lambda texts: pa.chunked_array([texts[:1], [], texts[1:]], pa.string()),
    ],
)
def test_any_sequence_of_strings_will_do(convert):
    assert ENGINE.encode_batch(convert(["aâ", None, "b"])) == ENGINE.encode_batch(["aâ", "", "b"])


def test_an_engine_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(ENGINE)).encode_batch(["ab"]) == ENGINE.encode_batch(["ab"])


def test_a_result_outlives_later_calls():
    first = ENGINE.encode_batch(["abc"])
    rows = first.to_pylist()
    ENGINE.encode_batch(["xyz" * 1000])
    assert first.to_pylist() == rows


@pytest.mark.parametrize(
    ("texts", "error", "message"),
    [
        ("one text", UsageError, "a list of strings, not one str"),
        (None, UsageError, "a list of strings"),
        (["a", 7], UsageError, r"texts\[1\] must be a string, not int"),
        ([b"a"], UsageError, r"texts\[0\] must be a string, not bytes"),
        ([("a", "b")], UsageError, r"texts\[0\] must be a string, not tuple"),
        (pa.array([1]), UsageError, "must hold strings, not int64"),
        (["a", "b\ud800"], DataError, r"texts\[1\] has a lone surrogate at position 1"),
        (pa.array([b"a", b"\xff"]).view(pa.string()), DataError, r"texts\[1\]: .*UTF-8"),
    ],
)
def test_what_is_not_text_is_refused(texts, error, message):
    with pytest.raises(error, match=message):
        ENGINE.encode_batch(texts)


def test_pairs_must_match_the_texts():
    with pytest.raises(UsageError, match="differ in length: 2 and 1"):
        ENGINE.encode_batch(["a", "b"], pairs=["c"])


@pytest.mark.parametrize("skip", [True, False])
def test_decode_takes_a_row_in_any_form(skip):
    path = starter("bpe-chat-markers")
    engine, reference = Engine.load(path), tokenizers.Tokenizer.from_file(str(path))
    row = engine.encode_batch(["a red fox[EOS]"])["input_ids"][0]
    expected = reference.decode(row.as_py(), skip_special_tokens=skip)
    for ids in (row, row.values, row.as_py(), np.array(row.as_py()), [*row.as_py(), 10**6]):
        assert engine.decode(ids, skip_special_tokens=skip) == expected


@pytest.mark.parametrize("ids", [[-100], [2**32], [[1, 2]], [1.5], [None], "12", 7])
def test_decode_refuses_what_is_no_row_of_ids(ids):
    with pytest.raises(UsageError, match="id"):
        ENGINE.decode(ids)


def test_a_jobs_options_for_tokens_and_columns():
    path = starter("bpe-fraktur-roberta")
    engine, reference = Engine.load(path), tokenizers.Tokenizer.from_file(str(path))
    texts = ["der die das und so weiter", "", "der"]
    reference.enable_truncation(7, stride=2)
    reference.enable_padding(length=7, pad_id=reference.token_to_id("<pad>"), direction="left")
    options = {
        "max_length": 7,
        "stride": 2,
        "overflow": True,
        "padding": "max_length",
        "padding_side": "left",
    }
    rows = engine.encode_batch(texts, columns=["input_ids", "word_ids"], **options).to_pylist()
    assert rows == [
        {"input_ids": each.ids, "word_ids": each.word_ids, "source_row": row, "window": window}
        for row, first in enumerate(reference.encode_batch(texts))
        for window, each in enumerate([first, *first.overflowing])
    ]
    reference.no_truncation()
    reference.no_padding()
    whole = engine.encode_batch([long := "der " * 900], truncation=False, padding=False)
    assert whole["input_ids"].to_pylist() == [reference.encode(long).ids]
    with pytest.raises(UsageError, match="Did you mean 'max_length'"):
        engine.encode_batch(texts, max_len=5)


@pytest.mark.parametrize("path", STARTERS, ids=lambda path: path.stem)
def test_the_vocabulary_and_decoding_a_batch(path):
    engine, reference = Engine.load(path), tokenizers.Tokenizer.from_file(str(path))
    assert engine.vocab_size == reference.get_vocab_size()
    for token in [*reference.get_vocab(), "no such token"]:
        assert engine.token_to_id(token) == reference.token_to_id(token)
    ids = range(engine.vocab_size + 3)
    assert list(map(engine.id_to_token, ids)) == list(map(reference.id_to_token, ids))
    rows = engine.encode_batch(["a b", "", "der Mann"])["input_ids"]
    for skip in (True, False):
        expected = reference.decode_batch(rows.to_pylist(), skip_special_tokens=skip)
        assert engine.decode_batch(rows, skip_special_tokens=skip) == expected


def test_a_missing_value_in_a_series_is_null():
    engine, texts = Engine.load(starter("bpe-chat-markers")), ["a", None]
    each = [
        pd.Series(texts),
        pd.Series(texts, dtype="string"),
        pd.Series(["a", float("nan")], dtype=object),
    ]
    for series in (*each, pd.Series(texts, dtype="category"), pl.Series(texts)):
        assert engine.encode_batch(series) == engine.encode_batch(texts)
