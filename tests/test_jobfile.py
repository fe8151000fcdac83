"""Job files, as people save them and wherever they lie."""

import pytest

from support.command import tokshard
from tokshard import UsageError
from tokshard.stages.jobfile import read_job_file

JOB = """\
# Tokenizes the café's notes.
inputs = "../corpus/*.parquet"
tokenizer = "../tokenizer.json"
output = "../out"
shard-size = 1
workers = 1
max_length = 3
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_saved_form_reads_alike(tmp_path, encoding, newline):
    (tmp_path / "job.toml").write_bytes(JOB.replace("\n", newline).encode(encoding))
    values = read_job_file(str(tmp_path / "job.toml"))
    assert (values["output"], values["max_length"]) == (f"{tmp_path}/../out", 3)


def test_paths_are_relative_to_the_file_and_flags_override_it(space):
    texts = space.add("a")
    path = space.root / "jobs [old]" / "JOB.TOML"
    path.parent.mkdir()
    path.write_text(JOB)
    assert tokshard("run", path, "--max-length", "5", "--json").shards == (0, 2, 0)
    assert space.ids() == [ids[:5] for ids in space.reference_ids(texts)]


def test_hub_names_and_urls_stay_as_they_are(tmp_path):
    path = tmp_path / "job.toml"
    path.write_text('inputs = ["hf://datasets/a/b"]\ntokenizer = "org/model"\noutput = "s3://b/o"')
    assert list(read_job_file(str(path)).values()) == [
        ("hf://datasets/a/b",),
        "org/model",
        "s3://b/o",
    ]
    (tmp_path / "org/model").mkdir(parents=True)
    assert read_job_file(str(path))["tokenizer"] == str(tmp_path / "org/model")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"text_colum = 'a'", "Did you mean 'text_column'"),
        (b"workers = 1\nshard_size = 1MB", "line 2"),
        ("output = “out”".encode(), "curly quotes"),
        (b'output = "C:\\data"', "single quotes"),
        ("workers =\xa01".encode(), "no-break spaces"),
        (b"[job]\nworkers = 1", r"Remove the line \[job\]"),
        (b"# caf\xe9", "Save it as UTF-8"),
    ],
)
def test_a_broken_file_is_named_with_the_cause(tmp_path, content, message):
    (tmp_path / "job.toml").write_bytes(content)
    with pytest.raises(UsageError, match=f"job.toml: .*{message}"):
        read_job_file(str(tmp_path / "job.toml"))
