"""Fails, then crashes, at the Nth file operation for every N, reruns, and compares the bytes."""

import itertools
import json
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.command import environment, published, sentences, tokshard
from support.effort import seeds

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fault server forks")


@pytest.fixture(scope="module")
def server():
    command = [sys.executable, "-m", "support.faults"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=environment(), **pipes) as process:

        def run(space, flags, mode=None, at=0):
            request = {"arguments": space.arguments(*flags), "folder": str(space.out)}
            print(json.dumps(request | {"mode": mode, "at": at}), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield run


def first_run(space):
    space.add("a")
    return []


def update(space):
    for name in "abc":
        space.add(name, shards=1 + (name == "b"))
    space.run()
    space.add("b", shards=1, seed="changed")
    space.add("0", shards=1)
    (space.corpus / "c.parquet").unlink()
    return ["--prune"]


def mix(space):
    space.add("a", shards=1)
    source = space.root / "source"
    assert space.run("-o", source).code == 0
    arguments = ["mix", source, "-o", space.out, "--part-tokens", "30", "--workers", "1"]
    space.arguments = lambda *_, **__: list(map(str, arguments))
    return []


def mix_that_cleans(space):
    long = " ".join(sentences(0, 5))
    texts = [long, f"{long} fox", long, *sentences(1, 2)]
    for name, rows in {"source": texts, "quiz": texts[-1:]}.items():
        pq.write_table(pa.table({"text": rows}), file := space.root / f"{name}.parquet")
        assert tokshard("run", file, "-t", space.tokenizer, "-o", space.root / name).code == 0
    arguments = ["mix", space.root / "source", "-o", space.out, "--workers", "1"]
    arguments += ["--dedup", "near", "--exclude", space.root / "quiz"]
    space.arguments = lambda *_, **__: list(map(str, arguments))
    return []


def restart_in_another_format(space):
    space.add("a", shards=1)
    space.run()
    return ["--restart", "--format", "megatron", "--eos", "</s>"]


@pytest.mark.parametrize(
    ("scenario", "mode"),
    [
        *itertools.product([first_run, update, mix, restart_in_another_format], ["fail", "crash"]),
        (first_run, "keep failing"),
        (mix_that_cleans, "crash"),
    ],
)
def test_a_fault_at_any_file_operation_is_mended_by_a_rerun(
    server, space, scenario, mode, monkeypatch
):
    # The runs that meet a fault have a worker process. Forking for the reruns too would be slow.
    monkeypatch.setattr("tokshard.runner.pool._can_fork", lambda: False)
    flags = scenario(space)
    start = space.root / "start"
    before = published(space.out)
    if before:
        shutil.copytree(space.out, start)
    assert space.run(*flags).code == 0
    after = published(space.out)

    # Cleaning has hundreds of operations. Only a run with more effort stops at each of them.
    step = 17 if scenario is mix_that_cleans and len(seeds(1)) == 1 else 1
    for at in itertools.count(1, step):
        shutil.rmtree(space.out)
        if before:
            shutil.copytree(start, space.out)
        outcome = server(space, flags, mode, at)
        if outcome["count"] < at:
            break
        place = f"operation {at}, after {outcome['trace'][-3:]}: {outcome['stderr']}"
        found = published(space.out)
        for name, content in found.items():
            assert content in (before.get(name), after.get(name)), f"{name} is partial at {place}"
        if "manifest.json" in found:
            assert found in (before, after), f"a false manifest at {place}"
        if mode != "crash":
            assert outcome["code"] in (0, 1), place
            if outcome["code"] == 0:
                assert found == after, place
            else:
                assert str(space.out) in outcome["stderr"], place
                assert "No space left" in outcome["stderr"], place

        assert space.run(*flags).code == 0, place
        assert published(space.out) == after, place
        assert not list(space.out.glob(".state/drafts/*")), place
        assert not list(space.out.glob(".state/*/*.tmp")), place
    assert at > 40
    assert outcome["code"] == 0


def test_bytes_are_synced_before_anything_vouches_for_them(server, space):
    flags = update(space)
    trace = server(space, flags)["trace"]
    synced, events = set(), []
    for name, path, destination in trace:
        if name == "fsync":
            synced.add(path)
        if name == "replace":
            assert path in synced or "/receipts/" in destination
        events.append((name, (destination or path).removeprefix(str(space.out))))

    def in_order(*wanted):
        rest = iter(events)
        return all(event in rest for event in wanted)

    assert in_order(
        ("unlink", "/manifest.json"),
        ("fsync", ""),
        ("unlink", "/data/part-000002-000000.parquet"),
        ("fsync", "/data"),
        ("replace", "/.state/plan.json"),
        ("fsync", "/.state"),
        ("replace", "/data/part-000003-000000.parquet"),
        ("replace", "/.state/receipts/part-000003-000000.json"),
        ("fsync", "/data"),
        ("replace", "/manifest.json"),
    )
