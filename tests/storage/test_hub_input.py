import json
import os
import subprocess
import sys

import datasets
import huggingface_hub.file_download
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.inputs import job_for, load, reader_for
from support.paths import STARTERS
from support.web import Hub, WebServer
from tokshard.errors import UsageError

NAME = "hf://datasets/owner/corpus"
CARD = b"""---
configs:
- config_name: en
  data_files:
  - {split: train, path: en/train-*}
  - {split: test, path: en/test-*}
- config_name: fr
  data_files: fr/*.jsonl
---
"""


def parquet(*texts):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"text": texts}), sink)
    return bytes(sink.getvalue())


FILES = {
    "README.md": CARD,
    "en/train-0.parquet": parquet("a", "b"),
    "en/train-1.parquet": parquet("c"),
    "en/test-0.parquet": parquet("t"),
    "fr/all.jsonl": b'{"text": "le"}',
}


@pytest.fixture
def hub(monkeypatch):
    with Hub() as hub:
        # Both libraries read HF_ENDPOINT once, when they are imported.
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", hub.url)
        for module in (huggingface_hub.constants, huggingface_hub.file_download):
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", hub.url)
        hub.commit(FILES)
        yield hub


def test_config_and_split(hub):
    assert load(NAME, config="en", split="train").texts == ["a", "b", "c"]
    assert load(NAME, config="en").texts == ["a", "b", "c", "t"]


def test_a_dataset_with_no_card(hub):
    hub.commit({"data/train.jsonl": FILES["fr/all.jsonl"]})
    assert load(NAME).texts == ["le"]


def test_text_files_are_not_silently_read_unlike_datasets(hub):
    hub.commit({"train.txt": b"a\nb\n"})
    with pytest.raises(UsageError, match="--input-format lines"):
        load(NAME)
    assert load(NAME, input_format="lines").texts == ["a", "b"]


def test_rows_that_the_card_leaves_out_are_not_read(hub):
    card = "---\nconfigs:\n- config_name: default\n  data_files: a.csv\n  nrows: 1\n---\n"
    hub.commit({"README.md": card.encode(), "a.csv": b"text\na\nb\n"})
    with pytest.raises(UsageError, match="chooses rows with 'nrows'"):
        load(NAME)


def test_a_path_or_glob_in_the_dataset(hub):
    assert load(f"{NAME}/fr").texts == ["le"]
    assert load(f"{NAME}/*/train-*.parquet").texts == ["a", "b", "c"]


def test_a_run_stays_on_its_commit_and_the_next_sees_what_changed(hub):
    before = load(f"{NAME}/en").shards
    first = before[0].input.location.split("@")[1].split("/")[0]
    hub.commit(FILES | {"en/test-0.parquet": parquet("new")})
    (rows,) = reader_for(job_for(NAME)).read([before[0]], print)
    assert rows.columns["text"].to_pylist() == ["t"]
    after = load(f"{NAME}/en").shards
    assert [shard.input.name for shard in after] == [shard.input.name for shard in before]
    assert [a.key == b.key for a, b in zip(after, before, strict=True)] == [False, True, True]
    assert load(f"{NAME}@{first}/en").texts == load(f"{NAME}/en", revision=first).texts
    assert load(NAME, config="en", split="test", revision=first).texts == ["t"]


def test_the_hub_may_fail_from_any_request_on(hub, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    load(NAME, config="fr")
    for before in range(len(hub.requests)):
        hub.commit(FILES | {"note": bytes([before])})  # A new commit, which no cache knows.
        # More failures in a row than huggingface_hub puts up with by itself.
        hub.faults = [None] * before + [429, 503] * 3
        assert load(NAME, config="fr").texts == ["le"]


@pytest.mark.parametrize(
    ("location", "options", "message"),
    [
        (NAME, {}, r"en.*fr.*--config"),
        (NAME, {"config": "de"}, r"'de'.*en.*fr"),
        (NAME, {"config": "en", "split": "dev"}, "Its splits: train, test"),
        (NAME, {"revision": "typo"}, "at this revision"),
        (f"{NAME}/de/a.parquet", {}, "does not exist"),
        ("hf://datasets/owner/typo", {}, "the Hub has no hf://datasets/owner/typo"),
        ("hf://owner/corpus", {}, "not a Hub dataset"),
    ],
)
def test_what_the_hub_lacks_is_a_usage_error(hub, location, options, message):
    with pytest.raises(UsageError, match=message):
        load(location, **options)


def test_the_command_streams_a_dataset_and_resumes(hub, tmp_path):
    command = [sys.executable, "-m", "tokshard", "run", NAME, "--config", "en", "--split", "train"]
    command += ["-t", STARTERS[0], "-o", tmp_path, "--workers", "2", "--json"]
    environment = os.environ | {"HF_ENDPOINT": hub.url}
    runs = [json.loads(subprocess.check_output(command, env=environment)) for _ in range(2)]
    assert [(run["rows_in"], run["shards_run"]) for run in runs] == [(3, 2), (3, 0)]


@pytest.fixture
def limited(hub):
    with WebServer() as hub.downloads:
        yield hub


def test_a_file_is_resolved_once_and_again_when_its_link_expires(limited):
    rows = [f"{number} " * 1000 for number in range(2000)]
    limited.commit({"a.jsonl": "".join(json.dumps({"text": row}) + "\n" for row in rows).encode()})
    assert load(f"{NAME}/a.jsonl", shard_size="500kB").texts == rows
    assert limited.resolved == 1 < len(limited.downloads.requests)
    limited.downloads.faults = [403]
    assert load(f"{NAME}/a.jsonl", shard_size="500kB").texts == rows
    assert limited.resolved == 2


def test_the_hubs_rate_limit_is_waited_out(limited, monkeypatch):
    pauses = []

    def sleep(seconds):
        pauses.append(seconds)
        limited.allowed = None

    monkeypatch.setattr("time.sleep", sleep)
    limited.allowed = 1
    assert load(f"{NAME}/en").texts == ["t", "a", "b", "c"]
    assert pauses == [241]


def test_planning_gets_further_with_each_window_of_the_rate_limit(limited, tmp_path):
    limited.commit({f"{n}.jsonl": b'{"text": "a %d"}' % n for n in range(12)})
    command = [sys.executable, "-m", "tokshard", "run", f"{NAME}/*.jsonl", "-t", STARTERS[0]]
    command += ["-o", tmp_path, "--time-limit", "60", "--json", "--workers", "1"]
    codes = []
    while 0 not in codes and len(codes) < 8:
        limited.resolved, limited.allowed = 0, 7
        result = subprocess.run(command, env=os.environ | {"HF_ENDPOINT": limited.url}, stdout=-1)
        codes.append(result.returncode)
    assert codes == [75] * (len(codes) - 1) + [0]
    assert json.loads(result.stdout)["rows_in"] == 12
