"""Listing and change on a store of fsspec. S3 itself is tried in tests/output/test_objects.py."""

import uuid

import fsspec
import pytest

from support.inputs import load
from tokshard.errors import UsageError


@pytest.fixture
def root():
    root = f"memory://{uuid.uuid4().hex}"
    for name in ("b.jsonl", "a [1]/a.jsonl", "_SUCCESS", "out/data/part-0.jsonl"):
        fsspec.filesystem("memory").pipe(f"{root}/{name}", b'{"text": "%s"}' % name.encode())
    yield root
    fsspec.filesystem("memory").rm(root, recursive=True)


@pytest.mark.parametrize("pattern", ["", "/", "/*", "/**/*.jsonl"])
def test_folders_and_globs_leave_out_the_output(root, pattern):
    assert load(root + pattern, output=f"{root}/out/").texts == ["a [1]/a.jsonl", "b.jsonl"]


def test_without_a_digest_from_the_store_the_content_decides(root):
    def shard():
        return load(f"{root}/b.jsonl").shards[0]

    first, again = shard(), shard()
    fsspec.filesystem("memory").pipe(f"{root}/b.jsonl", b'{"text": "changed"}')
    assert first.input.stamp != again.input.stamp
    assert first.key == again.key != shard().key


def test_a_missing_object_is_a_usage_error(root):
    with pytest.raises(UsageError, match=r"typo\.jsonl does not exist"):
        load(f"{root}/typo.jsonl")


def test_keys_in_an_s3_url_are_refused_and_not_repeated():
    with pytest.raises(UsageError, match=r"^s3://bucket/a\.csv: .*AWS_ACCESS_KEY_ID"):
        load("s3://KEY:sec/ret@bucket/a.csv")
