"""Every release reads, verifies and finishes the outputs of format 1 that are kept in format-1/.

They were written once, in a folder that exists no more, and are never made again. The
half-finished one was killed: two of its receipts are in the plan, one is loose, and its lock and
permit are still there. `text-files` holds CSV, compressed and many small inputs, and a Parquet file
of one row group, all of which later formats divide otherwise. Half of its shards are finished.
"""

import gzip
import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import tokenizers

from support.command import files_in, tokshard


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    source = Path(__file__).with_name("format-1")
    monkeypatch.chdir(shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copyfile))


def reference_rows():
    rows = pq.read_table("corpus/a.parquet").to_pylist()
    rows += map(json.loads, Path("corpus/b.jsonl").read_bytes().splitlines())
    reference = tokenizers.Tokenizer.from_file("tokenizer.json")
    encodings = reference.encode_batch([row["text"] for row in rows])
    return [
        {
            "input_ids": [*encoding.ids, reference.token_to_id("</s>")],
            "attention_mask": [*encoding.attention_mask, 1],
            "offset_mapping": [*map(list, encoding.offsets), [0, 0]],
            "id": row["id"],
        }
        for row, encoding in zip(rows, encodings, strict=True)
    ]


OUTPUTS = pytest.mark.parametrize(("output", "shards"), [("finished", 6), ("half-finished", 3)])


@OUTPUTS
def test_the_reports_read_it(output, shards):
    complete = output == "finished"
    status = tokshard("status", output, "--json").json
    assert status["status"] == ("complete" if complete else "incomplete")
    assert (status["shards_finished"], status["shards_total"]) == (shards, 6)
    assert tokshard("verify", output, "--json").json["status"] == (
        "ok" if complete else "incomplete"
    )
    assert tokshard("show", output, "--row", 5, "--json").json["columns"] == reference_rows()[5]
    rows = pq.read_table(f"{output}/data").num_rows
    assert tokshard("stats", output, "--json").json["rows"] == rows


@OUTPUTS
def test_a_run_reuses_its_parts_and_finishes_it(output, shards):
    before = files_in(f"{output}/data")
    assert tokshard("run", "job.toml", "-o", output, "--json").shards == (0, 6 - shards, shards)
    assert before.items() <= files_in(f"{output}/data").items()
    assert pq.read_table(f"{output}/data").to_pylist() == reference_rows()
    result = tokshard("verify", output, "--sample", 15, "--json")
    assert (result.code, result.json["rows_compared"]) == (0, 15)


def test_the_card_gets_a_digest_even_if_it_was_edited():
    card = Path("finished/README.md")
    edited = card.read_text() + "Licence: ours.\n"
    assert tokshard("run", "job.toml", "-o", "finished", "--json").json["warnings"] == []
    assert "description: parts" in card.read_text()
    card.write_text(edited)
    assert tokshard("run", "job.toml", "-o", "finished", "--json").json["warnings"] == []
    assert "description: parts" in card.read_text()
    assert card.read_text().endswith(edited.split("---\n", 2)[2])


def test_inputs_that_are_now_divided_otherwise_keep_their_parts(monkeypatch):
    monkeypatch.chdir("text-files")
    before = files_in("out/data")
    status = tokshard("status", "out", "--json").json
    reused, left = status["shards_finished"], status["shards_total"] - status["shards_finished"]
    assert reused > 30 < left
    result = tokshard("run", "job.toml", "--json")
    assert (result.shards, result.json["rows_skipped"]) == ((0, left, reused), 5)
    assert before.items() <= files_in("out/data").items()
    assert len(Path("out/skipped-rows.jsonl").read_text().splitlines()) == 5

    Path("corpus/later.jsonl").write_text('{"text": "a fox"}')
    assert tokshard("run", "job.toml", "--json").shards == (0, 1, left + reused)
    texts = [*json.loads(gzip.decompress(Path("texts.json.gz").read_bytes())), "a fox"]
    expected = tokenizers.Tokenizer.from_file("../tokenizer.json").encode_batch(texts)
    assert pq.read_table("out/data")["input_ids"].to_pylist() == [row.ids for row in expected]
    assert tokshard("verify", "out", "--sample", 50).code == 0
