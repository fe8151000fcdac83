from collections import Counter
from functools import partial

import numpy as np
import pytest

from support.command import Workspace, tokshard
from tokshard.inspect.lengths import Bin, histogram, percentiles

TEXTS = ["red fox", "fox ? ? the", "a", "a a a a a a", "東京 ?", ""]
KINDS = ["x", "y", "x", None, "y", "x"]


@pytest.fixture
def space(tmp_path):
    space = Workspace(tmp_path)
    space.add("a", texts=TEXTS, kind=KINDS)
    space.run = partial(space.run, "--max-unknown-rate", 1, "--eos", "none")
    return space


def stats(space, *flags):
    result = tokshard("stats", space.out, *flags, "--json")
    assert result.code == 0, result.stderr
    assert tokshard("stats", space.out, *flags).code == 0
    return result.json


@pytest.mark.parametrize("columns", ["input_ids,attention_mask", "length", "offset_mapping,length"])
def test_the_totals(space, columns):
    space.run("--max-length", 5, "--padding", "max-length", "--columns", columns)
    report = stats(space)
    assert (report["rows"], report["tokens"]) == (6, 14)
    assert report["bytes_per_token"] == len("".join(TEXTS).encode()) / 15
    assert report["truncated_share"] == 1 / 6
    assert report["padded_share"] == 16 / 30
    assert report["unknown_share"] == 3 / 14
    assert [report["length_percentiles"][name] for name in ("min", "p50", "max")] == [0, 2, 5]
    assert [bin["rows"] for bin in report["length_histogram"]] == [2, 2, 1, 1]


def test_lengths_say_when_padding_cannot_be_told_apart(space):
    space.run("--max-length", 9, "--padding", "max-length", "--columns", "input_ids")
    report = stats(space)
    assert report["lengths_include_padding"]
    assert (report["tokens"], report["length_percentiles"]["min"]) == (15, 9)


def test_packed_rows(space):
    space.run("--pack", "concat", "--max-length", 8, "--columns", "input_ids")
    ranks = stats(space)["length_percentiles"]
    assert (ranks["min"], ranks["max"]) == (2, 8)  # The shards have 13 and 2 tokens.


def test_by_a_kept_column(space):
    space.run("--keep", "kind,text", "--padding", "longest", "--pad-token", "</s>")
    groups = stats(space, "--by", "kind")["groups"]
    assert {value: (group["rows"], group["tokens"]) for value, group in groups.items()} == {
        "x": (3, 3),
        "y": (2, 6),
        "(null)": (1, 6),
    }
    assert (groups["x"]["unknown_share"], groups["y"]["unknown_share"]) == (0, 3 / 6)
    assert groups["y"]["bytes_per_token"] == (11 + 8) / 6
    assert groups["y"]["padded_share"] == 2 / 8


def test_what_a_group_does_not_tell_is_null(space):
    space.run("--keep", "kind", "--max-length", 5)
    group = stats(space, "--by", "kind")["groups"]["x"]
    assert group["bytes_per_token"] is group["truncated_share"] is None


def test_by_source_file_needs_no_column(space):
    space.add("b", texts=["red red red"], kind=["z"])
    space.run("--format", "megatron", "--max-length", 2)
    groups = stats(space, "--by", "source_file")["groups"]
    assert [group["truncated_share"] for group in groups.values()] == [2 / 6, 1]
    assert list(groups) == [str(space.corpus / f"{name}.parquet") for name in "ab"]


@pytest.mark.parametrize("column", ["language", "input_ids"])
def test_a_column_that_cannot_group(space, column):
    space.run("--keep", "kind")
    result = tokshard("stats", space.out, "--by", column)
    assert result.code == 2
    assert "grouped by kind, source_file" in result.stderr


def test_an_output_with_no_rows(tmp_path):
    space = Workspace(tmp_path)
    (space.corpus / "a.jsonl").write_text('{"text": "\\ud800"}\n')
    assert space.run("--on-bad-row", "skip", "--max-bad-rows", 1).code == 0
    assert stats(space)["rows"] == 0


def test_percentiles_equal_numpys():
    lengths = np.random.default_rng(0).integers(0, 500, 333)
    expected = np.percentile(lengths, [0, 10, 50, 90, 99, 100], method="inverted_cdf")
    assert list(percentiles(Counter(lengths.tolist())).values()) == expected.tolist()


def test_the_histogram_has_no_gaps():
    assert histogram(Counter([4, 3, 16])) == [Bin(3, 4, 2), Bin(5, 8, 0), Bin(9, 16, 1)]
