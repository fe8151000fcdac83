"""Outputs on S3, against moto's server on this machine."""

import io
import itertools
import json
import logging
import signal
import sys
import threading
import time
import uuid

import pytest

from support.cluster import local_cluster
from support.command import published, sentences, tokshard, wait_until
from tokshard.errors import TryAgainError
from tokshard.storage import leases
from tokshard.storage.folder import Folder

s3fs = pytest.importorskip("s3fs")
moto_server = pytest.importorskip("moto.server")

SECRET = "dummy-secret-key"


class Flaky:
    """Answers every so many requests with an error, half of them after carrying them out."""

    def __init__(self, application):
        self.application = application
        self.every = None
        self.injected = 0
        self._requests = itertools.count(1)
        self._one_at_a_time = threading.Lock()  # moto's put-if-absent is not atomic

    def __call__(self, environ, start_response):
        length = int(environ.get("CONTENT_LENGTH") or 0)
        if length:
            body = environ["wsgi.input"].read(length)
            environ["wsgi.input"] = io.BytesIO(body)
        with self._one_at_a_time:
            if not self.every or next(self._requests) % self.every:
                return list(self.application(environ, start_response))
            self.injected += 1
            if self.injected % 2:
                list(self.application(environ, lambda *_: None))
        status, code = (
            ("500 Oops", "InternalError") if self.injected % 3 else ("503 No", "SlowDown")
        )
        start_response(status, [("Content-Type", "application/xml")])
        return [f"<Error><Code>{code}</Code><Message>injected</Message></Error>".encode()]


@pytest.fixture(scope="module")
def server():
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    flaky = Flaky(moto_server.create_backend_app("s3"))
    http = make_server("127.0.0.1", 0, flaky, threaded=True)
    threading.Thread(target=http.serve_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        endpoint = f"http://127.0.0.1:{http.server_port}"
        for name, value in {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ENDPOINT_URL_S3": endpoint,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        yield flaky
        s3fs.S3FileSystem.clear_instance_cache()
    http.shutdown()


class Bucket:
    def __init__(self, space):
        self.fs = s3fs.S3FileSystem(use_listings_cache=False)
        self.name = f"b{uuid.uuid4().hex}"
        self.out = f"s3://{self.name}/out"
        self.fs.mkdir(self.name)
        self._space = space

    def take_over(self):
        """Moves the workspace's job here. Returns the parts that it gives on a local disk."""
        space = self._space
        expected = {name: data for name, data in space.fresh().items() if name.startswith("data/")}
        for path in space.corpus.iterdir():
            self.fs.put_file(str(path), f"{self.name}/corpus/{path.name}")
        space.corpus, space.out = f"s3://{self.name}/corpus", self.out
        return expected

    def objects(self, folder):
        prefix = f"{self.name}/out/"
        paths = self.fs.find(prefix + folder)
        return {path.removeprefix(prefix): self.fs.cat_file(path) for path in paths}


@pytest.fixture
def bucket(server, space):
    return Bucket(space)


def test_s3_to_s3_killed_and_run_again_gives_the_local_bytes(space, bucket):
    space.add("a", shards=24)
    expected = bucket.take_over()
    process = space.start("--workers", "2", "--log-file", space.root / "run.log")
    wait_until(lambda: len(bucket.fs.find(f"{bucket.out}/.state/receipts")) >= 2)
    process.signal_group(signal.SIGSTOP)
    assert space.run().code == 75
    process.signal_group(signal.SIGKILL)
    process.result()
    assert bucket.objects("data").items() < expected.items()

    result = space.run()
    assert result.code == 0, result.stderr
    assert result.json["shards_reused"] >= 2
    assert bucket.objects("data") == expected
    assert space.run().shards == (0, 0, 24)
    assert tokshard("verify", bucket.out, "--sample", "3", "--json").json["rows_compared"] == 3
    assert tokshard("status", bucket.out, "--json").json["status"] == "complete"
    for content in [*bucket.objects("").values(), (space.root / "run.log").read_bytes()]:
        assert SECRET.encode() not in content


def test_server_errors_lose_nothing(space, bucket, server, monkeypatch):
    space.add("a", shards=3)
    expected = bucket.take_over()
    monkeypatch.setattr("tokshard.storage.retries.FIRST_PAUSE", 0.001)
    with monkeypatch.context() as patch:
        patch.setattr(server, "every", 5)
        result = space.run()
    assert result.shards == (0, 3, 0), result.stderr
    assert server.injected > 6
    assert bucket.objects("data") == expected


def test_dask_reads_from_and_writes_to_s3(space, bucket):
    space.add("a", shards=3)
    expected = bucket.take_over()
    with local_cluster(workers=1) as client:
        assert space.run("--dask", client.scheduler.address).shards == (0, 3, 0)
    assert bucket.objects("data") == expected


def test_a_build_on_dask_keeps_its_steps_in_a_bucket(space, bucket):
    texts = space.add("a")
    file = space.root / "sets.toml"
    file.write_text(
        f'tokenizer = "tokenizer.json"\noutput = "{bucket.out}"\n'
        '[run.web]\ninputs = "corpus"\n[mix.main]\nsources = ["web"]\nshuffle = false\n'
    )
    with local_cluster(workers=1) as client:
        for is_first in (True, False):
            result = tokshard("build", file, "--dask", client.scheduler.address, "--json")
            assert result.code == 0, result.stderr
            assert {step["shards_run"] > 0 for step in result.json["steps"].values()} == {is_first}
    lines = tokshard("decode", f"{bucket.out}/main").stdout.splitlines()
    assert [json.loads(line)["text"] for line in lines] == texts
    assert tokshard("status", file, "--json").json["status"] == "complete"
    assert tokshard("report", f"{bucket.out}/main", "-o", space.root / "main.html").code == 0


def test_ranks_at_once_share_a_bucket(space, bucket):
    space.add("a", shards=6)
    expected = bucket.take_over()
    ranks = [space.start("--rank", rank, "--world-size", 3) for rank in range(3)]
    assert [rank.result().shards for rank in ranks] == [(0, 2, 0)] * 3
    assert bucket.objects("data") == expected
    assert tokshard("verify", bucket.out).code == 0


def test_ranks_damage_and_strangers_are_as_on_a_disk(space, bucket):
    space.add("a", shards=3)
    expected = space.fresh()
    space.out = bucket.out
    for rank in (1, 0):
        assert space.run("--rank", rank, "--world-size", 2).code == 0
    part = "data/part-000000-000001.parquet"
    bucket.fs.pipe_file(f"{bucket.out}/{part}", expected[part][::-1])
    assert tokshard("verify", bucket.out).code == 1
    assert space.run().shards == (0, 1, 2)
    assert expected.items() < bucket.objects("").items()

    bucket.fs.pipe_file(f"{bucket.name}/theirs/notes.txt", b"mine")
    assert space.run("-o", f"s3://{bucket.name}/theirs", "--restart").code == 2
    assert len(bucket.fs.find(f"{bucket.name}/theirs")) == 1


def test_a_lease_from_another_machine_is_honoured_until_it_expires(space, bucket):
    space.add("a", shards=1)
    space.out = bucket.out
    for seconds, code in ((600, 75), (-1, 0)):
        terms = {"expires": time.time() + seconds, "machine": "far", "pid": 1, "token": "t"}
        bucket.fs.pipe_file(f"{bucket.out}/.state/leases/run.1", json.dumps(terms).encode())
        assert space.run().code == code
    assert not bucket.objects(".state/leases")


def test_a_lease_is_renewed_and_knows_when_it_has_run_out(bucket, monkeypatch):
    store = Folder(bucket.out)
    monkeypatch.setattr("tokshard.storage.terms.LIFETIME_SECONDS", 6.0)
    lease = leases.Lease.take(store, "run")
    first = bucket.objects(".state/leases")
    wait_until(lambda: bucket.objects(".state/leases") != first)
    assert leases.Lease.take(store, "run") is None
    with monkeypatch.context() as patch:
        later = time.time() + 100
        patch.setattr(leases.time, "time", lambda: later)
        with pytest.raises(TryAgainError, match="ran out"):
            lease.check()
    lease.release()


def test_of_many_takers_one_gets_the_lease(bucket):
    store, taken = Folder(bucket.out), []
    takers = [
        threading.Thread(target=lambda: taken.append(leases.Lease.take(store, "run")))
        for _ in range(6)
    ]
    for taker in takers:
        taker.start()
    for taker in takers:
        taker.join()
    (winner,) = filter(None, taken)
    winner.release()
    assert leases.held(store) == set()


def test_a_missing_bucket_is_named(space, server):
    space.add("a")
    result = space.run("-o", "s3://no-such-bucket/out")
    assert result.code == 1
    assert "Check that the bucket exists" in result.stderr


def test_the_missing_extra_is_named(space, server, monkeypatch):
    def missing(*_, **__):
        raise ImportError("s3fs")

    monkeypatch.setattr(sys.modules["fsspec.core"], "url_to_fs", missing)
    space.add("a")
    result = space.run("-o", "s3://bucket/out")
    assert result.code == 2
    assert "tokshard[s3]" in result.stderr


@pytest.mark.parametrize(
    ("status", "code"), [("409 No", "ConditionalRequestConflict"), ("412 No", "PreconditionFailed")]
)
def test_any_refusal_of_a_conditional_put_is_a_lost_race(
    space, bucket, server, monkeypatch, status, code
):
    def refusing(environ, start_response, application=server.application):
        if "HTTP_IF_NONE_MATCH" not in environ:
            return application(environ, start_response)
        start_response(status, [("Content-Type", "application/xml")])
        return [f"<Error><Code>{code}</Code><Message>no</Message></Error>".encode()]

    monkeypatch.setattr(server, "application", refusing)
    space.add("a")
    result = space.run("-o", bucket.out)
    assert result.code == 75
    assert "another run" in result.stderr


def test_a_mix_from_s3_to_s3_gives_the_local_bytes(space, bucket):
    space.add("a", shards=6)
    space.add("b", texts=[f"{text} a" for text in sentences("a", 24)])
    flags = ("--holdout", "20%", "--eos", "</s>", "--pack", "concat", "--max-length", "16")
    flags += ("--part-tokens", "100", "--dedup", "near")
    assert (
        space.run().code == tokshard("mix", space.out, "-o", space.root / "set", *flags).code == 0
    )
    source = f"s3://{bucket.name}/elsewhere/out"
    assert space.run("-o", source).code == 0
    result = tokshard("mix", source, "-o", bucket.out, "--json", *flags)
    assert result.code == 0, result.stderr
    expected = {
        n: data for n, data in published(space.root / "set").items() if n.startswith("data")
    }
    assert bucket.objects("data") | bucket.objects("data-validation") == expected
    assert result.json["documents_removed"] > 5
    assert not [name for name in bucket.objects(".state") if name.endswith((".tmp", ".words"))]
    assert tokshard("verify", bucket.out, "--sample", "5").code == 0


def test_a_large_file_is_uploaded_in_small_chunks(bucket):
    Folder(bucket.out).write("large", content := bytes(17 << 20))
    assert bucket.objects("") == {"large": content}
    assert bucket.fs.info(f"{bucket.out}/large")["ETag"].endswith('-3"')
