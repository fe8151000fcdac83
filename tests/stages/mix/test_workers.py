"""A mix has several rounds of tasks, and keeps its workers from one to the next."""

import os
import signal
import sys

import pytest

import tokshard
from support.command import published
from support.sets import make_source
from tokshard.runner import pool
from tokshard.stages.mix import plan
from tokshard.stages.mix.stage import Mixing


@pytest.fixture(params=["fork", "spawn"])
def started(request, monkeypatch):
    """The process ids of the workers that have been started. Each round has work for two."""
    if request.param == "fork" and sys.platform != "linux":
        pytest.skip("only Linux forks")
    pids, start = [], pool.Pool._start_worker

    def noting(self):
        pids.append((worker := start(self)).pid)
        return worker

    monkeypatch.setattr(plan, "_LEAST_TASK_TOKENS", 1)
    monkeypatch.setattr(pool, "_can_fork", lambda: request.param == "fork")
    monkeypatch.setattr(pool.Pool, "_start_worker", noting)
    return pids


@pytest.fixture
def source(tmp_path):
    return make_source(tmp_path, "web", [[3 + n, 4, 5] for n in range(60)])


def mixed(source, name, **options):
    options = {"part_tokens": 50, "workers": 2, "quiet": True} | options
    tokshard.mix(tokshard.Mix(sources=source, output=source.parent / name, **options))
    return published(source.parent / name)


def assert_all_have_ended(pids):
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_two_workers_do_all_the_rounds(source, started):
    found = mixed(source, "set")
    assert len(started) == 2
    assert_all_have_ended(started)
    assert found == mixed(source, "alone", workers=1)


def test_a_worker_that_dies_between_two_rounds_is_replaced(source, started, monkeypatch):
    work, killed = Mixing.work, []

    def killing(*arguments):
        if started and not killed:
            killed.append(started[0])
            os.kill(started[0], signal.SIGKILL)
        return work(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Mixing, "work", killing)
        found = mixed(source, "set")
    assert killed
    assert_all_have_ended(started)
    assert found == mixed(source, "alone", workers=1)


def test_a_refusal_between_two_rounds_ends_the_workers(source, started):
    with pytest.raises(tokshard.UsageError, match="takes no document"):
        mixed(source, "set", holdout=1e-9)
    assert started
    assert_all_have_ended(started)
