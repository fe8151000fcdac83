"""A build gives what its steps give as separate commands, and redoes only what it must."""

import json
import shutil

import pytest

import tokshard as library
from support.command import files_in, fingerprint, published, sentences, tokshard, write_tokenizer
from tokshard.options.common import RunnerOptions
from tokshard.output.claims import Claim
from tokshard.storage.folder import Folder

# The mixes come first, to show that the order is not the file's.
FILE = """
tokenizer = "tokenizer.json"
output = "sets"
workers = 1
seed = 7

[mix.anneal]
sources = { web = 1, code = 1 }
after = "main"

[mix.main]
sources = { web = 2, code = 1 }
exclude = ["exam"]
max_tokens = 150

[mix.only_code]
sources = ["sets/code"]

[run.web]
inputs = ["web/"]
[run.code]
inputs = ["code.jsonl"]
[run.exam]
inputs = ["exam.jsonl"]
"""
STEPS = ["web", "code", "exam", "only_code", "main", "anneal"]


class Project:
    def __init__(self, root):
        self.root, self.file, self.sets = root, root / "sets.toml", root / "sets"
        write_tokenizer(root / "tokenizer.json")
        self.file.write_text(FILE)
        for name in ("web/a", "web/b", "code"):
            self.add(name)
        self.add("exam", sentences("code", 1))

    def add(self, name, texts=None):
        path = self.root / f"{name}.jsonl"
        path.parent.mkdir(exist_ok=True)
        lines = (json.dumps({"text": text}) + "\n" for text in texts or sentences(name, 12))
        path.write_text("".join(lines))

    def edit(self, old, new):
        assert old in self.file.read_text()
        self.file.write_text(self.file.read_text().replace(old, new, 1))

    def build(self, *flags, command="build"):
        return tokshard(command, self.file, "--json", *flags)

    def worked(self, *flags):
        """The steps that a build has work for."""
        result = self.build(*flags)
        assert (result.code, result.json["status"]) == (0, "complete"), result.stderr
        return {name for name, step in result.json["steps"].items() if step["shards_run"]}

    def statuses(self):
        report = self.build(command="status").json
        return report["status"], {name: step["status"] for name, step in report["steps"].items()}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr("tokshard.runner.pool._can_fork", lambda: False)
    return Project(tmp_path)


def test_a_build_writes_what_the_commands_write(project):
    summary = library.build(project.file, quiet=True)
    assert (summary.status, set(summary.steps)) == ("complete", set(STEPS))
    assert summary.to_dict()["steps"]["main"]["documents_removed"] == 1

    root, apart = project.root, project.root / "apart"
    for name, input in {"web": "web", "code": "code.jsonl", "exam": "exam.jsonl"}.items():
        tokshard("run", root / input, "-t", root / "tokenizer.json", "-o", apart / name)
        assert published(apart / name) == published(project.sets / name)
    sources = [
        f"{project.sets}/web=2",
        f"{project.sets}/code=1",
        "--exclude",
        project.sets / "exam",
    ]
    tokshard("mix", *sources, "--max-tokens", 150, "--seed", 7, "-o", apart / "main")
    assert published(apart / "main") == published(project.sets / "main")
    sources = [f"{project.sets}/web=1", f"{project.sets}/code=1", "--after", project.sets / "main"]
    tokshard("mix", *sources, "--seed", 7, "-o", apart / "anneal")
    assert published(apart / "anneal") == published(project.sets / "anneal")


def test_only_what_has_changed_is_done_again(project):
    assert project.worked() == set(STEPS)
    before = [fingerprint(project.sets / name / "data") for name in STEPS]
    assert project.worked() == set()
    assert [fingerprint(project.sets / name / "data") for name in STEPS] == before

    project.add("web/c")
    steps = project.build().json["steps"]
    assert (steps["web"]["shards_run"], steps["web"]["shards_reused"]) == (1, 2)
    assert (steps["main"]["shards_reused"], steps["only_code"]["shards_run"]) == (0, 0)

    project.add("exam", sentences("web/a", 1))
    assert project.worked() == {"exam", "main", "anneal"}
    project.edit("web = 2", "web = 3")
    assert project.worked() == {"main", "anneal"}
    project.edit("seed = 7", "seed = 8")
    assert project.worked() == {"main", "only_code", "anneal"}
    project.edit("workers = 1", "workers = 2 # no byte depends on it")
    assert project.worked() == set()
    shutil.rmtree(project.sets / "code")
    assert project.worked() == {"code"}


def test_prune_takes_a_file_out_of_every_output(project):
    project.edit("max_tokens = 150", "")
    project.edit("{ web = 2, code = 1 }", '["web", "code"]')
    project.edit("{ web = 1, code = 1 }", '["web"]\nmax_epochs = 2')
    project.add("web/gone", ["heron heron heron"])
    project.worked()

    def holders():
        texts = {name: tokshard("decode", project.sets / name).stdout for name in STEPS}
        return {name for name in STEPS if '"heron heron heron"' in texts[name]}

    assert holders() == {"web", "main", "anneal"}
    (project.root / "web/gone.jsonl").unlink()
    refusal = project.build()
    assert (refusal.code, "--prune" in refusal.stderr) == (2, True)
    assert project.worked("--no-prune") == set()
    project.worked("--prune")
    assert holders() == set()


def test_pruned_rows_leave_a_set_that_cannot_be_made_anew(project):
    project.edit("max_tokens = 150", "max_tokens = 300")
    project.edit('after = "main"', "")
    project.worked()
    (project.root / "web/a.jsonl").unlink()
    result = project.build("--prune")
    assert (result.code, "[mix.main]" in result.stderr) == (2, True)
    assert not published(project.sets / "main")
    assert published(project.sets / "only_code")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_tokens", "max_tokns", "[mix.main]: there is no option 'max_tokns'. Did you mean"),
        ("seed", "sede", "there is no option 'sede'"),
        ("= 150", '= "lots"', "[mix.main]: --max-tokens cannot be 'lots'"),
        ("max_tokens = 150", 'pack = "concat"', "[mix.main]: --pack"),
        ("max_tokens = 150", 'eos = "<no>"', "[mix.main]: --eos"),
        ('after = "main"', 'after = "anneal"', "no mix can come first in: anneal after anneal"),
        ('after = "main"', 'after = "web"', "web is a run step"),
        ('after = "main"', 'after = "main"\ndedup = "near"', "[mix.anneal]: --dedup is taken"),
        ('after = "main"', 'after = "main"\nexclude = ["web"]', "[mix.anneal]: exclude is taken"),
        ("max_tokens = 150", 'balance = "lang"', "[mix.main]: --balance"),
        ("web = 2", "wbe = 2", "there is no step 'wbe'"),
        ('["exam"]', '["only_code"]', "only_code is a mix"),
        ('["exam.jsonl"]', '["exma.jsonl"]', "exma.jsonl does not exist"),
        ("[run.exam]", '[run.exam]\ntext_column = "body"', "[run.exam]: "),
        ("[run.code]", '[run.code]\ntokenizer = "other.json"', "different tokenizers"),
        ("[run.code]", '[run.code]\npack = "concat"\nmax_length = 8\neos = "</s>"', "is packed"),
        ("[run.code]", '[run.code]\noutput = "x"', "output is for the whole build"),
        ("[run.exam]", '[run."../exam"]', "cannot name a step's folder"),
        ("[run.exam]", "[run.Main]", "two steps are called"),
        ("[run.exam]", "[runs.exam]", "[runs.NAME] is no kind of step"),
        ("[run.exam]", "[run]", "each step needs a name"),
        ("workers = 1", "rank = 0", "no ranks"),
        ('output = "sets"', "", "the steps need a folder"),
    ],
)
def test_a_mistake_in_any_step_stops_the_build_before_any_work(project, old, new, message):
    write_tokenizer(project.root / "other.json", ["another", "vocabulary"])
    project.edit(old, new)
    result = project.build()
    assert (result.code, result.json["status"], result.json["steps"]) == (2, "refused", {})
    assert message in result.stderr
    assert "tokshard-" not in result.stderr.replace(str(project.root), "")  # no stand-in's path
    assert not project.sets.exists()


def test_tokens_are_discarded_only_on_request_and_only_where_settings_changed(project):
    project.worked()
    project.add("web/c")
    project.edit("[run.code]", "[run.code]\nmax_length = 9")
    before = files_in(project.sets)
    result = project.build()
    assert result.code == 2
    assert "[run.code]" in result.stderr and "--restart" in result.stderr
    assert files_in(project.sets) == before

    steps = project.build("--restart").json["steps"]
    assert [steps[name]["shards_reused"] for name in ("web", "code", "exam")] == [2, 0, 1]
    assert project.worked("--restart") == set()


def test_a_failure_holds_up_only_the_steps_that_need_the_failed_one(project):
    (project.root / "web/b.jsonl").write_text('{"text": "red"}\n{"text": \n')
    result = project.build()
    statuses = {name: step["status"] for name, step in result.json["steps"].items()}
    assert statuses == dict.fromkeys(["code", "exam", "only_code"], "complete") | {"web": "failed"}
    assert result.code == 1
    assert "error: [run.web]: " in result.stderr and "not up to date: web, main" in result.stderr
    project.add("web/b")
    assert project.worked() == {"web", "main", "anneal"}


def test_a_warning_names_its_step_and_stays_in_its_summary(project):
    project.add("web/b", sentences("web/a", 12))
    result = project.build("--quiet")
    (line,) = result.stderr.splitlines()
    assert line.startswith("warning: [run.web]: some inputs have the same content")
    assert [name for name, step in result.json["steps"].items() if step["warnings"]] == ["web"]


def test_out_of_time_a_build_keeps_the_old_set_and_goes_on_later(project):
    assert project.build("--time-limit", 0).code == 75
    project.worked()
    assert project.worked("--time-limit", 0) == set()
    project.edit("web = 2", "web = 3")
    before = published(project.sets / "main")
    result = project.build("--time-limit", 0)
    assert (result.code, result.json["status"]) == (75, "try_again")
    assert published(project.sets / "main") == before
    assert project.worked() == {"main", "anneal"}


def test_the_rest_of_a_time_limit_may_be_too_short_for_a_later_step(project, monkeypatch):
    """That is no failure, as the same limit would be for a whole run."""
    project.worked()
    shutil.rmtree(project.sets / "web")
    (part,) = (project.sets / "code/data").iterdir()
    part.unlink()
    time_left = iter([None, 1e-9])
    monkeypatch.setattr("tokshard.building.build.Build._time_left", lambda _: next(time_left))
    result = project.build()
    statuses = {name: step["status"] for name, step in result.json["steps"].items()}
    assert (result.code, statuses) == (75, {"web": "complete", "code": "try_again"})


def test_a_second_build_leaves_the_first_alone(project):
    with Claim(Folder(str(project.sets)), RunnerOptions()):
        assert project.build().code == 75
        assert project.statuses()[0] == "running"
    assert not (project.sets / "web").exists()


def test_plan_and_status_take_the_file(project):
    assert project.statuses() == ("incomplete", dict.fromkeys(STEPS, "not_begun"))
    plans = project.build(command="plan").json["steps"]
    assert plans["web"]["shards_to_run"] == 2
    assert plans["main"] == {"waits_for": ["web", "code", "exam"]}
    assert not project.sets.exists()

    project.worked()
    complete = dict.fromkeys(STEPS, "complete")
    assert project.statuses() == ("complete", complete)
    project.edit("web = 2", "web = 3")
    assert project.statuses() == (
        "incomplete",
        complete | {"main": "outdated", "anneal": "outdated"},
    )
    plans = project.build(command="plan").json["steps"]
    assert [name for name in STEPS if plans[name].get("shards_to_run")] == ["main"]
    assert plans["anneal"] == {"waits_for": ["main"]}
    assert "main\n  outdated" in tokshard("status", project.file).stdout


def test_a_file_for_another_command_says_so(project):
    assert "a job for `tokshard build`" in tokshard("run", project.file).stderr
    project.file.write_text('inputs = ["web/"]\noutput = "out"')
    assert "use `tokshard run`" in project.build().stderr
