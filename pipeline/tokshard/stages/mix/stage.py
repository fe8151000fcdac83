"""Mixing as a stage that the runner can run."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import cast

from msgspec.structs import replace

from tokshard.base.counts import Counts
from tokshard.base.logs import warn
from tokshard.base.wording import percent, plural
from tokshard.engine.files import TokenizerFile
from tokshard.errors import TryAgainError, UsageError
from tokshard.options.mix import Mix
from tokshard.output.formats import Sink, sink_for
from tokshard.output.ledger import Ledger
from tokshard.output.plan import Task
from tokshard.runner.attempt import run_from_python
from tokshard.runner.stage import Stage
from tokshard.runner.summary import Summary
from tokshard.runner.work import Work
from tokshard.stages.mix.cleaning import rounds
from tokshard.stages.mix.format_2 import Format2Planner
from tokshard.stages.mix.gather import Gatherer, written_bytes_a_token
from tokshard.stages.mix.layout import lay_out
from tokshard.stages.mix.notes import Noted, read_notes
from tokshard.stages.mix.plan import MixPlan
from tokshard.stages.mix.planner import MixPlanner
from tokshard.stages.mix.scatter import Scatterer
from tokshard.stages.mix.summary import MixSummary, summary_of
from tokshard.stages.mix.tasks import MixReceipt
from tokshard.stages.mix.work import MeasuringWork, SortingWork
from tokshard.storage.folder import Folder


def mix(mix: Mix) -> MixSummary:
    """Makes a training set, or what is left of it. Raises a `TokshardError` unless it is finished.

    summary = tokshard.mix(tokshard.Mix(sources={"web": 60, "code": 40}, output="set"))
    summary.sources["web"]["tokens"]
    """
    return cast(MixSummary, run_from_python(Mixing(mix)))


class Mixing(Stage):
    job: Mix
    resumes_a_restart = True

    def __init__(self, mix: Mix) -> None:
        self.job = mix
        self._plan: MixPlan | None = None

    @cached_property
    def planner(self) -> MixPlanner:
        return MixPlanner(self.job)

    def tokenizer_file(self) -> TokenizerFile:
        return self.planner.tokenizer_file

    def check(self) -> None:
        """Refuses what no rows could make right. The sources need not have any."""
        _ = self.planner.new_plan

    def changes(self, ledger: Ledger) -> list[str]:
        """How the set that the output holds, finished or not, differs from that of this job."""
        if not isinstance(old := ledger.plan, MixPlan):
            return []
        planner = self._planner_for(old)
        remade = [f"{place} has changed" for place in planner.changed_inputs(old)]
        return remade or planner.changed_settings(old, ledger)

    def propose(self, ledger: Ledger, scratch: str, deadline: float) -> tuple[MixPlan, list[Task]]:
        plan = self.advance(ledger, self.current_plan(ledger))
        return plan, plan.tasks()

    def current_plan(self, ledger: Ledger) -> MixPlan:
        """As far as earlier runs have got. It changes nothing."""
        if old := self._plan_to_resume(ledger):
            self.job, self.planner = replace(self.job, restart=False), self._planner_for(old)
            plan = replace(self.planner.resumed(old, ledger), is_gathered=False)
            tasks = plan.tasks()
            if old.format_version < 3 and old.settings.names_unloadable(self.planner.tokenizer):
                tasks = [task for task in tasks if task.prepares]
            plan = replace(plan, receipts=ledger.finished(tasks))
        else:
            plan = self.planner.new_plan
            self.planner.refuse_by_sizes()
        for warning in plan.warnings:
            warn(warning)
        return plan

    def _plan_to_resume(self, ledger: Ledger) -> MixPlan | None:
        """A restart that has run out of time goes on, since it would only write the same again."""
        old = ledger.plan if self.job.restart else ledger.plan_as(MixPlan)
        if not isinstance(old, MixPlan):
            return None
        if self.job.restart and (old.is_gathered or not old.settings.resolved):
            return None
        return None if (self.job.restart or old.refusal) and self.changes(ledger) else old

    def _planner_for(self, old: MixPlan) -> MixPlanner:
        return self.planner if old.settings.resolved else Format2Planner(self.job, old)

    def advance(self, ledger: Ledger, plan: MixPlan) -> MixPlan:
        """Lays the set out once it is cleaned. Once it is written, drops the temporary files."""
        if self._plan and self._plan.settings != plan.settings:
            raise TryAgainError(f"another rank has begun {ledger.folder.location} anew.")
        if plan.refusal:
            raise UsageError(plan.refusal)
        plan = rounds.advance(plan)
        if plan.layout is None and _are_finished(plan.tasks(), plan):
            plan = replace(self._laid_out(ledger, plan), checked=plan.checked_stamps())
        if plan.layout:
            if _are_finished([task for task in plan.tasks() if not task.prepares], plan):
                plan = replace(plan, is_gathered=True, passes=[0], checked={})
                plan = rounds.without_temporary_files(plan)
            else:
                plan = replace(plan, passes=self._needed_passes(plan))
            planned = (task.part for task in plan.tasks())
            plan = replace(
                plan, receipts={n: plan.receipts[n] for n in planned if n in plan.receipts}
            )
        self._plan = plan
        return plan

    def _laid_out(self, ledger: Ledger, plan: MixPlan) -> MixPlan:
        def notes() -> Iterator[Noted]:
            removals = rounds.removals_of(plan, ledger.folder)
            for some in read_notes(ledger.folder, plan):
                if removals:
                    some = some.take(removals.kept_among(some.source, some.documents))
                yield some

        try:
            return replace(
                plan, layout=lay_out(self.planner.mix, self.planner.order, plan.splits, notes)
            )
        except UsageError as error:
            # Either way, other options then need no --restart.
            if self.job.rank is None:
                ledger.discard()
            else:
                ledger.save(replace(plan, refusal=str(error)))
            raise

    def _needed_passes(self, plan: MixPlan) -> list[int]:
        """The last pass that is finished, and the next."""
        every_pass = plan.all_passes()
        finished = [n for n, tasks in enumerate(every_pass) if _are_finished(tasks, plan)]
        following = range(finished[-1] + 1 if finished else 0, len(every_pass))[:1]
        # A rank may still be at work on a task that another has done, and so need older files.
        return [*(finished[-1:] if self.job.rank is None else finished), *following]

    def work(self, folder: Folder, plan: MixPlan, permit: str) -> Work:
        planner, layout = self.planner, plan.layout
        readers = planner.readers(plan)
        if layout is None:
            cleaner = None
            if plan.cleaning:  # Its modules are slow to import.
                from tokshard.stages.mix.cleaning.preparing import cleaner_for

                cleaner = cleaner_for(plan, folder, readers, planner.benchmarks, planner.tokenizer)
            taggers = planner.taggers if plan.has_tags else None
            return MeasuringWork(folder, permit, readers, taggers, cleaner)
        finished = [tasks for tasks in plan.all_passes() if _are_finished(tasks, plan)]
        scatterer = Scatterer(
            readers=readers,
            taggers=planner.taggers,
            order=planner.order,
            layout=layout,
            removals=rounds.removals_of(plan, folder),
        )
        gatherer = Gatherer(
            folder=folder,
            recipe=readers[0].recipe,
            layout=layout,
            names=planner.order.names,
            unknown_id=planner.tokenizer.unk_id,
            last_pass={t.part: plan.receipts[t.part] for tasks in finished[-1:] for t in tasks},
        )
        return SortingWork(folder, permit, scatterer, gatherer, self._sink(plan))

    def _sink(self, plan: MixPlan) -> Sink:
        return sink_for(self.job.format, plan.settings.vocabulary(self.planner.tokenizer))

    def judge(self, folder: Folder, plan: MixPlan, counts: Counts, *, whole: bool) -> None:
        if counts.rows_truncated:
            warn(
                f"--max-length cut {plural(counts.rows_truncated, 'document')} "
                f"({percent(counts.rows_truncated / counts.rows_in)}) and lost "
                f"{plural(counts.truncated_tokens, 'token')}. Raise it to keep them."
            )
        if plan.layout and plan.layout.rows_without_loss:
            warn(
                f"--max-length cut every token with loss off "
                f"{plural(plan.layout.rows_without_loss, 'document')}, which the set leaves out. "
                "Raise it to keep them."
            )

    def summarize(self, summary: Summary, receipts: dict[str, MixReceipt]) -> Summary:
        return summary_of(summary, self._plan, receipts)

    def bytes_a_token(self, plan: MixPlan) -> float:
        """About what the set will take, going by the first rows of its first source."""
        for read, *_ in islice(plan.reads(), 1):
            reader = self.planner.readers(plan)[read.source]
            return written_bytes_a_token(
                next(reader.read(read)).pile.whole, reader.recipe, self._sink(plan)
            )
        return 0


def _are_finished(tasks: list[Task], plan: MixPlan) -> bool:
    return all(task.part in plan.receipts for task in tasks)
