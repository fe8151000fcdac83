"""Many small files share a part."""

import json

import pyarrow.parquet as pq
import pytest

from support.command import published, sentences, tokshard

FLAGS = ("--shard-size", "3kB", "--columns", "input_ids,source_file,source_row")


def write(space, number, texts):
    path = space.corpus / f"{number:03}.jsonl"
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    space.texts[path] = texts


@pytest.fixture
def many(space):
    space.texts = {}
    for number in range(100):
        write(space, number, sentences(number, number % 3))
    write(space, 100, sentences(100, 100))
    for number in range(101, 140):
        write(space, number, sentences(number, 1))
    space.shards = space.run(*FLAGS).json["shards_run"]
    return space


def check_rows(space):
    expected = [
        {"input_ids": ids, "source_file": str(path), "source_row": row}
        for path, texts in space.texts.items()
        for row, ids in enumerate(space.reference_ids(texts))
    ]
    assert pq.read_table(space.out / "data").to_pylist() == expected
    assert tokshard("verify", space.out).code == 0
    return expected


def test_rows_keep_their_order_and_their_source(many):
    rows = check_rows(many)
    assert many.shards == len(many.parts()) < 12
    assert published(many.out) == many.fresh(*FLAGS, "--workers", 2)
    assert tokshard("verify", many.out, "--sample", 999, "--json").json["rows_compared"] == len(
        rows
    )
    for row in (0, 17, len(rows) - 1):
        shown = tokshard("show", many.out, "--row", row, "--json").json
        assert shown["input"] == rows[row]["source_file"]


def test_the_manifest_and_stats_tell_the_files_apart(many):
    many.run("--shard-size", "3kB", "--restart")
    groups = tokshard("stats", many.out, "--by", "source_file", "--json").json["groups"]
    tokens = {str(p): sum(map(len, many.reference_ids(t))) for p, t in many.texts.items() if t}
    assert {name: group["tokens"] for name, group in groups.items()} == tokens
    manifest = json.loads((many.out / "manifest.json").read_text())
    part = manifest["parts"][0]
    assert manifest["inputs"][part["input"]]["name"].endswith("001.jsonl")
    assert (part["first_row"], part["inputs"][:3]) == (0, [1, 2, 4])


def test_a_new_file_is_tokenized_alone_and_a_changed_one_with_its_bundle(many):
    write(many, 200, ["a new fox"])
    assert many.run(*FLAGS).shards == (0, 1, many.shards)
    write(many, 50, ["a changed heron"])
    assert many.run(*FLAGS).shards == (0, 1, many.shards)
    check_rows(many)


@pytest.mark.parametrize("rows", [0, 200])
def test_a_file_that_is_small_no_more_leaves_its_bundle(many, rows):
    write(many, 1, sentences("grown", rows))
    assert many.run(*FLAGS, "--prune").json["shards_reused"] == many.shards - 1
    check_rows(many)


def test_a_gone_files_rows_stay_until_pruned(many):
    gone = many.corpus / "002.jsonl"
    gone.unlink()
    assert many.run(*FLAGS).code == 2
    assert many.run(*FLAGS, "--no-prune").shards == (0, 0, many.shards)
    check_rows(many)
    parts = [part.read_bytes() for part in many.parts()]
    write(many, 4, ["a changed heron"])
    result = many.run(*FLAGS, "--no-prune")
    assert result.code == 1
    assert "002.jsonl is gone" in result.stderr
    assert [part.read_bytes() for part in many.parts()] == parts
    del many.texts[gone]
    assert many.run(*FLAGS, "--prune").shards == (0, 1, many.shards - 1)
    check_rows(many)


def test_a_bundle_may_mix_formats_and_have_bad_rows(many):
    (many.corpus / "000a.csv").write_text("id,text\n1,red\n2,too,many\n")
    many.add("001a", texts=["fox"])
    assert many.run("--restart", "--shard-size", "1MB", "--on-bad-row", "skip").shards == (0, 1, 0)
    (skipped,) = map(json.loads, (many.out / "skipped-rows.jsonl").read_text().splitlines())
    assert (skipped["file"], skipped["line"]) == ("000a.csv", 3)
    assert many.ids()[:3] == many.reference_ids(["red", *sentences(1, 1), "fox"])
