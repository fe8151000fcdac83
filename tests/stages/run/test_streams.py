"""A file that can only be read from its start is several shards all the same."""

import csv
import gzip
import io
import json
import random
import signal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import mishaps
from support.cluster import local_cluster
from support.command import published, sentences, tokshard, wait_until
from tokshard.inputs.formats import streams
from tokshard.output.plan import Task
from tokshard.runner.schedule import Schedule

TEXTS = [text.replace(" the ", "\nthe ") for text in sentences("stream", 1500)]
FLAGS = ("--shard-size", "10kB", "--columns", "input_ids,source_row")


def as_csv():
    file = io.StringIO()
    csv.writer(file).writerows([("id", "text"), *enumerate(TEXTS)])
    return file.getvalue()


def as_parquet():
    file = io.BytesIO()
    pq.write_table(pa.table({"id": [[n] for n in range(len(TEXTS))], "text": TEXTS}), file)
    return file.getvalue()


JSONL = "".join(json.dumps({"text": text}) + "\n\n" for text in TEXTS)
FILES = {
    "a.jsonl.gz": gzip.compress(JSONL.encode()),
    "a.jsonl.zst": pa.compress(JSONL.encode(), "zstd", asbytes=True),
    "a.json": json.dumps([{"text": text} for text in TEXTS], indent=1).encode(),
    "a.csv.gz": gzip.compress(as_csv().encode()),
    "utf-16.csv": as_csv().encode("utf-16"),
    "a.parquet": as_parquet(),
}


def check_rows(space):
    table = pq.read_table(space.out / "data")
    assert table["input_ids"].to_pylist() == space.reference_ids(TEXTS)
    assert table["source_row"].to_pylist() == list(range(len(TEXTS)))
    parts = json.loads((space.out / "manifest.json").read_text())["parts"]
    for part in (part for part in parts if part["files"]):
        rows = pq.read_table(space.out / part["files"][0]["path"])["source_row"]
        assert rows[0].as_py() == part["first_row"]


@pytest.mark.parametrize("name", FILES)
def test_any_workers_or_ranks_write_the_same_parts(space, name):
    (space.corpus / name).write_bytes(FILES[name])
    assert space.run(*FLAGS, "--workers", 3).code == 0
    assert len(space.parts()) > 6
    check_rows(space)
    expected = published(space.out)
    assert space.fresh(*FLAGS) == expected
    space.out = space.root / "by ranks"
    for rank in (2, 0, 1):
        assert space.run(*FLAGS, "--rank", rank, "--world-size", 3).json["shards_run"] > 1
    assert published(space.out) == expected
    assert tokshard("verify", space.out, "--sample", 40, "--json").json["rows_compared"] == 40


LARGE_FORMS = {
    "a.jsonl": (lambda texts: "\n".join(json.dumps({"text": text}) for text in texts), ()),
    "a.json": (lambda texts: json.dumps([{"text": text} for text in texts]), ()),
    "a.csv": (lambda texts: "\n".join(["text", *texts]), ()),
    "lines.txt": ("\n".join, ("--input-format", "lines")),
    "separated.txt": ("\n\n".join, ("--separator", "\\n\\n")),
}
STORED_AS = {
    ".gz": lambda text: gzip.compress(text.encode(), 1),
    ".zst": lambda text: pa.compress(text.encode(), "zstd", asbytes=True),
    "": lambda text: text.encode("utf-16"),
}


@pytest.mark.parametrize("suffix", STORED_AS)
@pytest.mark.parametrize("name", LARGE_FORMS)
def test_a_stream_longer_than_any_buffer_goes_on_where_it_paused(space, name, suffix):
    rng, (spell, flags) = random.Random(0), LARGE_FORMS[name]
    texts = [rng.randbytes(500).hex() for _ in range(4000)]
    (space.corpus / (name + suffix)).write_bytes(STORED_AS[suffix](spell(texts)))
    flags = ("--shard-size", "500kB", "--keep", "text", "--max-unknown-rate", 1, *flags)
    assert space.run(*flags).code == 0
    assert len(space.parts()) > 6
    assert pq.read_table(space.out / "data", columns=["text"])[0].to_pylist() == texts


@pytest.mark.parametrize("name", ["a.jsonl.zst", "a.parquet"])
def test_a_kill_loses_only_the_shard_in_flight(space, name):
    (space.corpus / name).write_bytes(FILES[name])
    process = space.start(*FLAGS, mishap="hang@000005")
    wait_until(lambda: mishaps.victims(space.root))
    wait_until(lambda: len(list(space.out.glob(".state/receipts/*"))) == 5)
    process.signal_group(signal.SIGKILL)
    process.result()
    assert space.run(*FLAGS).json["shards_reused"] == 5
    assert published(space.out) == space.fresh(*FLAGS)


@pytest.mark.parametrize("factor", [0.3, 3])
def test_a_wrong_estimate_loses_no_row(space, monkeypatch, factor):
    estimate = (round(factor * len(JSONL)), 1)
    monkeypatch.setattr(streams.TextStream, "_estimated_bytes", lambda _: estimate)
    (space.corpus / "a.jsonl.gz").write_bytes(FILES["a.jsonl.gz"])
    assert space.run(*FLAGS).code == 0
    check_rows(space)


def test_a_bad_row_is_counted_once_and_a_cut_file_is_noticed(space):
    content = gzip.compress((JSONL + "not JSON\n" + JSONL).encode())
    (space.corpus / "a.jsonl.gz").write_bytes(content)
    assert space.run(*FLAGS, "--on-bad-row", "skip", "--workers", 2).json["rows_skipped"] == 1
    skipped = json.loads((space.out / "skipped-rows.jsonl").read_text())
    assert (skipped["row"], skipped["line"]) == (len(TEXTS), 2 * len(TEXTS) + 1)
    (space.corpus / "a.jsonl.gz").write_bytes(content[:-4])
    result = space.run(*FLAGS, "--on-bad-row", "skip")
    assert (result.code, space.complete) == (1, False)


def test_dask_writes_the_same_parts(space):
    for number, name in enumerate(["a.jsonl.gz", "a.parquet", "a.csv.gz"]):
        (space.corpus / f"{number}{name}").write_bytes(FILES[name])
    with local_cluster(workers=1) as client:
        assert space.run(*FLAGS, "--dask", client.scheduler.address).code == 0
    assert published(space.out) == space.fresh(*FLAGS)


def test_a_worker_stays_with_its_stream_and_helps_only_when_none_is_free():
    tasks = [Task(part=f"{s}{n}", key="", size=1, stream=s) for s in "abc" for n in range(3)]
    schedule, streams, taken = Schedule(tasks, float("inf"), print), [None, None], []
    while schedule.peek(streams[worker := len(taken) % 2]):
        task = schedule.take(streams[worker])
        streams[worker] = task.stream
        taken.append(task.part)
    assert taken == ["a0", "b0", "a1", "b1", "a2", "b2", "c0", "c1", "c2"]
