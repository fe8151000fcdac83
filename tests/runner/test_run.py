"""A run's counts, warnings and gates, and what it does with bad rows."""

import json
import logging

import datasets
import duckdb
import polars
import pyarrow.parquet as pq
import pytest
import yaml

import tokshard
from support.command import MEGATRON, published
from support.paths import ROOT
from tokshard.runner import progress
from tokshard.runner.cpus import usable_cpus


def test_the_summary_counts_and_warns_also_when_all_is_reused(space):
    space.add("a", texts=["red fox sees the heron", "red wolf", None, "a"])
    expected = {"rows_in": 4, "rows_out": 4, "rows_null": 1, "rows_truncated": 1, "tokens": 6}
    for reused in (0, 1):
        result = space.run("--max-length", "3", "--max-unknown-rate", 0.2, "--quiet")
        assert result.json.items() >= (expected | {"shards_reused": reused}).items()
        cut, unknown = result.stderr.splitlines()
        assert cut.startswith("warning: truncation cut 1 row (25%) and lost 2 tokens. Pass --no-")
        assert unknown.startswith("warning: text was lost to 1 unknown token")


def test_dropped_characters_warn_and_count_against_the_gate(space):
    space.add("a", texts=["a 東京 fox"])
    flags = ("-t", ROOT / "configs/tokenizers/bpe-ascii-no-unk.json")
    result = space.run(*flags, "--max-unknown-rate", 0.5)
    assert result.json["dropped_characters"] >= 2
    assert "warning: the tokenizer dropped" in result.stderr
    assert space.run(*flags).code == 1


@pytest.mark.parametrize(
    ("gate", "rate"), [("--max-unknown-rate", 1 / 5), ("--max-truncated-rate", 1 / 2)]
)
def test_a_gate_fails_the_run_and_leaves_no_manifest(space, gate, rate):
    space.add("a", texts=["red fox sees the heron", "red wolf"])
    for limit, code in ((rate - 0.01, 1), (rate, 0), (f"{rate:.0%}", 0), (0, 1)):
        result = space.run("--max-length", "3", "--max-unknown-rate", 1, gate, limit)
        assert (result.code, space.complete) == (code, code == 0)
        assert (f"above {gate}" in result.stderr) == (code == 1)
    assert result.json["shards_reused"] == 1


@pytest.fixture
def flawed(space):
    """Three files of two rows, of which the last two files each have a bad one."""
    lines = {"a": b'{"text": "fox"}', "b": b'{"text": "\xff"}', "c": b'{"text": "\\ud800"}'}
    for name, line in lines.items():
        (space.corpus / f"{name}.jsonl").write_bytes(b'{"text": "red"}\n' + line + b"\n")
    return lambda *flags: space.run("--shard-size", "1MB", *flags)


def test_a_bad_row_stops_the_run_and_skipping_goes_on_from_there(space, flawed):
    result = flawed()
    assert (result.code, result.json["status"], space.complete) == (1, "failed", False)
    assert "b.jsonl, line 2: " in result.stderr
    assert "--on-bad-row skip. 1 of 3 shards is finished and will be reused." in result.stderr

    result = flawed("--on-bad-row", "skip")
    assert result.shards == (0, 2, 1)
    assert [result.json[key] for key in ("rows_in", "rows_out", "rows_skipped")] == [6, 4, 2]
    assert space.ids() == space.reference_ids(["red", "fox", "red", "red"])
    listed = map(json.loads, (space.out / "skipped-rows.jsonl").read_text().splitlines())
    assert [(row["file"][-7:], row["line"]) for row in listed] == [("b.jsonl", 2), ("c.jsonl", 2)]


def test_rows_skipped_earlier_count_in_a_stricter_run(space, flawed):
    skip = ("--on-bad-row", "skip", "--max-bad-rows")
    for flags, code in [((*skip, 1), 1), ((*skip, 2), 0), ((*skip, 1), 1), ((), 1)]:
        assert (flawed(*flags).code, space.complete) == (code, code == 0)
    for name, text in {"b": "a fox", "c": "a heron"}.items():
        (space.corpus / f"{name}.jsonl").write_text(json.dumps({"text": text}))
    assert flawed().code == 0
    assert not (space.out / "skipped-rows.jsonl").exists()


def test_a_shard_with_no_rows_has_no_file(space):
    space.add("a", texts=[])
    (space.corpus / "b.jsonl").write_bytes(b'{"text": "\xff"}\n')
    result = space.run("--on-bad-row", "skip", "--max-bad-rows", 1, "--shard-size", "1MB")
    assert (result.code, space.parts(), space.complete) == (0, [], True)


def test_four_readers_see_the_same_rows(space):
    texts = space.add("dev") + space.add("test")
    (space.corpus / "z.jsonl").write_bytes(b'{"text": "\xff"}\n')
    assert space.run("--on-bad-row", "skip", "--max-bad-rows", 1, "--no-keep-splits").code == 0
    expected, data = space.reference_ids(texts), str(space.out / "data")
    loaded = datasets.load_dataset(str(space.out))
    assert list(loaded) == ["train"]
    assert list(loaded["train"]["input_ids"]) == expected
    assert pq.read_table(data)["input_ids"].to_pylist() == expected
    assert polars.read_parquet(data)["input_ids"].to_list() == expected
    assert [row[0] for row in duckdb.read_parquet(f"{data}/*").fetchall()] == expected


def test_a_column_name_stays_text_in_the_card(space):
    name = "x\n---\n# <b>`|\x1b"
    space.add("a", texts=["red"], **{name: ["fox"]})
    assert space.run("--text-column", name).code == 0
    card = (space.out / "README.md").read_text()
    assert f"\n    text_column = {json.dumps(name)}\n" in card
    assert str(space.root) not in card
    assert yaml.safe_load(card.split("---\n")[1])["configs"][0]["config_name"] == "default"


def test_run_from_python_on_a_dataset(space, caplog):
    def run(texts):
        dataset = datasets.Dataset.from_dict({"text": texts})
        places = {"inputs": dataset, "tokenizer": space.tokenizer, "output": space.out}
        return tokshard.run(tokshard.Job(**places, workers=1, max_unknown_rate=1))

    assert run(["red fox", "heron"]).shards_run == 1
    assert run(["red fox", "heron"]).shards_reused == 1
    with caplog.at_level(logging.WARNING):
        assert run(["wolf"]).unknown_tokens == 1
    assert "unknown token" in caplog.text
    assert space.ids() == space.reference_ids(["wolf"])
    assert not list(space.out.glob(".state/inputs*"))


def test_megatrons_prefixes_follow_a_moved_output(space):
    space.add("a")
    space.run(*MEGATRON)
    space.out = space.out.rename(space.root / "moved")
    assert space.run(*MEGATRON).shards == (0, 0, 2)
    (prefix,) = published(space.out)["prefixes.txt"].decode().split()
    assert [f"{prefix}.bin"] == list(map(str, space.out.glob("merged/*.bin")))


def test_without_a_terminal_progress_is_a_few_lines(space, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    space.add("a", shards=30)
    stderr = space.run().stderr
    assert 5 <= stderr.count(" of 30 shards, ") <= 9
    assert "\r" not in stderr


@pytest.mark.parametrize(
    ("groups", "files", "cpus"),
    [
        ("0::/pod/job", {"pod/cpu.max": "250000 100000", "pod/job/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        (
            "2:cpu,cpuacct:/docker/a",
            {"cpu/cpu.cfs_quota_us": "400", "cpu/cpu.cfs_period_us": "100"},
            4,
        ),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 64),
    ],
)
def test_a_containers_quota_limits_the_workers(tmp_path, monkeypatch, groups, files, cpus):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cpus(tmp_path) == cpus
