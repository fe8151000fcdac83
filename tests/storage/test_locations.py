import sys
import urllib.error

import pytest

from tokshard.base.secrets import redact
from tokshard.errors import DataError, UsageError
from tokshard.storage.folder import Folder
from tokshard.storage.locations import locate, public_name
from tokshard.storage.retries import retry


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:p@ss@host/a.csv?sig=1&b=2", "https://host/a.csv"),
        ("s3://KEY:sec/ret+@bucket/key", "s3://bucket/key"),
        ("403, url='http://host:80/a@b?token' said", "403, url='http://host:80/a@b' said"),
        ("https://host/my file.csv?sig=1", "https://host/my file.csv"),
        ("s3://bucket/part-?.parquet", "s3://bucket/part-?.parquet"),
        ("hf://datasets/a/b@main", "hf://datasets/a/b@main"),
        ("abfs://box@account.dfs.core.windows.net/a", "abfs://box@account.dfs.core.windows.net/a"),
        ("abfs://me:key@account/a", "abfs://account/a"),
        ("/data/what?a=1.txt", "/data/what?a=1.txt"),
    ],
)
def test_redact(text, expected):
    assert redact(text) == expected


def test_redact_gets_through_long_messages():
    text = "s3://" + "x" * 500_000
    assert redact(text) == text


@pytest.fixture
def pauses(monkeypatch):
    pauses = []
    monkeypatch.setattr("time.sleep", pauses.append)
    return pauses


def failing(*errors):
    left = list(errors)

    def action():
        if left:
            raise left.pop(0)
        return "done"

    return action


def reply(status, **headers):
    return urllib.error.HTTPError("http://host", status, "no", headers, None)


def test_pauses_grow_and_honour_the_server(pauses):
    action = failing(TimeoutError(), reply(500), reply(503), reply(429, **{"Retry-After": "20"}))
    assert retry(action, "read it") == "done"
    assert pauses == sorted(pauses)
    assert pauses[-1] == 20


@pytest.mark.parametrize("error", [PermissionError("denied"), reply(403), ValueError("no")])
def test_a_lasting_failure_is_not_tried_again(pauses, error):
    with pytest.raises(DataError, match=r"cannot read https://host/a: "):
        retry(failing(error), "read https://host/a?sig=1")
    assert pauses == []


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(UsageError, match="pip install gcsfs"):
        locate("gs://bucket/key")


def test_an_unknown_scheme_is_a_usage_error():
    with pytest.raises(UsageError, match="not a usable URL"):
        locate("nonsense://a")


@pytest.mark.parametrize("host", ["", "localhost"])
def test_a_file_url_means_the_same_for_inputs_and_outputs(tmp_path, host):
    url = f"file://{host}{tmp_path}/my%20out"
    assert Folder(url).location == locate(url)[1] == f"{tmp_path}/my out"


@pytest.mark.parametrize("name", ["author", "keyword", "design", "passage", "tokenizer", "skip"])
def test_a_parameter_that_only_resembles_a_secret_tells_urls_apart(name):
    assert public_name(f"https://host/a.csv?{name}=a") != public_name(
        f"https://host/a.csv?{name}=b"
    )


@pytest.mark.parametrize(
    "name",
    ["X-Amz-Date", "AWSAccessKeyId", "Key-Pair-Id", "access_token", "apikey", "sig", "skoid"],
)
def test_a_signing_parameter_is_no_part_of_the_name(name):
    assert public_name(f"https://host/a.csv?{name}=a") == "https://host/a.csv"
