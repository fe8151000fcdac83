"""`tokshard plan`: what a run would do, and how much it would write."""

import tempfile

import msgspec

from tokshard.messages.wording import byte_size, plural
from tokshard.options.job import Job
from tokshard.reports.estimate import Estimate, estimate
from tokshard.runners.places import check_output
from tokshard.runners.schedule import raise_together
from tokshard.runners.stage import share
from tokshard.state.ledger import Ledger
from tokshard.state.plan import Plan, Task
from tokshard.state.receipts import total
from tokshard.storage.folder import Folder
from tokshard.tokenizing.planner import Planner


class PlanReport(msgspec.Struct):
    inputs: int
    inputs_gone: int
    shards_total: int
    shards_reused: int
    shards_to_run: int
    files_to_remove: int
    estimated_text_bytes: int
    estimated_tokens: int
    estimated_output_bytes: int

    def __str__(self) -> str:
        gone = f", and {self.inputs_gone:,} gone whose parts stay" if self.inputs_gone else ""
        lines = [
            f"inputs  {plural(self.inputs, 'file')}{gone}",
            f"text    about {byte_size(self.estimated_text_bytes)}",
            f"shards  {self.shards_total:,}: {self.shards_to_run:,} to run, "
            f"{self.shards_reused:,} to reuse",
            f"output  about {self.estimated_tokens:,} tokens "
            f"in {byte_size(self.estimated_output_bytes)}",
        ]
        if self.files_to_remove:
            lines.append(f"remove  {plural(self.files_to_remove, 'outdated or damaged file')}")
        return "\n".join(lines)


def plan_report(job: Job) -> PlanReport:
    """With `--rank`, the shards to run and to reuse are that rank's. The rest covers the job."""
    with tempfile.TemporaryDirectory(prefix="tokshard-") as scratch:
        ledger, planner = Ledger(Folder(job.output), forgive_damage=job.restart), Planner(job)
        check_output(ledger, job)
        plan, tasks = planner.propose(ledger, scratch)
        raise_together(planner.unreadable)
        waiting = [task for task in tasks if task.part not in plan.receipts]
        to_come = estimate(planner, plan, waiting)
    return _report(job, ledger, plan, tasks, to_come, len(planner.gone))


def _report(
    job: Job, ledger: Ledger, plan: Plan, tasks: list[Task], to_come: Estimate, gone: int
) -> PlanReport:
    done = total(plan.receipts.values())
    done_size = sum(file.bytes for each in plan.receipts.values() for file in each.part_files)
    mine = share(tasks, job)
    reused = sum(task.part in plan.receipts for task in mine)
    standing = ledger.standing([] if job.restart else tasks)
    return PlanReport(
        inputs=plan.count_inputs() - gone,
        inputs_gone=gone,
        shards_total=len(tasks),
        shards_reused=reused,
        shards_to_run=len(mine) - reused,
        files_to_remove=len(ledger.stale_files(plan, standing)),
        estimated_text_bytes=done.text_bytes + round(to_come.text_bytes),
        estimated_tokens=done.tokens + round(to_come.tokens),
        estimated_output_bytes=done_size + round(to_come.output_bytes),
    )
