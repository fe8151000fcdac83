import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.chats import assistant, run_chat, starter_model, user
from tokshard.inputs.lists import ShortenedListError, parse_spelled

SINGLE = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
VALUES = st.recursive(
    SINGLE, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
)


@settings(max_examples=60)
@given(st.lists(VALUES, max_size=4))
def test_what_python_and_json_write(items):
    assert parse_spelled(repr(items)) == parse_spelled(json.dumps(items)) == items


def objects(*items):
    array = np.empty(len(items), object)
    array[:] = items
    return array


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.array(["Mira", "it's", 'a "b"', "]"] * 30), ["Mira", "it's", 'a "b"', "]"] * 30),
        (np.array([1, -100, 5]), [1, -100, 5]),
        (np.array([1.0, np.nan, 1e-9]), [1.0, None, 1e-9]),
        ([np.int64(1), np.str_("a")], [1, "a"]),
        (objects({"a": objects("x", "y")}, {"a": None}), [{"a": ["x", "y"]}, {"a": None}]),
        (objects(np.array(["a"]), [1, 2]), [["a"], [1, 2]]),
    ],
    ids=range(6),
)
def test_what_numpy_writes(value, expected):
    assert parse_spelled(str(value)) == expected


def test_a_shortened_list_is_not_taken_for_a_short_one():
    with pytest.raises(ShortenedListError):
        parse_spelled(str(np.arange(2000)))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[a, b]",
        "[...]",
        "['a'",
        "[1] [2]",
        "[1)",
        "[{'a'}]",
        "[{[]: 1}]",
        "[" * 10**5,
        "['\\x']",
    ],
    ids=range(10),
)
def test_other_text_is_refused(text):
    with pytest.raises(ValueError) as raised:
        parse_spelled(text)
    assert raised.type is not ShortenedListError


def test_conversations_in_a_csv_that_pandas_wrote(tmp_path):
    frame = pd.DataFrame({"messages": [[user('it\'s "apa"\nyang'), assistant("ya")]]})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "python.csv")
    pd.read_parquet(tmp_path / "a.parquet").to_csv(tmp_path / "numpy.csv")
    model = starter_model(tmp_path / "model")
    _, expected = run_chat(model, tmp_path / "a.parquet", tmp_path / "out")
    for name in ("python", "numpy"):
        assert run_chat(model, tmp_path / f"{name}.csv", tmp_path / name)[1] == expected
