"""Where an attempt stands: what it has run, what it reuses, and what it is to run next."""

from tokshard.base.wording import plural
from tokshard.errors import InputError, TokshardError
from tokshard.options.common import RunnerOptions
from tokshard.output.claims import Claim
from tokshard.output.plan import Plan, Task
from tokshard.output.receipts import Receipt
from tokshard.runner.stage import Stage, tasks_of_rank

_BORROWED_AT_ONCE = 64


class Standing:
    """Only tasks that write parts count as shards. Those that prepare are in no figure."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._job: RunnerOptions = stage.job
        self.shards_total = 0
        self.reused: dict[str, Receipt] = {}
        self.ran: dict[str, Receipt] = {}
        self.own_parts: set[str] = set()
        self.failures: list[TokshardError] = []
        self._inputs_of_finished: list[tuple[str, ...]] = []

    @property
    def receipts(self) -> dict[str, Receipt]:
        """The receipts of this rank's parts."""
        return self.reused | self.ran

    @property
    def shards_left(self) -> int:
        """Of all ranks."""
        return self.shards_total - len(self._inputs_of_finished)

    def next_round(self, plan: Plan, tasks: list[Task], claim: Claim) -> list[Task] | None:
        """The tasks to run now, or None if this rank is done.

        An empty list means that it must wait for other ranks to finish preparing.
        """
        shards = [task for task in tasks if not task.prepares]
        self.shards_total = len(shards)
        self._inputs_of_finished = [task.inputs for task in shards if task.part in plan.receipts]
        self.failures = list(self._stage.unreadable)
        unreadable = {error.file for error in self._stage.unreadable}
        mine = [t for t in self._of_rank(shards, self._job.rank) if unreadable.isdisjoint(t.inputs)]
        self.own_parts = {task.part for task in mine}
        reused = (self.own_parts & plan.receipts.keys()) - self.ran.keys()
        self.reused = {part: plan.receipts[part] for part in reused}
        self._stage.take_receipts(plan.receipts)

        preparing = [task for task in tasks if task.prepares]
        if all(task.part in plan.receipts for task in preparing):
            return [task for task in mine if task.part not in plan.receipts] or None

        def left_of(rank: int | None) -> list[Task]:
            return [t for t in self._of_rank(preparing, rank) if t.part not in plan.receipts]

        # Ranks may start in any order, so we also prepare for those that are not at work.
        if own := left_of(self._job.rank):
            return own
        borrowed = [task for rank in claim.absent_ranks() for task in left_of(rank)]
        return borrowed[-_BORROWED_AT_ONCE:]

    def finish(self, task: Task, receipt: Receipt) -> None:
        if not task.prepares:
            self.ran[task.part] = receipt
            self._inputs_of_finished.append(task.inputs)
        self._stage.take_receipts({task.part: receipt})

    def kept_note(self) -> str:
        """A sentence for the end of an error, if the run leaves something to build on."""
        failed = {error.file for error in self.failures if isinstance(error, InputError)}
        reusable = sum(map(failed.isdisjoint, self._inputs_of_finished))
        note = ""
        if reusable < len(self._inputs_of_finished):
            note = " An input that changes is tokenized again as a whole."
        if reusable:
            note += (
                f" {reusable:,} of {plural(self.shards_total, 'shard')} "
                f"{'is' if reusable == 1 else 'are'} finished and will be reused."
            )
        return note

    def _of_rank(self, tasks: list[Task], rank: int | None) -> list[Task]:
        return tasks_of_rank(tasks, rank, self._job.world_size)
