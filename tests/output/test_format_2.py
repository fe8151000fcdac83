"""Every release reads, verifies and finishes the outputs of format 2 that are kept in format-2/.

They were written once, in a folder that exists no more, and are never made again. The unfinished
ones were killed, so their receipts are loose, and their locks and permits are still there. The
corpus has a divided row group, a divided gzip stream with a bad row, a CSV file, and small files
that share shards. `half-finished` stopped inside the stream. The mixes are made of `finished`.
"""

import gzip
import json
import shutil
from collections import Counter
from itertools import chain, groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tokenizers
from msgspec.structs import replace

from support.command import files_in, tokshard
from tokshard.output.plan import Plan
from tokshard.stages.mix.sources import open_source


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    source = Path(__file__).with_name("format-2")
    monkeypatch.chdir(shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copyfile))


def encoded(text):
    return tokenizers.Tokenizer.from_file("tokenizer.json").encode(text).ids


def reference_ids():
    return list(map(encoded, json.loads(gzip.decompress(Path("texts.json.gz").read_bytes()))))


def column(folder, name="input_ids"):
    return pq.read_table(folder)[name].to_pylist()


@pytest.mark.parametrize(
    ("output", "finished", "total"),
    [
        ("finished", 10, 10),
        ("half-finished", 5, 10),
        ("chat-half-finished", 1, 3),
        ("mix-finished", 4, 4),
        ("mix-half-gathered", 2, 4),
    ],
)
def test_the_reports_read_it(output, finished, total):
    status = tokshard("status", output, "--json").json
    assert (status["shards_finished"], status["shards_total"]) == (finished, total)
    verdict = tokshard("verify", output, "--json").json["status"]
    assert verdict == ("ok" if finished == total else "incomplete")
    shown = tokshard("show", output, "--row", 2, "--json").json
    assert shown["columns"]["input_ids"] == column(f"{output}/data")[2]


@pytest.mark.parametrize(("output", "reused"), [("finished", 10), ("half-finished", 5)])
def test_a_run_reuses_its_parts_and_finishes_it(output, reused):
    before = files_in(f"{output}/data")
    result = tokshard("run", "job.toml", "-o", output, "--json")
    assert (result.shards, result.json["rows_skipped"]) == ((0, 10 - reused, reused), 1)
    assert before.items() <= files_in(f"{output}/data").items()
    assert json.loads(Path(output, "skipped-rows.jsonl").read_text())["line"] == 8

    Path("corpus/later.jsonl").write_text('{"text": "a fox"}')
    assert tokshard("run", "job.toml", "-o", output, "--json").shards == (0, 1, 10)
    assert column(f"{output}/data") == [*reference_ids(), encoded("a fox")]
    assert tokshard("verify", output, "--sample", 50).code == 0


def test_conversations_are_finished_with_the_same_template():
    assert tokshard("run", "chat.toml", "-o", "chat-half-finished", "--json").shards == (0, 2, 1)
    rows = pq.read_table("chat-half-finished/data").to_pylist()
    for row, (user, assistant) in zip(rows, column("chats.parquet", "messages"), strict=True):
        prompt = encoded(f"the {user['content']} </s> a")
        answer = encoded(f"{assistant['content']} </s>")
        assert row["input_ids"] == prompt + answer
        assert row["labels"] == [-100] * len(prompt) + answer


@pytest.mark.parametrize(
    ("output", "reused"), [("mix-finished", 4), ("mix-half-gathered", 2), ("mix-measured", 0)]
)
def test_a_mix_is_finished_in_the_order_that_it_was_begun_in(output, reused):
    whole = pq.read_table("mix-finished/data")
    assert tokshard("mix", "mix.toml", "-o", output, "--json").shards == (0, 4 - reused, reused)
    assert pq.read_table(f"{output}/data") == whole
    assert tokshard("verify", output, "--sample", 20).code == 0

    training, held = documents_in(f"{output}/data"), documents_in(f"{output}/data-validation")
    expected = Counter(map(tuple, reference_ids()))
    assert training + held + held == expected + expected  # Training has two epochs.


def documents_in(folder):
    """Of packed rows. Their padding is EOS too, and no document is empty."""
    (eos,) = encoded("</s>")
    runs = groupby(chain(*column(folder)), lambda id: id == eos)
    return Counter(tuple(ids) for is_eos, ids in runs if not is_eos)


def as_if_begun_with(output, **changes):
    """Changes the plan of a mix of format 2, which keeps its format."""
    path = Path(output, ".state/plan.json")
    plan = Plan.decode(path.read_bytes(), "")
    settings = replace(plan.settings, options=plan.settings.options | changes.pop("options", {}))
    settings = replace(settings, token_ids=changes.pop("token_ids", settings.token_ids))
    path.write_bytes(replace(plan, settings=settings, **changes).encode())


def test_a_packed_mix_without_eos_stops_until_the_flag_keeps_it_so():
    Path("mix.toml").write_text(Path("mix.toml").read_text().replace('eos = "</s>"', ""))
    as_if_begun_with("mix-measured", options={"eos": None}, token_ids={"pad_id": 0}, layout=None)
    before = files_in("mix-measured/.state/sidecars")
    stopped = tokshard("mix", "mix.toml", "-o", "mix-measured")
    assert (stopped.code, "--eos none" in stopped.stderr) == (2, True), stopped.stderr
    assert files_in("mix-measured/.state/sidecars") == before
    result = tokshard("mix", "mix.toml", "-o", "mix-measured", "--eos", "none", "--json")
    assert result.code == 0, result.stderr
    assert result.json["sources"]["finished"]["tokens"] + 2 * result.json["splits"]["validation"][
        "tokens"
    ] == 2 * sum(map(len, reference_ids()))


@pytest.mark.parametrize(
    ("options", "carried", "flags", "message"),
    [
        ({"pack": None}, ["input_ids", "labels"], ["--max-length", 999], None),
        ({"pack": None}, ["input_ids"], ["--max-length", 999], "--loss-on all keeps it so"),
        ({"pack": None}, ["input_ids", "labels"], ["--max-length", 9], "has cut rows of chats"),
        ({"pack": "concat"}, ["input_ids", "labels"], ["--max-length", 999], "cut off from their"),
    ],
)
def test_a_mix_of_conversations_goes_on_only_if_it_is_unharmed(options, carried, flags, message):
    assert tokshard("run", "chat.toml", "-o", "chats", "--columns", "input_ids,labels").code == 0
    flags = [*flags, *(["--pack", options["pack"]] if options["pack"] else [])]
    as_if_begun_with(
        "mix-measured",
        options=options | {"max_length": flags[1], "eos": None, "holdout": None},
        token_ids={},
        kept=bytes(pa.schema(dict.fromkeys(carried, pa.list_(pa.int32()))).serialize()),
        sources=[open_source("chats", None)[0]],
        layout=None,
    )
    same = ("--seed", 7, "--max-epochs", 2, "--part-tokens", 3000)
    result = tokshard("mix", "chats", "-o", "mix-measured", *same, *flags)
    assert (result.code, (message or "") in result.stderr) == (2 if message else 0, True), (
        result.stderr
    )
