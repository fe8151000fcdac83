"""The job files in jobs/ run as they are."""

import tomllib
from pathlib import Path

import datasets
import pytest

from support.command import tokshard
from support.paths import ROOT, STARTERS

JOBS = sorted((ROOT / "jobs").glob("*.toml"))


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


def test_the_jobs_use_every_starter_tokenizer_and_write_under_out():
    jobs = [tomllib.loads(job.read_text()) for job in JOBS]
    used = {Path(job["tokenizer"]).name for job in jobs if "tokenizer" in job}
    assert used == {path.name for path in STARTERS}
    assert [job["output"] for job in jobs] == [f"../out/{job.stem}" for job in JOBS]
