import base64
import gzip
import json
import logging
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.inputs import discovered, job_for, load, reader_for
from support.web import WebServer
from tokshard.errors import DataError, UsageError

TEXTS = [random.Random(seed).randbytes(1000).hex() for seed in range(400)]
JSONL = "".join(json.dumps({"text": text}) + "\n" for text in TEXTS).encode()


@pytest.fixture
def web():
    table = pa.table({"text": TEXTS, "unused": [text * 5 for text in TEXTS]})
    parquet, arrow = pa.BufferOutputStream(), pa.BufferOutputStream()
    pq.write_table(table, parquet, row_group_size=100, compression=None)
    with pa.ipc.new_stream(arrow, table.schema) as writer:
        writer.write_table(table, 100)
    with WebServer() as server:
        server.files = {
            "/a b.parquet": bytes(parquet.getvalue()),
            "/a.arrow": bytes(arrow.getvalue()),
            "/a.jsonl": JSONL,
            "/a.jsonl.gz": gzip.compress(JSONL, 1),
            "/empty.jsonl": b"",
        }
        yield server


@pytest.mark.parametrize("name", ["a b.parquet", "a.arrow", "a.jsonl", "a.jsonl.gz"])
@pytest.mark.parametrize("capable", [True, False])
def test_servers_with_and_without_ranges_and_etags(web, name, capable):
    web.ranges = web.etags = capable
    loaded = load(f"{web.url}/{name}", f"{web.url}/empty.jsonl", shard_size="200kB")
    assert (loaded.texts, loaded.rows) == (TEXTS, list(range(400)))


def test_only_the_wanted_columns_are_fetched(web):
    load(f"{web.url}/a b.parquet", shard_size="400kB")
    assert web.bytes_sent < len(web.files["/a b.parquet"]) / 3


def test_passing_faults_lose_nothing(web):
    web.faults = [429, 500, None, "cut", 503, None, 502, "cut"] * 5
    assert load(f"{web.url}/a.jsonl", shard_size="200kB").texts == TEXTS
    assert not web.faults


def test_lasting_faults_are_reported(web):
    with pytest.raises(UsageError, match="does not exist"):
        load(f"{web.url}/typo.jsonl")
    web.faults = [403]
    with pytest.raises(DataError, match=r"a\.jsonl.*403.*credentials"):
        load(f"{web.url}/a.jsonl")
    web.faults = [None] + [503] * 8
    with pytest.raises(DataError, match=r"a\.jsonl.*503.*8 tries"):
        load(f"{web.url}/a.jsonl")


def test_secrets_reach_the_server_and_nothing_else(web, caplog):
    caplog.set_level(logging.DEBUG)
    url = web.url.replace("//", "//me:SECRET@") + "/a.jsonl?X-Amz-Signature=SECRET&id=SECRET"
    web.faults = [500]
    loaded = load(url)
    assert loaded.texts == TEXTS
    for path, headers in web.requests:
        assert path.endswith("Signature=SECRET&id=SECRET")
        assert headers["Authorization"] == "Basic " + base64.b64encode(b"me:SECRET").decode()
    web.faults = [403]
    with pytest.raises(DataError) as caught:
        load(url)
    assert "trying again" in caplog.text
    assert "SECRET" not in f"{loaded.shards}{caplog.text}{caught.value}"


def test_a_password_does_not_follow_a_redirect_to_another_server(web):
    with WebServer() as first:
        first.redirects = {"/a.jsonl": f"{web.url}/a.jsonl"}
        assert load(first.url.replace("//", "//me:pw@") + "/a.jsonl").texts == TEXTS
    assert not any("Authorization" in headers for _, headers in web.requests)


def test_a_new_signature_is_the_same_input_and_another_id_is_not(web):
    queries = ["id=1&sig=a&Expires=1", "Expires=2&id=1&sig=b", "id=2&sig=a"]
    job = job_for(*(f"{web.url}/a.jsonl?{query}" for query in queries))
    assert len(discovered(job)) == 2


@pytest.mark.parametrize("etags", [True, False])
def test_a_change_of_the_same_size_is_seen(web, etags):
    web.etags = etags
    before = load(f"{web.url}/a.jsonl").shards[0]
    web.files["/a.jsonl"] = JSONL.replace(b"a", b"b")
    after = load(f"{web.url}/a.jsonl").shards[0]
    assert before.input.stamp != after.input.stamp
    assert before.fingerprint != after.fingerprint


def test_a_change_during_the_run_is_an_error(web):
    url = f"{web.url}/a.jsonl"
    shard = load(url).shards[0]
    web.files["/a.jsonl"] = JSONL.replace(b"a", b"b")
    with pytest.raises(DataError, match="changed during the run"):
        list(reader_for(job_for(url)).read([shard], print))


def test_reads_that_follow_one_another_share_requests(web):
    lines = [f"{index:07}" * 100 for index in range(20_000)]
    web.files["/a.txt"] = "\n".join(lines).encode()
    loaded = load(f"{web.url}/a.txt", input_format="lines", shard_size="1GB")
    assert loaded.texts == lines
    assert len(web.requests) < 14  # As many as the file has megabytes.
