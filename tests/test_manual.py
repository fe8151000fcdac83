"""The manual's examples run, its links lead somewhere, and it names every option.

Each `sh`, `toml` or `python` block runs alone, in a folder that holds `corpus/`, `tokenizer.json`,
`job.toml`, `jobs/` and `configs/`. A block that runs no job itself also finds the finished outputs
`out`, `out/quickstart`, `out/chat` and `out/mixture`. One that trains finds a tiny `model`,
`encoder` or `translator` and the output of the job that it loads, and is skipped without PyTorch.

- Of an `sh` block, the `tokshard` commands run. Other programs (pip, sbatch, the scripts) do not.
- A command or a `toml` or `python` block that has a URL, `--dask`, `$` or `...` in it needs what
  is not here, and does not run. Nor does a block whose fence says so: ```sh no-run
- Whether it runs or not, its syntax, its `tokshard` flags and its `scripts/` paths are checked. One
  that does not run is then reported as skipped.
"""

import contextlib
import json
import re
import shutil
import tomllib
import typing
from pathlib import Path

import pytest

from support.chats import starter_model
from support.command import tokshard
from support.manual import FENCE, PAGES, examples, tokshard_commands
from support.models import tiny
from support.paths import ROOT
from tokshard.cli.commands import commands
from tokshard.options.job import FIELDS
from tokshard.options.mix import MIX_FIELDS
from tokshard.runner.summary import Status, Summary
from tokshard.stages.jobfile import command_for

TINY_MODELS = {
    "model": ("llama", "CausalLM"),
    "encoder": ("bert", "MaskedLM"),
    "translator": ("t5", "Seq2SeqLM"),
}
NEEDS_MORE = re.compile(r"://|--dask|\$|\.\.\.")


def each(*languages):
    chosen = [example for example in examples() if example.language in languages]
    return pytest.mark.parametrize("example", chosen, ids=lambda example: example.place)


def succeed(*arguments):
    result = tokshard(*arguments)
    stops_on_purpose = "--time-limit 0" in " ".join(arguments)
    assert result.code == (75 if stops_on_purpose else 0), result.stdout + result.stderr


@pytest.fixture(scope="module")
def furnished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    for name in ("jobs", "configs"):
        shutil.copytree(ROOT / name, folder / name)
    with contextlib.chdir(folder):
        shutil.copy("configs/tokenizers/bpe-chat-markers.json", "tokenizer.json")
        rows = map(json.loads, Path("jobs/sample/notes.jsonl").read_bytes().splitlines())
        lines = "".join(json.dumps(row | {"url": f"notes/{row['id']}"}) + "\n" for row in rows)
        Path("corpus").mkdir()
        Path("corpus/a.jsonl").write_text(lines)
        Path("corpus/b.jsonl").write_text(lines * 2)
        job = 'inputs = ["corpus/"]\ntokenizer = "tokenizer.json"\noutput = "out/job"\n'
        Path("job.toml").write_text(job)
        succeed("run", "job.toml", "-o", "out")
        succeed("run", "jobs/quickstart.toml")
        succeed("run", "jobs/chat.toml")
        succeed("mix", "jobs/mixture.toml")
    return folder


@pytest.fixture
def folder(example, furnished, tmp_path, monkeypatch):
    runs_a_job = example.language == "toml" or re.search(r"tokshard[ .](run|plan)\b", example.code)
    left_out = shutil.ignore_patterns("out") if runs_a_job else None
    monkeypatch.chdir(shutil.copytree(furnished, tmp_path / "manual", ignore=left_out))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@each("sh", "bash", "yaml")
def test_commands(example, folder):
    for path in re.findall(r"(?<![\w/])scripts/[\w./-]*\w", example.code):
        assert (ROOT / path).exists()
    ran = 0
    for arguments in tokshard_commands(example.code):
        command = commands.commands.get(arguments[0], commands)
        known = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        flags = {word.partition("=")[0] for word in arguments if re.match("--?[A-Za-z]", word)}
        assert flags <= {*known, "-h", "--help"}
        is_shell = example.language != "yaml"
        if is_shell and example.may_run and not NEEDS_MORE.search(" ".join(arguments)):
            succeed(*arguments)
            ran += 1
    if not ran:
        pytest.skip("checked, but it has no tokshard command that can run here")


def skip_unless_it_can_run(example):
    if not example.may_run or NEEDS_MORE.search(example.code):
        pytest.skip("its syntax is checked, but it cannot run here")


@each("toml")
def test_job_files(example, folder):
    tomllib.loads(example.code)
    skip_unless_it_can_run(example)
    path = "jobs/example.toml" if '"../' in example.code else "example.toml"
    Path(path).write_text(example.code)
    succeed(command_for(path) or "run", path)


@each("python")
def test_python(example, folder):
    code = compile(example.code, example.place, "exec")
    skip_unless_it_can_run(example)
    for library, sign in {"torch": r"torch|Trainer", "trl": "from trl"}.items():
        if re.search(sign, example.code):
            pytest.importorskip(library)
    for name, (family, head) in TINY_MODELS.items():
        if f'"{name}"' in example.code:
            saved = starter_model(Path(name), pad_token="[PAD]", mask_token="[UNK]")
            tiny(family, head, pad_token_id=0).save_pretrained(saved)
    for name in re.findall(r'load\("out/([\w-]+)"', example.code):
        if not Path("out", name).exists() and Path(f"jobs/{name}.toml").exists():
            succeed("run", f"jobs/{name}.toml")
    exec(code, {"__name__": "example"})


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub("`[^`]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_manual_names_every_option_command_key_and_status():
    manual = "".join(
        (ROOT / "docs" / name).read_text() for name in ("jobs.md", "mixing.md", "cleaning.md")
    )
    flags = [field.flag.removeprefix("--") for field in (FIELDS | MIX_FIELDS).values()]
    flags = [flag for flag in flags if flag not in ("inputs", "sources")]
    missing = [f for f in flags if f"`--{f}" not in manual and f"`--no-{f}" not in manual]
    missing += [name for name in commands.commands if f"tokshard {name}" not in manual]
    names = [*Summary.__struct_fields__, *typing.get_args(Status)]
    missing += [name for name in names if f"`{name}`" not in manual]
    assert not missing
