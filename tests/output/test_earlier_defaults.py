"""Outputs of format 2 whose release had other defaults. They are kept in earlier-defaults/.

They were written once, in a folder that exists no more, and are never made again. Each has the
name of its job file. `padded` is half finished.
"""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import tokenizers

from support.command import files_in, fingerprint, tokshard


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    source = Path(__file__).with_name("earlier-defaults")
    monkeypatch.chdir(shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copyfile))


def run(name, *flags):
    return tokshard("run", f"{name}.toml", "--workers", 1, "--json", *flags)


@pytest.mark.parametrize(
    ("name", "named", "flags"),
    [
        ("struck", "--special-text match", ["--special-text", "match"]),
        ("megatron", "--eos none", ["--eos", "none"]),
        ("system", "--system-column ''", ["--system-column", ""]),
    ],
)
def test_a_harmed_one_stops_and_names_the_flag_that_goes_on_as_before(name, named, flags):
    assert tokshard("verify", name, "--json").json["status"] == "ok"
    before, parts = fingerprint(name), files_in(f"{name}/data")
    result = run(name)
    assert f"To go on as before, pass {named}. To make the output anew" in result.stderr
    assert (result.code, fingerprint(name)) == (2, before)
    for _ in range(2):
        assert run(name, *flags).shards[:2] == (0, 0)
    assert files_in(f"{name}/data") == parts
    assert tokshard("verify", name, "--sample", 9).code == 0


def test_best_fit_goes_on_padding_with_no_flag():
    assert run("padded").shards == (0, 1, 1)
    assert run("padded").shards == (0, 0, 2)
    ids = tokenizers.Tokenizer.from_file("model/tokenizer.json").encode
    rows = [[*ids(text).ids, *[2] * 16][:16] for text in ("a red fox", "a heron")]
    assert pq.read_table("padded/data")["input_ids"].to_pylist() == rows
    assert tokshard("verify", "padded", "--sample", 9).code == 0


def test_nanotrons_parts_get_a_name_that_it_can_load():
    before = files_in("nanotron/data")
    assert run("nanotron").shards == (0, 1, 0)
    after = files_in("nanotron/data")
    (changed,) = (name for name in before if before[name] != after[name])
    assert Path(after[changed].decode().split("|")[0], "tokenizer.json").is_file()
    assert run("nanotron").shards == (0, 0, 1)


def test_so_do_those_of_a_mix():
    line = [
        "mix",
        "nanotron",
        "-o",
        "nanotron-mix",
        "--format",
        "nanotron",
        "--workers",
        1,
        "--json",
    ]
    before = files_in("nanotron-mix/data")
    assert tokshard(*line).code == 0
    after = files_in("nanotron-mix/data")
    (changed,) = (name for name in before if before[name] != after[name])
    assert Path(after[changed].decode().split("|")[0], "tokenizer.json").is_file()
    assert tokshard(*line).shards[:2] == (0, 0)


def test_a_check_that_only_todays_counts_fail_leaves_the_output_as_it_is():
    before = fingerprint("unknown-target")
    result = run("unknown-target")
    assert (result.code, fingerprint("unknown-target")) == (2, before)
    assert "above --max-unknown-rate 0.01" in result.stderr
    assert run("unknown-target", "--max-unknown-rate", 1).shards == (0, 0, 1)
