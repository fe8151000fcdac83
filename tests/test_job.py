"""Options as people write them in Python."""

import datetime
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tokshard import Job, UsageError


def job(**options):
    return Job(**{"inputs": ["a"], "tokenizer": "t.json", "output": "out"} | options)


@pytest.mark.parametrize(
    ("written", "field", "value"),
    [
        ({"inputs": Path("a.parquet")}, "inputs", ("a.parquet",)),
        ({"inputs": "a,b.parquet"}, "inputs", ("a,b.parquet",)),
        ({"inputs": (Path(name) for name in "ab")}, "inputs", ("a", "b")),
        ({"output": Path("out")}, "output", "out"),
        ({"no_truncation": True}, "truncation", False),
        ({"no-special-tokens": True}, "special_tokens", False),
        ({"keep": "id, url"}, "keep", ("id", "url")),
        ({"keep": ["a,b", "a,b"]}, "keep", ("a,b",)),
        ({"columns": "input-ids"}, "columns", ("input_ids",)),
        ({"padding": "max_length"}, "padding", "max-length"),
        ({"format": "Parquet"}, "format", "parquet"),
        ({"max_length": np.int64(8)}, "max_length", 8),
        ({"text_column": None}, "text_column", "text"),
        ({"shard_size": "1MB"}, "shard_size", 1_000_000),
        ({"shard_size": "1.5 kib"}, "shard_size", 1536),
        ({"shard_size": 4096}, "shard_size", 4096),
        ({"time_limit": "50m"}, "time_limit", 3000),
        ({"time_limit": "1h 30min"}, "time_limit", 5400),
        ({"time_limit": "01:00:30"}, "time_limit", 3630),
        ({"time_limit": datetime.timedelta(minutes=1)}, "time_limit", 60),
        ({"max_unknown_rate": 0}, "max_unknown_rate", 0.0),
    ],
)
def test_natural_spellings_are_understood(written, field, value):
    made = job(**written)
    assert getattr(made, field) == value
    assert pickle.loads(pickle.dumps(made)) == made


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"max_lenght": 8}, "Did you mean 'max_length'"),
        ({"tokenizer": None}, "lacks --tokenizer"),
        ({"inputs": []}, "at least one input"),
        ({"inputs": [3]}, "give a path or URL"),
        ({"workers": 0}, "--workers cannot be 0: the least is 1"),
        ({"workers": "many"}, "give a whole number"),
        ({"max_length": True}, "give a whole number"),
        ({"columns": "ids"}, "choose from input_ids"),
        ({"shard_size": "big"}, "such as 1MB"),
        ({"shard_size": "0MB"}, "the least is 1"),
        ({"time_limit": "5 fortnights"}, "such as 90s"),
        ({"max_unknown_rate": float("nan")}, "give a share such as"),
        ({"max_truncated_rate": 5}, "the most is 1"),
        ({"truncation": True, "no_truncation": True}, "given twice"),
        ({"rank": 0}, "go together"),
        ({"rank": 2, "world_size": 2}, "at most 1"),
        ({"rank": 0, "world_size": 2, "restart": True}, "cannot go with --rank"),
    ],
)
def test_a_wrong_option_is_named(written, message):
    with pytest.raises(UsageError, match=message):
        job(**written)


def test_the_default_shard_grows_with_its_file():
    sizes = [job().shard_bytes(size) for size in (10**6, 10**9, 10**12)]
    assert sizes == [8_000_000, 62_500_000, 256_000_000]


def test_a_wrong_value_of_many_lines_is_refused_without_printing_it():
    with pytest.raises(UsageError, match=r"^--text-column cannot be a Table: give a string"):
        job(text_column=pa.table({"text": ["a"]}))
