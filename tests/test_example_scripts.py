"""The cron, CI and Slurm examples run as they are."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support.command import published
from support.paths import ROOT


def example(name, *arguments, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        [ROOT / "scripts" / "examples" / name, *arguments],
        env=os.environ | {"PATH": path} | variables,
        capture_output=True,
        text=True,
    )


def test_cron_keeps_a_set_up_to_date_in_silence(tmp_path):
    result = example("cron.sh", ROOT / "jobs/sets.toml", "-o", tmp_path)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
    assert (tmp_path / "main/manifest.json").exists()


def test_cron_speaks_only_of_trouble(space):
    space.add("a")
    job = [*space.arguments()[1:], "--no-json"]
    for flags, complete in ((["--time-limit", "0"], False), ([], True)):
        result = example("cron.sh", *job, *flags)
        assert (result.returncode, result.stdout + result.stderr) == (0, "")
        assert space.complete == complete
    result = example("cron.sh", *job, "--max-length", "3")
    assert result.returncode == 2
    assert "--max-length" in result.stderr


def test_cron_passes_on_the_warnings_of_a_run_that_is_out_of_time(space):
    space.add("a")
    space.add("twin", seed="a")
    result = example("cron.sh", *space.arguments()[1:], "--time-limit", "0")
    assert result.returncode == 0
    (line,) = result.stderr.splitlines()
    assert line.startswith("warning: some inputs have the same content")


def test_ci_passes_a_tokenizer_that_fits_and_no_other(space):
    space.add("a")
    result = example("ci.sh", space.out, *space.arguments()[1:])
    assert [json.loads(line)["status"] for line in result.stdout.splitlines()] == ["complete", "ok"]
    space.add("b", texts=["words outside the vocabulary"])
    assert example("ci.sh", space.out, *space.arguments()[1:]).returncode == 1


def test_a_slurm_array_completes_the_output(space):
    space.add("a", shards=3)
    array = {"SLURM_ARRAY_TASK_MIN": "1", "SLURM_ARRAY_TASK_COUNT": "2"}
    for task in "21":
        result = example("slurm.sh", *space.arguments()[1:], SLURM_ARRAY_TASK_ID=task, **array)
        assert result.returncode == 0, result.stderr
    assert published(space.out) == space.fresh()
