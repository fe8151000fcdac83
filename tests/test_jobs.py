"""The job files in jobs/ run as they are."""

import tomllib
from pathlib import Path

import datasets
import pytest

from support.command import tokshard
from support.paths import ROOT, STARTERS

FILES = sorted((ROOT / "jobs").glob("*.toml"))
JOBS = [file for file in FILES if file.stem != "sets"]


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.stem)
def test_a_job_runs_and_loses_no_character(job, tmp_path):
    out = tmp_path / "out"
    stage = "mix" if job.stem == "mixture" else "run"
    result = tokshard(stage, job, "-o", out, "--json")
    assert result.code == 0, result.stderr
    assert result.json["tokens"] > 0
    assert result.json["unknown_tokens"] == result.json["dropped_characters"] == 0
    assert tokshard("verify", out, "--sample", 20).code == 0
    assert tokshard("show", out).code == 0
    assert tokshard("stats", out, "--json").json["tokens"] == result.json["tokens"]
    assert tokshard(stage, job, "-o", out, "--json").json["shards_run"] == 0
    if job.stem != "megatron":
        loaded = datasets.load_dataset(str(out), cache_dir=tmp_path / "cache")
        assert sum(map(len, loaded.values())) == result.json["rows_out"]


def test_the_build_file_runs_and_removes_what_its_sample_has_planted(tmp_path):
    result = tokshard("build", ROOT / "jobs/sets.toml", "-o", tmp_path, "--strict", "--json")
    assert result.code == 0, result.stderr
    removed = result.json["steps"]["main"]["sources"]["web"]["removed_by_reason"]
    assert removed == {"exact": 1, "near": 1, "excluded": 1}
    for step in result.json["steps"]:
        assert tokshard("verify", tmp_path / step).code == 0


def test_the_jobs_use_every_starter_tokenizer_and_write_under_out():
    jobs = [tomllib.loads(job.read_text()) for job in FILES]
    used = {Path(job["tokenizer"]).name for job in jobs if "tokenizer" in job}
    assert used == {path.name for path in STARTERS}
    assert [job["output"] for job in jobs] == [f"../out/{job.stem}" for job in FILES]
