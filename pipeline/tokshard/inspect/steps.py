"""`tokshard plan` and `tokshard status` for a build file: the same reports, step by step."""

from collections.abc import Mapping
from textwrap import indent
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from tokshard.base import logs
from tokshard.base.wording import some
from tokshard.building.checks import check_steps
from tokshard.building.file import Step, naming, read_build_file
from tokshard.inspect.plan import PlanReport, plan_of
from tokshard.inspect.status import StatusReport, status_report
from tokshard.options.mix import Mix
from tokshard.output.claims import running
from tokshard.output.ledger import Ledger
from tokshard.output.manifest import MANIFEST
from tokshard.stages.mix.stage import Mixing
from tokshard.storage.folder import Folder


class Waiting(msgspec.Struct):
    """The plan of a mix, while what it reads is still to change."""

    waits_for: list[str]

    def __str__(self) -> str:
        return f"waits for {some(self.waits_for, 10)}, and is then made if anything has changed"


class BuildPlan(msgspec.Struct):
    steps: dict[str, PlanReport | Waiting]

    def __str__(self) -> str:
        return _step_by_step(self.steps)


class NotBegun(msgspec.Struct):
    status: Literal["not_begun"] = "not_begun"

    def __str__(self) -> str:
        return "not begun"


class BuildStatus(msgspec.Struct):
    status: Literal["complete", "running", "incomplete"]
    steps: dict[str, StatusReport | NotBegun]

    def __str__(self) -> str:
        remark = ": run `tokshard build` to finish it" * (self.status == "incomplete")
        return f"{self.status}{remark}\n{_step_by_step(self.steps)}"


def _step_by_step(reports: Mapping[str, object]) -> str:
    return "\n".join(f"{name}\n{indent(str(report), '  ')}" for name, report in reports.items())


def build_plan(path: str, overrides: Mapping[str, Any]) -> BuildPlan:
    file = read_build_file(path, overrides)
    findings = check_steps(file)
    plans: dict[str, PlanReport | Waiting] = {}
    changing: set[str] = set()
    for step in file.steps:
        if awaited := [name for name in step.needs if name in changing]:
            plans[step.name] = Waiting(awaited)
            changing.add(step.name)
            continue
        with naming(step.heading), logs.labelled(step.heading):
            job = replace(step.job, restart=findings[step.name].restarts or _is_outdated(step))
            plans[step.name] = plan = plan_of(job, findings[step.name].surveys)
        if plan.shards_to_run or plan.files_to_remove or not _has_manifest(step):
            changing.add(step.name)
    return BuildPlan(plans)


def build_status(path: str) -> BuildStatus:
    """It goes by the outputs. Only `plan` looks for new inputs."""
    file = read_build_file(path)
    reports: dict[str, StatusReport | NotBegun] = {}
    for step in file.steps:
        folder = Folder(step.job.output)
        if not (running(folder) or Ledger(folder).holds_output):
            reports[step.name] = NotBegun()
            continue
        with naming(step.heading), logs.labelled(step.heading):
            reports[step.name] = report = status_report(step.job.output)
            is_behind = any(reports[name].status != "complete" for name in step.needs)
            if report.status == "complete" and (is_behind or _is_outdated(step)):
                report.status = "outdated"
    statuses = {report.status for report in reports.values()}
    if "running" in statuses or running(Folder(file.options.output)):
        return BuildStatus("running", reports)
    return BuildStatus("complete" if statuses == {"complete"} else "incomplete", reports)


def _has_manifest(step: Step) -> bool:
    return MANIFEST in Folder(step.job.output).listing("")


def _is_outdated(step: Step) -> bool:
    """Whether it is a mix that a build would make anew. What it reads must be complete."""
    if not isinstance(step.job, Mix):
        return False
    return bool(Mixing(step.job).changes(Ledger(Folder(step.job.output), forgive_damage=True)))
