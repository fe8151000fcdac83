"""Inputs that are still being written, outputs that may not be, and mounts without locks."""

import errno
import json
import os
import signal
import time

import pytest

from support import mishaps
from support.command import published, tokshard, wait_until
from tokshard.storage import terms


def test_a_file_that_is_still_being_written_does_not_stop_the_others(space):
    for name in "abd":
        space.add(name)
    whole = (space.corpus / "b.parquet").read_bytes()
    (space.corpus / "b.parquet").write_bytes(whole[:100])
    (space.corpus / "c.jsonl").write_text('{"text": "red"}\n{"te')
    result = space.run()
    assert (result.shards, space.complete) == ((1, 5, 0), False)
    assert "b.parquet" in result.json["error"]
    assert "c.jsonl" in result.json["error"]
    assert "4 of 6 shards are finished and will be reused" in result.stderr

    (space.corpus / "b.parquet").write_bytes(whole)
    (space.corpus / "c.jsonl").write_text('{"text": "red"}\n{"text": "fox"}\n')
    assert space.run().shards == (0, 4, 4)
    assert published(space.out) == space.fresh()


def test_an_input_that_grows_after_its_last_shard_leaves_no_manifest(space):
    path = space.corpus / "a.jsonl"
    path.write_text('{"text": "red"}\n')
    space.add("b")
    process = space.start(mishap="hang@000001-000001")
    wait_until(lambda: mishaps.victims(space.root) and len(space.parts()) == 2)
    path.write_text('{"text": "red"}\n{"text": "fox"}\n')
    (space.root / "go-on").touch()
    result = process.result()
    assert (result.code, space.complete) == (1, False)
    assert "a.jsonl changed during the run" in result.stderr
    assert space.run().json["rows_in"] == 10


def test_a_complete_output_that_cannot_be_written_is_no_failure(space, monkeypatch):
    space.add("a")
    space.run()

    def read_only(real):
        def operation(path, *rest, **options):
            is_write = real.__name__ != "open" or rest[0] & os.O_RDWR
            if is_write and str(path).startswith(str(space.out)) and not os.path.isdir(path):
                raise OSError(errno.EROFS, os.strerror(errno.EROFS))
            return real(path, *rest, **options)

        return operation

    for name in ("open", "unlink", "mkdir"):
        monkeypatch.setattr(os, name, read_only(getattr(os, name)))
    assert space.run().shards == (0, 0, 2)
    assert space.run("--max-length", 3).code == 2
    space.add("b")
    result = space.run()
    assert result.code == 1
    assert "Read-only file system" in result.stderr


def test_a_great_many_skipped_rows_stay_out_of_the_plan(space):
    (space.corpus / "a.jsonl").write_text('{"text": "red"}\n' + "not JSON\n" * 40_000)
    flags = ("--on-bad-row", "skip", "--max-bad-rows", 40_000, "--shard-size", "1MB")
    assert space.run(*flags).json["rows_skipped"] == 40_000
    assert (space.out / ".state/plan.json").stat().st_size < 5000
    (space.corpus / "a.jsonl").rename(space.corpus / "b.jsonl")
    assert space.run(*flags).shards == (0, 0, 1)
    listed = map(json.loads, (space.out / "skipped-rows.jsonl").read_text().splitlines())
    expected = [("b.jsonl", row) for row in range(1, 40_001)]
    assert [(row["file"], row["row"]) for row in listed] == expected
    assert tokshard("verify", space.out, "--sample", 1).code == 0


@pytest.mark.parametrize("lease", [[], ["--lease"]])
def test_a_mount_without_locks_needs_no_flag(space, monkeypatch, lease):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    space.add("a", shards=4)
    expected = space.fresh()
    monkeypatch.setattr("fcntl.flock", no_locks)
    for rank in (1, 0):
        assert space.run(*lease, "--rank", rank, "--world-size", 2).shards == (0, 2, 0)
    assert published(space.out) == expected
    assert tokshard("status", space.out, "--json").json["status"] == "complete"


def as_another_machine(monkeypatch):
    """As on GPFS: its `flock` knows nothing of the first machine's."""
    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    monkeypatch.setattr(terms, "_machine", lambda: "another")


def test_two_machines_never_hold_one_output(space, monkeypatch):
    space.add("a", shards=4)
    first = space.start("--rank", 0, "--world-size", 2, mishap="hang@000000")
    wait_until(lambda: mishaps.victims(space.root))
    as_another_machine(monkeypatch)
    assert tokshard("status", space.out, "--json").json["running"] == ["rank-0-of-2"]
    for flags in ([], ["--restart"], ["--lease"]):
        assert space.run(*flags).code == 75
    for lease in ([], ["--lease"]):
        assert space.run("--rank", 0, "--world-size", 2, *lease).code == 75
    assert space.run("--rank", 1, "--world-size", 2).code == 0
    (space.root / "go-on").touch()
    assert first.result().json["status"] == "complete"


def test_the_lock_of_a_dead_machine_expires(space, monkeypatch):
    space.add("a")
    first = space.start(mishap="hang@000000")
    wait_until(lambda: mishaps.victims(space.root))
    first.signal_group(signal.SIGKILL)
    first.result()
    as_another_machine(monkeypatch)
    assert space.run().code == 75
    later = time.time() + terms.LIFETIME_SECONDS
    monkeypatch.setattr(terms.time, "time", lambda: later)
    assert space.run().code == 0
