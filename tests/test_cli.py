"""The command's surface: help, exit codes, the summary and its manual."""

import os
import re
import subprocess
import sys
import tomllib

import pytest

import tokshard as package
from support.command import published, tokshard
from support.paths import ROOT

PROMISED_KEYS = {
    *("status", "shards_total", "shards_run", "shards_reused", "rows_in", "rows_out"),
    *("rows_skipped", "rows_null", "rows_truncated", "tokens", "unknown_tokens"),
    *("dropped_characters", "seconds"),
}


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from tokshard.cli import main; assert main(['run', '--help']) == 0\n"
        "assert not {'numpy', 'pyarrow', 'fsspec', 'tqdm'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


def test_the_version_is_the_projects():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert tokshard("--version").stdout == f"tokshard {version}\n"


def test_every_public_name_exists():
    assert all(hasattr(package, name) for name in package.__all__)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["missing.parquet"], "missing.parquet"),
        (["--text-column", "body"], "text"),
        (["-t", "missing.json"], "missing.json"),
        (["--workers", "0"], "--workers"),
        (["--max-lenght", "3"], "--max-length"),
        (["--pack", "concat"], "--max-length"),
        (["a.toml", "b.toml"], "both job files"),
        (["missing.toml"], "missing.toml"),
        (["-o", __file__], "is not a folder"),
        (["-o", "hf://datasets/a/b"], "cannot hold an output"),
    ],
)
def test_bad_usage_exits_2_with_a_summary_and_makes_nothing(space, flags, message):
    space.add("a")
    result = space.run(*flags)
    assert result.code == 2
    assert message in result.stderr
    assert result.json.keys() >= PROMISED_KEYS
    assert result.json["status"] == "refused"
    assert not space.out.exists()


def test_json_in_a_job_file_holds_for_errors_too(space):
    (space.root / "job.toml").write_text("json = true\ninputs = 'corpus'\noutput = 'out'")
    assert tokshard("run", space.root / "job.toml", "-t", "gone.json").json["status"] == "refused"


def test_control_characters_do_not_reach_the_terminal_or_the_log(space):
    space.add("a")
    log = space.root / "run.log"
    result = space.run("\x1b[2Jgone\nERROR forged", "--log-file", log, "-o", space.root / "o")
    assert result.code == 2
    assert "\\x1b[2J" in result.stderr
    assert "\x1b" not in result.stderr + result.stdout + log.read_text()
    assert "\nERROR" not in log.read_text()


@pytest.mark.parametrize(
    ("redirection", "code"), [("<&- >&- 2>&-", 0), ("2>/dev/full", 0), (">/dev/full", 1), ("", 0)]
)
@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_streams_that_are_closed_full_or_unread_do_no_harm(space, redirection, code):
    space.add("a")
    reader, unread = os.pipe()
    os.close(reader)
    shell = ["bash", "-c", f'exec "$@" {redirection}', "-", sys.executable, "-m", "tokshard"]
    streams = {"stdout": unread, "stderr": subprocess.PIPE, "text": True}
    result = subprocess.run([*shell, *space.arguments()], **streams)
    os.close(unread)
    assert result.returncode == code
    assert "Traceback" not in result.stderr
    assert published(space.out) == space.fresh()


def test_an_error_of_the_system_is_a_message_and_no_traceback(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    result = tokshard("status", "out", "--json")
    assert (result.code, result.json["status"]) == (1, "failed")


def test_the_help_has_the_manuals_sections_and_ends_with_examples():
    lines = tokshard("run", "--help").stdout.splitlines()
    headings = [line.strip() for line in lines if re.fullmatch(r" *\w+:", line)]
    assert headings == [
        f"{name}:"
        for name in (
            "Input",
            "Choosing",
            "Tokens",
            "Labels",
            "Output",
            "Checks",
            "Running",
            "Examples",
        )
    ]
