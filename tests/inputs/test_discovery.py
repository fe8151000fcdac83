import os

import pytest

from support.inputs import discovered, job_for, load, written
from tokshard.errors import DataError, UsageError


@pytest.fixture
def found(tmp_path, monkeypatch):
    """Makes `files` in the working directory, and gives those that `inputs` name."""
    monkeypatch.chdir(tmp_path)

    def found(files, *inputs, **options):
        for name in files:
            written(tmp_path, name, '{"text": "a"}')
        names = [each.name for each in discovered(job_for(*inputs, **options))]
        assert all(map(os.path.isabs, names))
        return [os.path.relpath(name) for name in names]

    return found


def test_inputs_keep_their_order_and_folders_are_sorted(found):
    files = ["z.csv", "d/a-b.JSONL.GZ", "d/a.parquet", "d/a/1.arrow", "d/b.tsv"]
    assert found(files[::-1], "z.csv", "d") == files


def test_a_file_is_read_once_however_it_is_spelled(found, tmp_path):
    os.symlink("d", "link")
    os.symlink("d/a.jsonl", "alias.jsonl")
    spellings = ["./d//a.jsonl", "d/", "d/../d/*.jsonl", "link", "alias.jsonl"]
    spellings += [tmp_path / "d", (tmp_path / "d").as_uri()]
    assert found(["d/a.jsonl"], *spellings) == ["d/a.jsonl"]


def test_dots_after_a_link_mean_what_they_mean_to_the_shell(found):
    os.symlink("far/away", "link")
    assert found(["far/away/b.jsonl", "far/a.jsonl", "a.jsonl"], "link/../a.jsonl") == [
        "far/a.jsonl"
    ]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("d [1]/*.jsonl", ["d [1]/a[0].jsonl", "d [1]/b.jsonl"]),
        ("d [1]/a[0].jsonl", ["d [1]/a[0].jsonl"]),
        ("d [1]/[a-b].*", ["d [1]/b.jsonl"]),
        ("**/?.jsonl", ["d [1]/b.jsonl", "d [1]/e/c.jsonl"]),
        ("*/*", ["d [1]/a[0].jsonl", "d [1]/b.jsonl", "d [1]/e/c.jsonl"]),
        ("d*/**", ["d [1]/a[0].jsonl", "d [1]/b.jsonl", "d [1]/e/c.jsonl"]),
        ("*/*.md", ["d [1]/README.md"]),
    ],
)
def test_globs(found, pattern, expected):
    files = ["a[0].jsonl", "b.jsonl", "e/c.jsonl", "README.md", ".h.jsonl", "_tmp/x.jsonl"]
    assert found([f"d [1]/{name}" for name in files], pattern) == expected


def test_companions_are_passed_over_in_silence(found, caplog):
    files = ["README.md", "LICENSE.txt", "_SUCCESS", ".a.parquet.crc", ".git/x.json", "~$a.csv"]
    assert found(["a.parquet", "dataset_info.json", *files], ".") == ["a.parquet"]
    assert caplog.text == ""


@pytest.mark.parametrize("name", ["manifest.json", "cover.PNG", "_temporary/b.csv"])
def test_what_holds_no_rows_is_only_mentioned(found, caplog, name):
    assert found(["a.parquet", name], ".") == ["a.parquet"]
    assert name.split("/")[0] in caplog.text


@pytest.mark.parametrize("name", ["b.xlsx", "notes.txt", "main.py", "_b.csv", "_posts/b.csv"])
def test_to_leave_out_over_a_hundredth_of_a_folder_is_an_error(found, tmp_path, caplog, name):
    written(tmp_path, "a.parquet", "x" * 1250)
    with pytest.raises(UsageError, match=rf"(?s)1.03% of \. may hold text.*{name}.*--input-format"):
        found([name], ".")
    assert found([], "*.parquet") == ["a.parquet"]
    written(tmp_path, "a.parquet", "x" * 1300)
    assert found([], ".") == ["a.parquet"]
    assert name in caplog.text


def test_a_pattern_does_not_lose_a_private_folder(found):
    with pytest.raises(UsageError, match=r"_old/b\.csv"):
        found(["_d/a.csv", "_d/_old/b.csv"], "_d/**/*.csv")
    assert found([], "_d/**/*.csv", input_format="csv") == ["_d/a.csv"]
    assert found([], "_d/_old") == found([], "_d/_old/*.csv") == ["_d/_old/b.csv"]


def test_a_folder_of_source_code(found):
    code = ["__init__.py", "_internal/a.c", "_internal/a.h", "requirements.txt", "train.pt"]
    others = ["logo.png", "libz.so", "__pycache__/a.pyc", ".git/HEAD"]
    assert found(code + others, ".", input_format="text") == code
    assert found([], "**/*.c", input_format="text") == ["_internal/a.c"]


def test_a_named_format_takes_files_of_unknown_kinds(found):
    files = ["README.md", "a.txt", "b.py", "c.parquet", "part-0"]
    assert found(files, ".", input_format="lines") == ["a.txt", "b.py", "part-0"]


@pytest.mark.parametrize("inputs", [["."], ["**/*.*"], ["*"], ["a.jsonl", "out"]])
def test_what_a_run_writes_or_uses_is_never_input(found, inputs):
    files = ["out/data/part-0.parquet", "old/.state/plan.json", "old/data/part-0.parquet"]
    options = {"output": "out", "tokenizer": "model.json", "log_file": "log.jsonl"}
    assert found(["a.jsonl", "model.json", "log.jsonl", *files], *inputs, **options) == ["a.jsonl"]


def test_a_named_file_in_the_output_folder_is_passed_over_only_if_a_run_wrote_it(found):
    files = ["a.jsonl", "out/data/part-0.parquet", "out/skipped-rows.jsonl"]
    assert found(files, *files, output="out") == ["a.jsonl"]
    with pytest.raises(UsageError, match=r"out/b\.jsonl is an input"):
        found(["out/b.jsonl"], "a.jsonl", "out/b.jsonl", output="out")


def test_links_that_lead_in_a_circle(found):
    os.symlink(".", "again")
    assert found(["a.jsonl"], ".") == found([], "**/*.jsonl") == ["a.jsonl"]


@pytest.mark.parametrize(
    ("files", "location", "message"),
    [
        ([], "typo.parquet", "typo.parquet does not exist"),
        (["d/a.csv"], "d/*.parquet", "matches nothing"),
        (["d/README.md"], "d", "holds no data"),
        (["d/a.docx"], "d", r"holds only .*a\.docx"),
        (["unused/a.csv"], "unused/a.csv", "lie in the output folder"),
        (["d/caf\udce9.csv"], "d", "not valid UTF-8. Rename it"),
    ],
)
def test_an_input_with_nothing_to_read_is_a_usage_error(found, files, location, message):
    with pytest.raises(UsageError, match=message):
        found(files, location)


def test_a_broken_link_and_a_pipe_are_named(tmp_path):
    os.symlink("gone", tmp_path / "a.jsonl")
    with pytest.raises(DataError, match=r"cannot read .*a\.jsonl"):
        load(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UsageError, match="pipe"):
        load(tmp_path / "pipe")


def test_a_named_format_overrules_the_names_if_none_agrees(found):
    assert found(["a.txt", "b.txt", "c.parquet"], ".", input_format="csv") == ["a.txt", "b.txt"]


@pytest.mark.parametrize("other", ["a.jsonl.gz", "a.parquet"])
def test_one_file_in_two_forms_is_an_error(found, other):
    assert len(found(["a.jsonl", "a.1.jsonl", "b/a.jsonl"], ".")) == 3
    with pytest.raises(UsageError, match="differ only in their extension"):
        found([other], ".")
    assert found([], "a.jsonl", f"a.*{other[-2:]}") == ["a.jsonl", other]


@pytest.mark.parametrize("option", ["config", "revision"])
def test_an_option_that_chooses_nothing_is_an_error(found, option):
    with pytest.raises(UsageError, match=f"--{option} would choose nothing"):
        found(["a.jsonl"], ".", **{option: "train"})


def test_a_table_with_a_log_is_read_only_by_a_pattern(found):
    with pytest.raises(UsageError, match=r"Delta Lake table.*t/\*\*/\*\.parquet"):
        found(["t/part-0.parquet", "t/_delta_log/0.checkpoint.parquet"], ".")
    assert found([], "t/**/*.parquet") == ["t/part-0.parquet"]


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/a", "metadata/v1.metadata.json"])
@pytest.mark.parametrize("place", ["t", "t/data", "t/data/lang=en/", "t/*/lang=*", "link"])
def test_no_folder_of_such_a_table_is_read(found, log, place):
    os.symlink("t/data", "link")
    with pytest.raises(UsageError, match="deleted rows"):
        found(["t/data/lang=en/0.parquet", f"t/{log}"], place)


def test_a_folder_named_metadata_makes_no_table(found):
    assert found(["t/data/0.parquet", "t/metadata/a.json"], "t/data") == ["t/data/0.parquet"]
