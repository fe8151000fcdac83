"""A rerun that goes by the last run's record must end as one that reads the plan does."""

import os
import shutil

import pytest

from support.command import MEGATRON, WORDS, files_in, published, tokshard, write_tokenizer
from tokshard.output.plan import Plan

RECORD = ".state/last-run.json"


@pytest.fixture(autouse=True)
def for_small_outputs_too(monkeypatch):
    monkeypatch.setattr("tokshard.runner.last_run.LEAST_SHARDS", 1)


def outcome(result):
    return result.code, result.json | {"seconds": 0}


@pytest.mark.parametrize("flags", [(), MEGATRON, ("--max-length", 7), ("--restart",)])
def test_a_rerun_with_nothing_to_do_reads_no_plan(space, monkeypatch, flags):
    space.add("a")
    space.add("test")
    space.run(*flags)
    flags = [flag for flag in flags if flag != "--restart"]
    (space.out / RECORD).unlink(missing_ok=True)
    usual = space.run(*flags)
    monkeypatch.setattr(Plan, "decode", None)
    quick = space.run(*flags)
    assert outcome(quick) == outcome(usual)
    assert quick.stderr.count("warning:") == len(usual.json["warnings"])


def test_the_first_run_leaves_the_record_and_a_restart_ignores_it(space, monkeypatch):
    space.add("a")
    assert [space.run("--restart").shards for _ in range(2)] == [(0, 2, 0)] * 2
    monkeypatch.setattr(Plan, "decode", None)
    assert space.run().shards == (0, 0, 2)


def overwrite(path):
    before = path.stat()
    path.write_bytes(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def rot_and_verify(space):
    overwrite(space.parts()[0])
    assert tokshard("verify", space.out).code == 1


CHANGES = {
    "a new input": lambda space: space.add("c"),
    "a changed input": lambda space: space.add("a", seed="other"),
    "a gone input": lambda space: (space.corpus / "b.parquet").unlink(),
    "an unread file": lambda space: (space.corpus / "c.xlsx").write_text("x"),
    "another tokenizer": lambda space: write_tokenizer(space.tokenizer, WORDS[::-1]),
    "a gone part": lambda space: space.parts()[0].unlink(),
    "an overwritten part": lambda space: overwrite(space.parts()[0]),
    "a part that verify has marked": rot_and_verify,
    "a stranger's file": lambda space: (space.out / "data/notes.txt").touch(),
    "a gone manifest": lambda space: (space.out / "manifest.json").unlink(),
    "an overwritten manifest": lambda space: overwrite(space.out / "manifest.json"),
    "a damaged plan": lambda space: overwrite(space.out / ".state/plan.json"),
    "a damaged record": lambda space: (space.out / RECORD).write_bytes(b"\xff"),
    "another option": lambda space: None,
}


@pytest.mark.parametrize("change", CHANGES)
def test_no_change_goes_unnoticed(space, change):
    def rerun(*, with_record):
        for folder in (space.corpus, space.out):
            shutil.rmtree(folder, ignore_errors=True)
        write_tokenizer(space.tokenizer)
        space.add("a")
        space.add("b")
        space.run()
        assert RECORD in files_in(space.out)
        CHANGES[change](space)
        if not with_record:
            (space.out / RECORD).unlink()
        flags = ["--max-length", 7] if change == "another option" else []
        return outcome(space.run(*flags)), published(space.out)

    assert rerun(with_record=True) == rerun(with_record=False)
