"""Crashes a build at the Nth file operation for every N, builds again, and compares the bytes."""

import itertools
import json
import shutil
import subprocess
import sys

import pytest

from support.command import environment, published, tokshard
from support.effort import seeds

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fault server forks")

FILE = """
tokenizer = "tokenizer.json"
output = "out"
workers = 1
shard_size = 1

[run.web]
inputs = ["corpus/"]
[mix.main]
sources = ["web"]
"""
STEPS = ("web", "main")
# Only these change what a later build finds. More effort tries all the others too, which is slow.
OPERATIONS = ["replace", "unlink"] if len(seeds(1)) == 1 else None


def test_a_crash_at_any_file_operation_ends_in_the_same_bytes(space, monkeypatch):
    """The build tokenizes a new file, prunes an old one, and makes the set anew."""
    monkeypatch.setattr("tokshard.runner.pool._can_fork", lambda: False)
    (space.root / "sets.toml").write_text(FILE)
    arguments = ["build", str(space.root / "sets.toml"), "--prune"]

    def build():
        result = tokshard(*arguments)
        assert result.code == 0, result.stderr
        return outputs()

    def outputs():
        return {name: published(space.out / name) for name in STEPS}

    space.add("a", shards=1)
    before = build()
    start = shutil.copytree(space.out, space.root / "start")
    space.add("b", shards=1)
    (space.corpus / "a.parquet").unlink()
    after = build()
    assert all(before[name] != after[name] for name in STEPS)

    command = [sys.executable, "-m", "support.faults"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=environment(), **pipes) as server:
        for at in itertools.count(1):
            shutil.rmtree(space.out)
            shutil.copytree(start, space.out)
            request = {"arguments": arguments, "folder": str(space.out), "mode": "crash", "at": at}
            print(json.dumps(request | {"only": OPERATIONS}), file=server.stdin, flush=True)
            outcome = json.loads(server.stdout.readline())
            if outcome["count"] < at:
                break
            place = f"operation {at}, after {outcome['trace'][-3:]}"
            for name, found in outputs().items():
                assert "manifest.json" not in found or found in (before[name], after[name]), place
            assert build() == after, place
    assert at > 30
    assert (outcome["code"], outputs()) == (0, after)
