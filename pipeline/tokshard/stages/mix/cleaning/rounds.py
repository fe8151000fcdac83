"""Moves a mix's plan from one round of the cleaning to the next."""

from msgspec.structs import replace

from tokshard.stages.mix.cleaning.removals import Removals
from tokshard.stages.mix.cleaning_plan import Positions, Round, task_name
from tokshard.stages.mix.plan import MixPlan
from tokshard.storage.folder import Folder


def advance(plan: MixPlan) -> MixPlan:
    """Begins the next round if the last is finished.

    A task reads what earlier rounds have written. If such a file is lost, the cleaning starts over.
    """
    if (cleaning := plan.cleaning) is None:
        return plan
    positions = positions_of(plan)
    rounds = [Round("measured", list(range(positions.stretch_count))), *cleaning.rounds]
    *earlier, last = (
        all(task_name(each.step, number, each.repeat) in plan.receipts for number in each.numbers)
        for each in rounds
    )
    if plan.layout and last:
        return plan if all(earlier) else without_temporary_files(plan)
    if plan.layout or not all(earlier):
        return _with_rounds(replace(plan, layout=None), [])
    if not last:
        return plan
    waiting = [
        number
        for number in rounds[-1].numbers
        if plan.receipts[task_name(rounds[-1].step, number, rounds[-1].repeat)].undecided
    ]
    following = cleaning.next_round(positions.stretch_count, waiting)
    return advance(_with_rounds(plan, [*cleaning.rounds, following])) if following else plan


def without_temporary_files(plan: MixPlan) -> MixPlan:
    """Until the parts are written, a rank may still be at work on a task that another has done."""
    return _with_rounds(plan, plan.cleaning.rounds[-1:]) if plan.cleaning else plan


def _with_rounds(plan: MixPlan, rounds: list[Round]) -> MixPlan:
    assert plan.cleaning
    plan = replace(plan, cleaning=replace(plan.cleaning, rounds=rounds))
    planned = {task.part for task in plan.tasks()}
    return replace(plan, receipts={n: each for n, each in plan.receipts.items() if n in planned})


def positions_of(plan: MixPlan) -> Positions:
    benchmarks = plan.cleaning.benchmarks if plan.cleaning else []
    return Positions.of(
        [(s.name, s.documents) for s in plan.sources] + [(b.name, b.documents) for b in benchmarks],
        [sum(read.part.counts.rows_out for read in reads) for reads in plan.reads()],
    )


def removals_of(plan: MixPlan, folder: Folder) -> Removals | None:
    """None if nothing is removed, or not yet."""
    paths = {file.path for file in plan.removed_files()}
    return Removals(folder, positions_of(plan), paths) if paths else None
