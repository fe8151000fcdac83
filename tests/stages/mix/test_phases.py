"""`--after`: what it takes over from the earlier set, and what it refuses."""

import shutil

import pyarrow.parquet as pq
import pytest

from support.command import tokshard
from support.sets import EOS, documents_in, grow_source, make_source, read_rows


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grow_source(tmp_path, "web", [[3, id] for id in range(10, 70)])
    grow_source(tmp_path, "code", [[3, id] for id in range(60, 120)])
    return tmp_path


def mix(*arguments):
    return tokshard("mix", *arguments, "--workers", 1, "--json")


def found(root, name, split="train"):
    documents = documents_in(read_rows(root / name, split))
    return sorted(tuple(id for id in ids if id != EOS) for ids in documents)


def test_a_phase_of_one_source_in_another_form_has_the_same_hold_out_and_removals(root):
    first = ("--holdout", "20%", "--dedup", "exact", "--max-tokens", 60)
    assert mix("web", "code", "-o", "main", *first).code == 0
    result = mix("code", "-o", "anneal", "--after", "main", "--format", "megatron", "--eos", "</s>")
    assert result.code == 0, result.stderr
    held = found(root, "main", "validation")
    assert found(root, "anneal", "validation") == held
    assert pq.read_table("anneal/removed") == pq.read_table("main/removed")
    left = {(3, id) for id in range(70, 120)} - {*held, *found(root, "main")}
    assert found(root, "anneal") == sorted(left)
    assert tokshard("verify", "anneal", "--sample", 5).code == 0


def test_the_documents_of_a_moved_source_are_found_again(root):
    assert mix("web", "-o", "main", "--max-tokens", 50).code == 0
    shutil.move("web", "crawl")
    assert mix("crawl", "-o", "anneal", "--after", "main").code == 0
    assert sorted(found(root, "main") + found(root, "anneal")) == found(root, "crawl")


def test_a_phase_is_outdated_once_the_set_before_it_is_made_anew(root):
    later = ("web", "-o", "anneal", "--after", "main")
    assert mix("web", "-o", "main", "--max-tokens", 50).code == mix(*later).code == 0
    assert mix(*later).json["shards_run"] == 0
    assert "--after: the output has a set, this run has none" in mix(*later[:3]).stderr
    assert mix("web", "-o", "main", "--max-tokens", 50, "--seed", 1, "--restart").code == 0
    assert tokshard("status", "anneal", "--json").json["changed_sources"] == [str(root / "main")]
    assert "the set of --after main has changed" in mix(*later).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["web", "--holdout", "10%"], "--holdout is taken from the set of --after, which has none"),
        (["web", "--exclude", "code"], "--exclude is taken from the set of --after"),
        (["web=1"], "have used up the source web"),
        (["web"], "no token is left for training. Raise --max-epochs"),
        (
            ["web=1", "--max-epochs", 1.5, "--max-tokens", 120],
            "takes 2 epochs with those of --after",
        ),
    ],
)
def test_what_is_refused(root, arguments, message):
    assert mix("web", "-o", "main").code == 0
    result = mix(*arguments, "-o", "anneal", "--after", "main")
    assert (result.code, message in result.stderr) == (2, True), result.stderr


def test_a_source_whose_rows_have_changed_is_refused(root):
    make_source(root, "wiki", [[3], [4], [5]])
    assert mix("wiki", "-o", "main", "--max-tokens", 2).code == 0
    make_source(root, "wiki", [[6, 3], [4], [5], [7]])
    assert "has not only grown" in mix("wiki", "-o", "anneal", "--after", "main").stderr


def test_a_balance_that_can_change_nothing_says_so(root):
    grow_source(root, "news", [[3, 4], [5, 6], [7, 8]], lang=["en", "en", "de"])
    (warning,) = mix("news", "-o", "all", "--balance", "lang").json["warnings"]
    assert "Give --max-tokens" in warning
    assert not mix("news", "-o", "some", "--balance", "lang", "--max-tokens", 5).json["warnings"]


@pytest.mark.parametrize(
    ("first", "later", "code"),
    [
        (["--holdout", "30%"], ["--max-length", 4], 2),
        (["--holdout", "30%", "--max-length", 4], ["--max-length", 4], 0),
        (["--holdout", "30%"], ["--max-length", 4, "--pack", "best-fit", "--eos", "</s>"], 0),
        ([], ["--max-length", 4], 0),
    ],
)
def test_a_shorter_cut_may_not_undo_the_hold_out(space, first, later, code):
    space.add("a", shards=10)
    space.run()
    main = ("mix", space.out, "-o", space.root / "main", "--max-epochs", 0.5)
    assert tokshard(*main, *first).code == 0
    result = tokshard("mix", space.out, "-o", space.root / "later", "--after", main[3], *later)
    assert result.code == code
    assert ("cuts documents shorter" in result.stderr) == bool(code)
