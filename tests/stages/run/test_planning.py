"""Planning a large corpus: workers and ranks share it, and a time limit loses none of it."""

import multiprocessing
import os
import sys

import pytest

from support.command import published, tokshard, wait_until
from tokshard.options.job import least_shard_bytes
from tokshard.stages.run import surveys


class Surveys:
    """Makes each input a task of its own, and notes which process and rank surveys it."""

    def __init__(self, record, monkeypatch):
        self._record, self._survey = record, surveys.survey_input
        self.before_each = lambda: None
        monkeypatch.setattr(surveys, "TASK_BYTES", 1)
        monkeypatch.setattr(surveys, "survey_input", self._noting)
        # Other tests leave idle threads behind, and only a fork has these changes.
        monkeypatch.setattr("tokshard.runner.pool._can_fork", lambda: True)

    def _noting(self, file, options, *rest):
        with self._record.open("a") as lines:
            print(os.getpid(), options.rank, os.path.basename(file.name), file=lines)
        self.before_each()
        return self._survey(file, options, *rest)

    def column(self, name):
        index = ["process", "rank", "file"].index(name)
        return [line.split()[index] for line in self._record.read_text().splitlines()]


@pytest.fixture
def expected(space):
    for name in "abcdefghijkl":
        space.add(name, shards=1)
    return space.fresh()


@pytest.fixture
def noted(space, expected, monkeypatch):
    return Surveys(space.root / "surveyed", monkeypatch)


def test_workers_share_the_planning(space, expected, noted):
    assert space.run("--workers", 2).shards == (0, 12, 0)
    assert len(noted.column("file")) == 12
    assert len({*noted.column("process")} - {str(os.getpid())}) == 2
    assert published(space.out) == expected


def test_a_worker_that_meets_a_damaged_input_plans_the_others(space, noted):
    (space.corpus / "b.parquet").write_bytes(b"PAR1\0")
    result = space.run("--workers", 2)
    assert result.shards == (1, 11, 0)
    assert "b.parquet is damaged" in result.stderr


def test_a_refusal_in_a_worker_leaves_no_plan(space, noted):
    result = space.run("--workers", 2, "--text-column", "body")
    assert result.code == 2
    assert not list(space.out.glob(".state/**/*.json"))


def test_ranks_plan_side_by_side(space, expected, noted):
    noted.before_each = lambda: wait_until(lambda: {*noted.column("rank")} == {"0", "1"})

    def run(rank):
        sys.exit(space.run("--rank", rank, "--world-size", 2).code)

    ranks = [multiprocessing.get_context("fork").Process(target=run, args=[r]) for r in (0, 1)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert [rank.exitcode for rank in ranks] == [0, 0]
    assert published(space.out) == expected
    assert not list(space.out.glob(".state/surveys/*"))


def test_a_rank_waits_for_no_other_to_plan(space, expected, noted):
    for rank in (1, 0):
        assert space.run("--rank", rank, "--world-size", 2).shards == (0, 6, 0)
    assert noted.column("rank") == ["1"] * 12
    assert published(space.out) == expected


@pytest.mark.parametrize("rank", [[], ["--rank", 0, "--world-size", 1]])
def test_planning_that_the_time_limit_cuts_short_goes_on_from_there(
    space, expected, noted, monkeypatch, rank
):
    with monkeypatch.context() as patch:
        patch.setattr("tokshard.runner.attempt.GRACE_SECONDS", 0)
        assert [space.run(*rank, "--time-limit", "0.001ms").code for _ in range(3)] == [75] * 3
    assert len(noted.column("file")) == 3
    assert space.run(*rank).shards == (0, 12, 0)
    assert len(noted.column("file")) == 12
    assert published(space.out) == expected
    assert not list(space.out.glob(".state/surveys/*"))


@pytest.mark.parametrize("gigabytes", [10, 100, 1000, 10_000])
def test_a_large_corpus_has_thousands_of_shards_and_not_millions(gigabytes):
    assert 1000 <= gigabytes * 10**9 / least_shard_bytes(gigabytes * 10**9) <= 40_000


def test_new_inputs_get_larger_shards_as_the_corpus_grows(space, monkeypatch):
    def shards_run(least, *flags):
        monkeypatch.setattr("tokshard.stages.run.planner.least_shard_bytes", lambda _: least)
        return tokshard("run", *places, "--json", *flags).json["shards_run"]

    places = (space.corpus, "-t", space.tokenizer, "-o", space.out)
    for name, least, shards in [("a", 1500, 14), ("b", 3000, 7), ("c", 1500, 7)]:
        (space.corpus / f"{name}.txt").write_text(f"{name * 99}\n" * 210)
        assert shards_run(least, "--input-format", "lines", "--max-unknown-rate", 1) == shards
