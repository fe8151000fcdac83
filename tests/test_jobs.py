"""The job files in jobs/ run as they are, and the manual's training example works."""

import re
import tomllib
from pathlib import Path

import datasets
import pytest
import tokenizers

from support.command import tokshard
from support.paths import ROOT, STARTERS
from support.shaped import starter

JOBS = sorted((ROOT / "jobs").glob("*.toml"))


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.stem)
def test_a_job_runs_and_loses_no_character(job, tmp_path):
    out = tmp_path / "out"
    result = tokshard("run", job, "-o", out, "--json")
    assert result.code == 0, result.stderr
    assert result.json["tokens"] > 0
    assert result.json["unknown_tokens"] == result.json["dropped_characters"] == 0
    assert tokshard("verify", out).code == 0
    assert tokshard("show", out).code == 0
    assert tokshard("stats", out, "--json").json["tokens"] == result.json["tokens"]
    assert tokshard("run", job, "-o", out, "--json").json["shards_run"] == 0
    if job.stem != "megatron":
        loaded = datasets.load_dataset(str(out), split="train", cache_dir=tmp_path / "cache")
        assert len(loaded) == result.json["rows_out"]


def test_the_jobs_use_every_starter_tokenizer_and_write_under_out():
    jobs = [tomllib.loads(job.read_text()) for job in JOBS]
    assert {Path(job["tokenizer"]).name for job in jobs} == {path.name for path in STARTERS}
    assert [job["output"] for job in jobs] == [f"../out/{job.stem}" for job in JOBS]


def test_the_collator_example(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "training.md").read_text()
    (example,) = [
        code for code in re.findall(r"```python\n(.*?)```", page, re.S) if "Collator" in code
    ]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    assert tokshard("run", ROOT / "jobs" / "quickstart.toml", "-o", "out/quickstart").code == 0
    names = {}
    exec(example, names)

    reference = tokenizers.Tokenizer.from_file(str(starter("bpe-chat-markers")))
    reference.enable_padding(pad_id=reference.token_to_id("[PAD]"))
    texts = datasets.load_dataset("out/quickstart", split="train")[:4]["text"]
    expected = reference.encode_batch(texts)
    assert names["batch"]["input_ids"].tolist() == [row.ids for row in expected]
    assert names["batch"]["attention_mask"].tolist() == [row.attention_mask for row in expected]
