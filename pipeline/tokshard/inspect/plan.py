"""`tokshard plan`: what a run or a mix would do, and how much it would write."""

import math
import tempfile
from collections.abc import Mapping
from typing import Any

import msgspec

from tokshard.base.wording import byte_size, one_line, percent, plural
from tokshard.inputs.model import Survey
from tokshard.inspect.estimate import Estimate, estimate
from tokshard.options.job import Job
from tokshard.options.mix import Mix
from tokshard.output.ledger import Ledger
from tokshard.output.plan import Plan, Task
from tokshard.output.receipts import total
from tokshard.runner.places import check_output
from tokshard.runner.schedule import raise_together
from tokshard.runner.stage import tasks_of_rank
from tokshard.stages.mix import phases
from tokshard.stages.mix.layout import part_borders
from tokshard.stages.mix.quotas import Supply, token_quotas
from tokshard.stages.mix.stage import Mixing
from tokshard.stages.run.planner import Planner
from tokshard.storage.base import FileInfo
from tokshard.storage.folder import Folder


class PlanReport(msgspec.Struct, omit_defaults=True):
    inputs: int
    inputs_gone: int
    shards_total: int
    shards_reused: int
    shards_to_run: int
    files_to_remove: int
    estimated_text_bytes: int
    estimated_tokens: int
    estimated_output_bytes: int
    sources: dict[str, dict[str, float]] = {}
    """For a mix: about the tokens that each source gives to training, and its epochs."""

    def __str__(self) -> str:
        gone = f", and {self.inputs_gone:,} gone whose parts stay" if self.inputs_gone else ""
        trained = max(sum(each["tokens"] for each in self.sources.values()), 1)
        lines = [
            f"source  {one_line(name)}: about {int(each['tokens']):,} tokens "
            f"({percent(each['tokens'] / trained)}), {each['epochs']:.3g} epochs"
            for name, each in self.sources.items()
        ] or [
            f"inputs  {plural(self.inputs, 'file')}{gone}",
            f"text    about {byte_size(self.estimated_text_bytes)}",
        ]
        lines += [
            f"shards  {self.shards_total:,}: {self.shards_to_run:,} to run, "
            f"{self.shards_reused:,} to reuse",
            f"output  about {self.estimated_tokens:,} tokens "
            f"in {byte_size(self.estimated_output_bytes)}",
        ]
        if self.files_to_remove:
            lines.append(f"remove  {plural(self.files_to_remove, 'outdated or damaged file')}")
        return "\n".join(lines)


def plan_report(kind: type[Job] | type[Mix], options: dict[str, Any]) -> PlanReport:
    """With `--rank`, the shards to run and to reuse are that rank's. The rest covers the job."""
    with tempfile.TemporaryDirectory(prefix="tokshard-") as scratch:
        options.setdefault("output", f"{scratch}/new")
        return plan_of(kind(**options))


def plan_of(job: Job | Mix, surveys: Mapping[FileInfo, Survey] | None = None) -> PlanReport:
    with tempfile.TemporaryDirectory(prefix="tokshard-") as scratch:
        ledger = Ledger(Folder(job.output), forgive_damage=job.restart)
        check_output(ledger, job)
        if isinstance(job, Mix):
            return _of_mix(job, ledger)
        return _of_run(job, Planner(job, surveys), ledger, scratch)


def _of_run(job: Job, planner: Planner, ledger: Ledger, scratch: str) -> PlanReport:
    plan, tasks = planner.propose(ledger, scratch)
    raise_together(planner.unreadable)
    waiting = [task for task in tasks if task.part not in plan.receipts]
    report = _report(job, ledger, plan, tasks, estimate(planner, plan, waiting))
    report.inputs, report.inputs_gone = report.inputs - len(planner.gone), len(planner.gone)
    return report


def _of_mix(mix: Mix, ledger: Ledger) -> PlanReport:
    """Before the sources are measured, the estimate assumes that no document is cut, and that the
    hold-out takes the same share of the tokens as of the documents."""
    stage = Mixing(mix)
    plan = stage.current_plan(ledger)
    mix = stage.planner.mix
    most, held_share = stage.planner.most_tokens(plan), mix.holdout or 0
    available = [math.floor(tokens * (1 - held_share)) for tokens in most]
    names, parts = [s.name for s in plan.sources], [p for s in plan.sources for p in s.parts]
    if plan.layout and plan.settings.resolved:
        available = [quota.available_tokens for quota in plan.layout.quotas]
        quotas = [quota.tokens for quota in plan.layout.quotas]
    else:
        taken = phases.tokens_taken(plan.phases, plan.sources)
        quotas = token_quotas(mix, names, [[each] for each in map(Supply.after, available, taken)])
    by_split = dict.fromkeys(plan.splits, 0) | {"train": sum(quotas)}
    for part in parts:
        by_split[part.split] += part.counts.tokens * (part.split != "train")
    by_split["validation"] = by_split.get("validation", 0) + sum(most) - sum(available)

    tokens = sum(by_split.values()) - total(plan.receipts.values()).tokens
    size = tokens * stage.bytes_a_token(plan)
    report = _report(mix, ledger, plan, plan.tasks(), Estimate(0, max(tokens, 0), max(size, 0)))
    if plan.layout is None:
        count = sum(len(part_borders(mix, n, split)) - 1 for split, n in by_split.items() if n)
        report.shards_total = count
        report.shards_to_run = len(range(mix.rank or 0, count, mix.world_size or 1))
    report.sources = {
        name: {"tokens": quota, "epochs": quota / max(tokens, 1)}
        for name, quota, tokens in zip(names, quotas, available, strict=True)
    }
    return report


def _report(
    job: Job | Mix, ledger: Ledger, plan: Plan, tasks: list[Task], to_come: Estimate
) -> PlanReport:
    done = total(plan.receipts.values())
    done_size = sum(file.bytes for each in plan.receipts.values() for file in each.part_files)
    shards = [task for task in tasks if not task.prepares]
    mine = tasks_of_rank(shards, job.rank, job.world_size)
    reused = sum(task.part in plan.receipts for task in mine)
    unchanged = ledger.unchanged_parts([] if job.restart else tasks)
    return PlanReport(
        inputs=plan.count_inputs(),
        inputs_gone=0,
        shards_total=len(shards),
        shards_reused=reused,
        shards_to_run=len(mine) - reused,
        files_to_remove=len(ledger.stale_files(plan, unchanged)),
        estimated_text_bytes=done.text_bytes + round(to_come.text_bytes),
        estimated_tokens=done.tokens + round(to_come.tokens),
        estimated_output_bytes=done_size + round(to_come.output_bytes),
    )
