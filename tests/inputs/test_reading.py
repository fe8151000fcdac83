import os
import shutil
import time

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.inputs import job_for, reader_for, surveys_of, written
from tokshard.errors import DataError
from tokshard.inputs.model import Survey


def surveyed(path):
    job = job_for(path)
    return surveys_of(job)[0]


def reader(path):
    return reader_for(job_for(path)).read([surveyed(path).shards[0]], print)


def rewrite(path, content):
    """Changes a file in place, and sets its modification time back."""
    before = path.stat()
    time.sleep(0.02)  # File times advance by clock ticks.
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_change_that_leaves_size_time_and_footer_alone_is_seen(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"text": ["a", "mild", "z"]}), path, compression=None)
    before = surveyed(path)
    rewrite(path, path.read_bytes().replace(b"mild", b"wild"))
    after = surveyed(path)
    assert after.shards[0].input.stamp != before.shards[0].input.stamp
    assert after.fingerprint != before.fingerprint


def test_a_copy_has_the_same_shards(tmp_path):
    path = written(tmp_path, "a.jsonl", '{"text": "a"}')
    copy = shutil.copy(path, tmp_path / "b.jsonl")
    assert surveyed(copy).shards[0].key == surveyed(path).shards[0].key


def test_a_survey_survives_json(tmp_path):
    job = job_for(written(tmp_path, "a.jsonl", '{"text": "a", "id": 1}'), keep="id,url")
    survey = surveys_of(job)[0]
    assert msgspec.json.decode(msgspec.json.encode(survey), type=Survey) == survey


def test_a_file_that_was_only_touched_is_read(tmp_path):
    path = written(tmp_path, "a.jsonl", '{"text": "a"}')
    batches = reader(path)
    rewrite(path, path.read_bytes())
    assert [rows.columns["text"].to_pylist() for rows in batches] == [["a"]]


@pytest.mark.parametrize("started", [False, True])
@pytest.mark.parametrize("change", ["edit", "cut", "delete"])
def test_a_change_after_the_survey_is_an_error(tmp_path, started, change):
    content = b'{"text": "%s"}\n' % (b"a" * 1000) * 3000
    path = written(tmp_path, "a.jsonl", content)
    batches = reader(path)
    if started:
        next(batches)
    if change == "delete":
        path.unlink()
    else:
        rewrite(path, content.replace(b"aa", b"ab") if change == "edit" else content[:5000])
    with pytest.raises(DataError, match=r"a\.jsonl (changed|went away) during the run"):
        list(batches)
