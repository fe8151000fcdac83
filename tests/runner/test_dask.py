"""`--dask` on a real cluster of worker processes on this machine."""

import contextlib
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import tokshard
from support.cluster import local_cluster
from support.command import published, wait_until
from support.command import tokshard as command
from tokshard.output.claims import Claim
from tokshard.runner import dask


@pytest.fixture(scope="module")
def client():
    with local_cluster(workers=2) as client:
        yield client


def test_a_cluster_that_loses_a_worker_writes_the_same_bytes(space, client):
    space.add("a", shards=120)
    victim = min(client.run(os.getpid).values())

    def kill_mid_run():
        wait_until(lambda: len(space.parts()) >= 5)
        os.kill(victim, signal.SIGKILL)
        return len(space.parts())

    with ThreadPoolExecutor() as threads:
        killed_at = threads.submit(kill_mid_run)
        result = space.run("--dask", client.scheduler.address)
    assert killed_at.result() < 120
    assert result.shards == (0, 120, 0), result.stderr
    assert published(space.out) == space.fresh()


def test_the_cluster_shares_the_planning(space, client, monkeypatch):
    for name in "abc":
        space.add(name)
    expected = space.fresh()
    monkeypatch.setattr("tokshard.stages.run.surveys.TASK_BYTES", 1)
    monkeypatch.setattr("tokshard.stages.run.surveys.survey_input", None)  # Only in the client.
    assert space.run("--dask", client.scheduler.address).shards == (0, 6, 0)
    assert published(space.out) == expected


def test_a_bad_row_fails_as_it_does_at_home(space, client, monkeypatch):
    monkeypatch.chdir(space.root)  # The workers are elsewhere.
    (space.corpus / "a.jsonl").write_bytes(b'{"text": "red"}\n{"text": "\xff"}\n')
    flags = ("--dask", client.scheduler.address, "-o", "out", "--shard-size", "1MB")
    result = space.run(*flags)
    assert result.code == 1
    assert "a.jsonl, line 2" in result.stderr
    result = space.run(*flags, "--on-bad-row", "skip")
    assert (result.code, result.json["rows_skipped"]) == (0, 1)
    assert space.ids() == space.reference_ids(["red"])


def test_the_time_limit_holds_on_a_cluster(space, client):
    space.add("a")
    assert space.run("--dask", client.scheduler.address, "--time-limit", "0").code == 75


def test_a_shard_that_outlasts_its_run_is_not_published(space, client):
    space.add("a", shards=1)
    folder = space.root

    def hold_up():
        from tokshard.runner.work import Work

        def held(work, task, run=Work.run):
            Work.run = run
            (folder / "started").touch()
            while not (folder / "go-on").exists():
                time.sleep(0.01)
            try:
                return run(work, task)
            finally:
                (folder / "ended").touch()

        Work.usual_run, Work.run = Work.run, held

    def stop_holding_up():
        """One of the workers has had no shard."""
        from tokshard.runner.work import Work

        Work.run = Work.usual_run

    client.wait_for_workers(2)
    client.run(hold_up)
    try:
        first = space.start("--dask", client.scheduler.address)
        wait_until((folder / "started").exists)
        first.signal_group(signal.SIGKILL)
        first.result()
        flags = ("--max-length", "3", "--restart")
        assert space.run(*flags).shards == (0, 1, 0)
    finally:
        (folder / "go-on").touch()
        client.run(stop_holding_up)
    wait_until((folder / "ended").exists)
    assert published(space.out) == space.fresh(*flags)


def test_a_worker_that_cannot_see_the_output_is_refused(space, client, monkeypatch):
    space.add("a")
    monkeypatch.setattr(Claim, "permit", lambda _: contextlib.nullcontext("only/on/the/client"))
    result = space.run("--dask", client.scheduler.address)
    assert result.code == 2
    assert "cannot see the output" in result.stderr


def test_an_address_that_is_none_is_refused(space):
    space.add("a")
    assert space.run("--dask", "pigeon://127.0.0.1:1").code == 2


def test_the_missing_extra_is_named(space, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(tokshard.UsageError, match=r"tokshard\[dask\]"):
        dask.require_dask()


def test_a_mix_and_a_count_on_a_cluster_are_as_at_home(space, client):
    space.add("a", shards=8, point=pa.array([[1, 2]] * 32, pa.list_(pa.int8(), 2)))
    cluster = ("--dask", client.scheduler.address)
    assert space.run("--keep", "point", *cluster).code == 0
    # A process of its own forks its workers, and so pickles nothing.
    assert space.start("--keep", "point", "-o", space.root / "forked").result().code == 0
    assert published(space.out) == published(space.root / "forked")
    for name, flags in {"home": (), "cluster": cluster}.items():
        mixed = command("mix", space.out, "-o", space.root / name, "--part-tokens", 50, *flags)
        assert mixed.code == 0, mixed.stderr
    assert published(space.root / "cluster") == published(space.root / "home")
    count = ("count", space.corpus, "-t", space.tokenizer, "--shard-size", 1, "--json")
    assert command(*count, *cluster).json == command(*count).json


def test_conversations_and_a_filter_reach_the_workers(space, client):
    space.add("a", shards=4, answer=["red fox"] * 16, score=[0, 1] * 8)
    (template := space.root / "t.jinja").write_text(
        "{% for each in messages %}{{ each.content }} </s> {% endfor %}"
    )
    flags = ("--prompt-columns", "text", "--completion-column", "answer", "--where", "score")
    flags += ("--chat-template", template)
    result = space.run(*flags, "--dask", client.scheduler.address)
    assert (result.code, result.json["rows_out"]) == (0, 8), result.stderr
    assert published(space.out) == space.fresh(*flags)
