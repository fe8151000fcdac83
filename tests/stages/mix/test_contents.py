"""A mix goes by what its sources say that they hold, and not by the names of their columns."""

import json

import pytest

import tokshard
from support.sets import EOS, documents_in, make_source, read_rows

DOCUMENTS = [[3, 4, 5, 6], [7, 8]]


def mixed(root, *sources, **options):
    tokshard.mix(tokshard.Mix(sources=sources, output=root / "set", shuffle=False, **options))
    return read_rows(root / "set")


@pytest.mark.parametrize("padding", ["none", "longest"])
def test_a_kept_length_is_only_a_value(tmp_path, padding):
    columns = {"length": [2, 0]}
    source = make_source(tmp_path, "a", DOCUMENTS, columns=columns, keep="length", padding=padding)
    rows = mixed(tmp_path, source)
    assert list(documents_in(rows)) == DOCUMENTS
    assert [row["length"] for row in rows] == [2, 0]
    assert tokshard.collate(rows, "np")["attention_mask"].sum(axis=1).tolist() == [4, 2]
    without_mask = [{name: row[name] for name in ("input_ids", "length")} for row in rows]
    assert tokshard.collate(without_mask, "np")["attention_mask"].sum(axis=1).tolist() == [4, 2]


@pytest.mark.parametrize(
    ("kept", "expected"),
    [
        ("input_source", {"source": "a", "input_source": "mine"}),
        ("source", {"source": "a", "input_source": "theirs"}),
        ("source,input_source", {"input_source": "mine", "input_input_source": "theirs"}),
    ],
)
def test_no_kept_column_is_lost_to_the_name_of_the_source(tmp_path, kept, expected):
    columns = {"source": ["theirs"] * 2, "input_source": ["mine"] * 2}
    row, _ = mixed(tmp_path, make_source(tmp_path, "a", DOCUMENTS, columns=columns, keep=kept))
    assert expected.items() <= row.items()


def words(root):
    columns = {"words": [["3", "4"]], "tags": [[5, 6]]}
    return make_source(root, "w", [[]], columns=columns, words_column="words", word_labels="tags")


def test_an_added_eos_has_no_word_class(tmp_path):
    (row,) = mixed(tmp_path, words(tmp_path), eos="</s>")
    assert (row["input_ids"], row["labels"]) == ([3, 4, EOS], [5, 6, -100])
    contents = json.loads((tmp_path / "set/manifest.json").read_text())["settings"]["contents"]
    assert (contents["kind"], contents["labels"]) == ("words", "word classes")


def test_a_pair_is_cut_by_its_run_and_never_by_a_mix(tmp_path):
    options = {"columns": {"second": ["7 8 9"]}, "pair_column": "second"}
    whole = make_source(tmp_path, "whole", [[3, 4, 5, 6]], **options)
    with pytest.raises(tokshard.UsageError, match="Pass --max-length 4 to its `run`"):
        mixed(tmp_path, whole, max_length=4)
    cut = make_source(tmp_path, "cut", [[3, 4, 5, 6]], max_length=4, **options)
    assert mixed(tmp_path, cut, max_length=4)[0]["input_ids"] == [3, 4, 7, 8]


def test_word_classes_are_not_mixed_with_the_labels_of_a_conversation(tmp_path):
    options = {"prompt_columns": "ask", "completion_column": "say", "chat_template": "none"}
    columns = {"ask": ["3 "], "say": ["4"]}
    chat = make_source(tmp_path, "c", [[]], columns=columns, eos="</s>", **options)
    with pytest.raises(tokshard.UsageError, match="word classes in w and loss in c"):
        mixed(tmp_path, words(tmp_path), chat)


@pytest.mark.parametrize("options", [{"pack": "concat"}, {"padding": "max-length"}])
def test_a_pad_that_fills_16_bits(tmp_path, options):
    source = make_source(tmp_path, "a", [[3, 40_000]], words=40_002)
    (row,) = mixed(tmp_path, source, max_length=4, eos="none", pad_id=40_001, **options)
    assert row["input_ids"] == [3, 40_000, 40_001, 40_001]


def test_labels_that_are_made_from_ids_that_fill_16_bits(tmp_path):
    options = {"prompt_columns": "ask", "completion_column": "say", "chat_template": "none"}
    columns = {"ask": ["3 "], "say": ["4"]}
    chat = make_source(tmp_path, "c", [[]], words=40_002, columns=columns, eos="</s>", **options)
    text = make_source(tmp_path, "a", [[3, 40_000]], words=40_002)
    assert mixed(tmp_path, text, chat)[0]["labels"] == [3, 40_000, EOS]
