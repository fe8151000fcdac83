"""Cleaning as a command: its refusals, reruns, ways of running, and reports."""

import json
import random
import shutil
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash

from support.cleaning import jaccard, prose, read_removed, text_source, use_small_tasks
from support.cluster import local_cluster
from support.command import Process, fingerprint, published, tokshard
from tokshard.inspect.removals import sample_removals
from tokshard.output.output import Output
from tokshard.runner.pool import _can_fork
from tokshard.stages.mix.cleaning import rules

_rng = random.Random(0)
TEXTS = [prose(_rng, 60) for _ in range(30)]
QUESTION = " ".join(TEXTS[7].split()[10:25])
FLAGS = ("--dedup", "near", "--exclude", "quiz", "--part-tokens", 2000)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    root = tmp_path_factory.mktemp("sources")
    text_source(root, "web", [*TEXTS[:20], TEXTS[0], f"{TEXTS[1]} end"])
    text_source(root, "wiki", [*TEXTS[20:], TEXTS[2].upper()], other_splits={"test": [TEXTS[3]]})
    text_source(root, "quiz", [QUESTION])
    return root


@pytest.fixture
def root(sources, tmp_path, monkeypatch, without_workers):
    monkeypatch.chdir(shutil.copytree(sources, tmp_path / "root"))
    return tmp_path / "root"


def mix(*flags, output="set"):
    return tokshard("mix", "web", "wiki", "-o", output, "--json", "--workers", 1, *flags)


def test_the_summary_the_card_and_stats_say_what_each_source_lost(root):
    result = mix(*FLAGS)
    assert read_removed(root / "set") == [
        ("web", 3, "held_out", "wiki", 0, 1),
        ("web", 7, "excluded", "quiz", 0, 1),
        ("web", 20, "exact", "web", 0, 1),
        ("web", 21, "near", "web", 1, jaccard(TEXTS[1], f"{TEXTS[1]} end")),
        ("wiki", 11, "near", "web", 2, 1),
    ]
    web = result.json["sources"]["web"]
    assert (result.json["documents_removed"], web["removed"], web["documents"]) == (5, 4, 18)
    assert "removed: 1 exact, 1 excluded, 1 held_out, 1 near" in result.stderr
    card = (root / "set/README.md").read_text()
    assert f"| web | 4 | {web['removed_tokens']:,} | 1 | 1 | 1 | 1 |" in card
    assert ('exclude = ["quiz"]' in card, str(root) in card) == (True, False)
    assert tokshard("stats", "set", "--json").json["sources"] == result.json["sources"]
    last_line = tokshard("stats", "set").stdout.splitlines()[-1].split()
    assert last_line[:2] + last_line[3:] == ["wiki", "1", "0", "1", "0", "0"]


def test_show_puts_a_removed_document_beside_its_match(root):
    assert mix(*FLAGS).code == 0
    shown = tokshard("show", "set", "--removed", 1, "--json").json
    assert (shown["reason"], shown["text"], shown["match_text"]) == ("excluded", TEXTS[7], QUESTION)
    assert "row 11 of wiki is removed (near)" in tokshard("show", "set", "--removed", 4).stdout
    assert "lists 5 removed documents" in tokshard("show", "set", "--removed", 5).stderr
    sample = sample_removals(Output.open("set"), 1)
    assert sorted((each.row, each.text) for each in sample) == [
        *((row, TEXTS[row]) for row in (3, 7)),
        (20, TEXTS[0]),
        (21, f"{TEXTS[1]} end"),
    ]
    shutil.rmtree(root / "quiz")
    assert "match:   (its source is gone" in tokshard("show", "set", "--removed", 1).stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"row": 5}, "lists row 5 of web, which is in part-"),
        ({"match_row": 21}, "row 21 of web both as removed and as a match"),
        ({"reason": "near"}, "does not have the documents that manifest.json records"),
    ],
)
def test_verify_checks_removed_against_the_parts(root, change, message):
    assert mix(*FLAGS).code == tokshard("verify", "set").code == 0
    (path,) = root.glob("set/removed/*")
    rows = pq.read_table(path).to_pylist()
    rows[2] |= change
    pq.write_table(pa.Table.from_pylist(rows), path)
    assert str(path) in tokshard("verify", "set").stdout
    # A list that was written wrongly would have its own checksum.
    (root / "set/.state/plan.json").unlink()
    manifest, data = json.loads((root / "set/manifest.json").read_text()), path.read_bytes()
    manifest["removed"][0] |= {"bytes": len(data), "xxh3_128": xxhash.xxh3_128_hexdigest(data)}
    (root / "set/manifest.json").write_text(json.dumps(manifest))
    result = tokshard("verify", "set")
    assert (result.code, message in result.stdout) == (1, True), result.stdout


def test_a_rerun_does_nothing_and_mends_what_is_lost(root):
    total = mix(*FLAGS).json["shards_run"]
    before, untouched = published(root / "set"), fingerprint(root / "set/removed")
    again = mix(*FLAGS)
    assert (again.shards, again.json["documents_removed"]) == ((0, 0, total), 5)
    min(root.glob("set/data/*")).unlink()
    assert mix(*FLAGS).shards == (0, 1, total - 1)
    assert fingerprint(root / "set/removed") == untouched
    shutil.rmtree(root / "set/removed")
    assert tokshard("verify", "set").code == 1
    assert mix(*FLAGS).code == 0
    assert published(root / "set") == before
    assert {path.suffix for path in root.glob("set/.state/sidecars/*")} == {".origins"}
    assert tokshard("mix", "web", "-o", "set", "--restart").code == 0
    assert not list(root.glob("set/removed/*"))


def test_other_rules_or_a_changed_benchmark_need_a_restart(root):
    assert mix(*FLAGS).code == 0
    assert "--similarity: the output has 0.8" in mix(*FLAGS, "--similarity", 0.9).stderr
    assert "--exclude: the output has quiz, this run has none" in mix(*FLAGS[:2], *FLAGS[4:]).stderr
    for name in ("quiz", "quiz-inputs"):
        shutil.rmtree(root / name)
    text_source(root, "quiz", [TEXTS[9]])
    assert "the rows of quiz have changed" in mix(*FLAGS).stderr


def test_workers_ranks_and_dask_give_the_same_bytes(root, monkeypatch):
    flags = (*FLAGS, "--holdout", 0.2)
    command = [sys.executable, "-m", "tokshard", "mix", "web", "wiki", "-o", "at-once", *flags]
    ranks = [Process([*command, "--rank", rank, "--world-size", 2]) for rank in range(2)]
    assert [process.result().code for process in ranks] == [0, 0]
    assert mix(*flags).code == 0
    assert published(root / "at-once") == published(root / "set")

    use_small_tasks(monkeypatch)
    assert mix(*flags, output="one").code == 0
    with monkeypatch.context() as forking:
        forking.setattr("tokshard.runner.pool._can_fork", _can_fork)
        assert mix(*flags, "--workers", 3, output="three").code == 0
    for rank in (2, 0, 1):
        assert mix(*flags, "--rank", rank, "--world-size", 3, output="in-turn").code == 0
    with local_cluster(1) as client:
        assert mix(*flags, "--dask", client.scheduler.address, output="cluster").code == 0
    for other in ("three", "in-turn", "cluster"):
        assert published(root / other) == published(root / "one")
    assert read_removed(root / "one") == read_removed(root / "set")


@pytest.mark.parametrize(
    ("made", "flags", "message"),
    [
        (None, ["--similarity", 0.9], "Add that, or drop --similarity"),
        (None, ["--dedup", "near", "--similarity", 80], "the most is 1"),
        (None, ["--dedup-scope", "source"], "Add --dedup exact or --dedup near"),
        (None, ["--exclude", "quiz-inputs"], "not an output of tokshard"),
        (None, ["--exclude", "web"], "the limit is 1,000"),
        ({"kind": "wordpiece"}, ["--exclude", "x"], "different tokenizers"),
        ({"pack": "concat", "max_length": 8}, ["--exclude", "x"], "is packed"),
        ({"texts": [""]}, ["--exclude", "x"], "nothing would be excluded"),
        (
            {"format": "megatron", "overflow": True, "max_length": 8},
            ["x", "--holdout", 0.1],
            "cannot be kept together",
        ),
    ],
)
def test_what_is_refused(root, monkeypatch, made, flags, message):
    monkeypatch.setattr(rules, "MOST_BENCHMARK_TOKENS", 1000)
    if made:
        text_source(root, "x", **{"texts": [QUESTION]} | made)
    result = mix(*flags)
    assert (result.code, message in result.stderr) == (2, True), result.stderr
    assert not published(root / "set")


def test_a_job_file_has_benchmarks_from_its_own_folder(root):
    shutil.copytree(root / "quiz", root / "jobs/a, b")
    (root / "jobs/m.toml").write_text('sources = ["../web"]\noutput = "set"\nexclude = ["a, b"]')
    assert tokshard("mix", "jobs/m.toml").code == 0
    assert read_removed(root / "jobs/set") == [("web", 7, "excluded", "a, b", 0, 1)]
    assert mix("--exclude", "jobs/a, b", "--exclude", "quiz").json["documents_removed"] == 2
