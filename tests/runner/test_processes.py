"""Kills, signals and rivals, on the real command and its real workers."""

import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import termios
import textwrap

import pytest

from support.command import Process, fingerprint, published, tokshard, wait_until
from support.mishaps import victims

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="mishaps reach workers by fork")

STALL = "stall@000000-000003"


def stalled(space, *flags, mishap=STALL):
    """A run over six shards that has finished five, and hangs in the other."""
    space.add("a", shards=6)
    process = space.start("--workers", "2", *flags, mishap=mishap)
    wait_until(lambda: victims(space.root) and len(receipts(space)) == 5)
    return process


def receipts(space):
    return list(space.out.glob(".state/receipts/*"))


def test_kills_at_random_moments_redo_only_the_shards_in_flight(space):
    space.add("a", shards=150)
    expected = space.fresh()
    chance = random.Random(1)
    for workers in (2, 1, 3):
        enough = len(space.parts()) + chance.randint(1, 20)
        process = space.start("--workers", workers)
        wait_until(lambda enough=enough: len(space.parts()) >= enough)
        process.signal_group(signal.SIGKILL)
        process.result()
        assert published(space.out).items() <= expected.items()
    in_place = len(space.parts())
    result = space.start("--workers", "2").result()
    assert result.code == 0
    assert in_place - 3 <= result.json["shards_reused"] <= in_place
    assert published(space.out) == expected


@pytest.mark.parametrize("workers", [1, 2])
def test_a_killed_worker_is_replaced(space, workers):
    texts = space.add("a", shards=6)
    result = space.start("--workers", workers, mishap="die-once@000002").result()
    assert result.shards == (0, 6, 0)
    assert "a worker died (signal 9" in result.stderr
    assert space.ids() == space.reference_ids(texts)


def test_a_worker_killed_while_logging_holds_up_nobody(space):
    log = space.root / "run.log"
    process = stalled(space, "--log-file", log, mishap="chatter@000003")
    wait_until(lambda: log.stat().st_size > 400_000)
    os.kill(victims(space.root)[0], signal.SIGKILL)
    result = process.result()
    assert result.shards == (0, 6, 0)
    assert "Traceback" not in result.stderr
    assert published(space.out) == space.fresh()


def test_a_shard_that_kills_three_workers_is_named(space):
    space.add("a", shards=6)
    result = space.start(mishap="die@000004").result()
    assert result.shards == (1, 4, 0)
    assert len(victims(space.root)) == 3
    assert "a.parquet from row 16 (part-000000-000004) killed its worker 3 times" in result.stderr
    assert "4 of 6 shards are finished" in result.stderr
    assert not space.complete
    assert space.run().shards == (0, 2, 4)


@pytest.mark.parametrize(
    ("number", "whole_group", "code"),
    [
        (signal.SIGKILL, False, -9),
        (signal.SIGINT, False, 130),
        (signal.SIGINT, True, 130),
        (signal.SIGTERM, False, 143),
        (signal.SIGTERM, True, 143),
    ],
)
def test_no_worker_outlives_its_parent(space, number, whole_group, code):
    process = stalled(space)
    (process.signal_group if whole_group else process.popen.send_signal)(number)
    result = process.result()  # It would time out if the stalled worker lived on.
    assert result.code == code
    assert "Traceback" not in result.stderr
    if code > 0:
        assert result.json["status"] == "interrupted"
    assert not space.complete
    assert space.run().shards == (0, 1, 5)
    assert published(space.out) == space.fresh()


def test_the_time_limit_stops_even_a_shard_that_hangs(space):
    space.add("a", shards=6)
    result = space.start("--workers", "2", "--time-limit", "2s", mishap=STALL).result()
    assert (result.code, result.json["status"]) == (75, "try_again")
    assert not space.complete
    finished = result.json["shards_run"]
    assert space.run().shards == (0, 6 - finished, finished)


def test_a_time_limit_that_lets_no_shard_finish_is_a_failure(space):
    space.add("a", shards=1)
    assert space.run("--time-limit", 0).code == 75
    result = space.start("--time-limit", "1s", mishap="stall@000000").result()
    assert (result.code, result.json["status"]) == (1, "failed")
    assert "Raise --time-limit" in result.stderr
    assert space.run("--time-limit", "0.001ms").code == 1


@pytest.mark.parametrize("removed", ["", ".state/run.lock"])
def test_a_run_that_has_lost_its_output_keeps_out_of_the_next_ones(space, removed):
    first = stalled(space)
    (os.unlink if removed else shutil.rmtree)(space.out / removed)
    flags = ("--max-length", "3", "--restart")
    assert space.run(*flags).shards == (0, 6, 0)
    (space.root / "go-on").touch()
    result = first.result()
    assert result.code == 75
    assert "taken over by another run" in result.stderr
    assert published(space.out) == space.fresh(*flags)


def test_a_signal_does_not_wait_for_an_input_that_is_being_read(space):
    (space.corpus / "large.txt").write_text("red fox " * 200_000)
    script = (
        "import os, sys, threading; from tokshard import cli\n"
        "from tokshard.inputs import reading\n"
        "reading.survey_input = lambda *_: (os.kill(os.getpid(), 15), threading.Event().wait())\n"
        "sys.exit(cli.main())"
    )
    result = Process([sys.executable, "-c", script, *space.arguments()]).result()
    assert (result.code, result.json["status"]) == (143, "interrupted")


def test_a_second_run_is_turned_away(space):
    first = stalled(space)
    before = fingerprint(space.out)
    for flags in ([], ["--restart"], ["--rank", "0", "--world-size", "2"]):
        result = space.run(*flags)
        assert (result.code, result.json["status"]) == (75, "try_again")
    assert fingerprint(space.out) == before
    status = tokshard("status", space.out, "--json").json
    assert (status["status"], status["shards_finished"]) == ("running", 5)
    (space.root / "go-on").touch()
    assert first.result().shards == (0, 6, 0)


def test_a_write_that_the_system_refuses_names_the_file(space):
    noise = random.Random(0).randbytes(400_000)
    space.add("b", texts=["red"], id=[noise])
    space.add("a", texts=["fox"], id=[b""])

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    result = space.start("--keep", "id", preexec_fn=limit).result()
    assert result.code == 1
    assert "data/part-000001-000000.parquet: File too large" in result.stderr
    assert not space.complete
    assert space.run("--keep", "id").shards == (0, 1, 1)


def test_workers_log_to_the_parents_file(space):
    space.add("a", shards=4)
    log = space.out / "logs" / "run.log"
    process = space.start("--workers", "2", "--quiet", "--log-file", log)
    result = process.result()
    assert (result.code, result.stderr) == (0, "")
    finished = [line.split() for line in log.read_text().splitlines() if " finished " in line]
    assert len(finished) == 4
    assert str(process.popen.pid) not in {words[2] for words in finished}


@pytest.mark.parametrize("size", [(24, 100), (0, 0)])
def test_a_terminal_gets_a_bar(space, size):
    space.add("a", shards=4)
    controller, terminal = os.openpty()
    termios.tcsetwinsize(terminal, size)
    command = [sys.executable, "-m", "tokshard", *space.arguments()]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    shown = os.read(controller, 65536).decode()
    os.close(terminal)
    os.close(controller)
    assert "%|" in shown
    assert "B/s" in shown
    assert "complete in" in shown


def test_ranks_at_once_write_what_one_run_writes(space):
    space.add("a", shards=7)
    space.add("b", shards=4)
    ranks = [space.start("--rank", rank, "--world-size", 3) for rank in (2, 0, 1)]
    results = [rank.result() for rank in ranks]
    assert [result.shards for result in results] == [(0, 3, 0), (0, 4, 0), (0, 4, 0)]
    assert "complete" in {result.json["status"] for result in results}
    assert published(space.out) == space.fresh()


def test_a_live_rank_keeps_off_all_but_its_own_world(space):
    space.add("a", shards=6)
    first = space.start("--rank", "1", "--world-size", "2", mishap=STALL)
    wait_until(lambda: victims(space.root))
    for flags in ([], ["--rank", "1", "--world-size", "2"], ["--rank", "0", "--world-size", "3"]):
        assert space.run(*flags).code == 75

    original = (space.corpus / "a.parquet").read_bytes()
    space.add("a", seed="changed")
    assert "still at work on the old plan" in space.run("--rank", "0", "--world-size", "2").stderr
    (space.corpus / "a.parquet").write_bytes(original)

    assert space.run("--rank", "0", "--world-size", "2").json["status"] == "share_complete"
    (space.root / "go-on").touch()
    assert first.result().json["status"] == "complete"
    assert published(space.out) == space.fresh()


def test_a_live_rank_takes_its_share_of_an_input_that_a_later_rank_finds(space):
    space.add("a", shards=4)
    first = space.start("--rank", "1", "--world-size", "2", mishap=STALL)
    wait_until(lambda: victims(space.root))
    space.add("b", shards=4)
    assert space.run("--rank", "0", "--world-size", "2").shards == (0, 4, 0)
    (space.root / "go-on").touch()
    assert first.result().shards == (0, 4, 0)
    assert published(space.out) == space.fresh()


@pytest.mark.parametrize(
    "call",
    [
        "work()",
        "(t := threading.Thread(target=work)).start(); t.join()",
        "import datasets; datasets.Dataset.from_dict({'n': [1]}).map(dict); work()",
    ],
)
def test_run_needs_no_main_guard_and_no_main_thread(space, call):
    texts = space.add("a", shards=4)
    script = space.root / "script.py"
    script.write_text(
        textwrap.dedent(f"""
            import threading, tokshard
            print("top")
            def work():
                job = tokshard.Job(inputs="corpus", tokenizer="tokenizer.json", output="out",
                                   shard_size=1, workers=2, log_file="run.log")
                print(tokshard.run(job).shards_run)
            {call}
        """)
    )
    result = Process([sys.executable, script], cwd=space.root).result()
    assert result.stdout.split() == ["top", "4"], result.stderr
    assert space.ids() == space.reference_ids(texts)
    assert (space.root / "run.log").read_text().count(" finished ") == 4
