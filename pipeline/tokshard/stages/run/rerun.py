"""Decides whether a job may go on with an output, and which finished shards it reuses."""

from collections.abc import Collection, Sequence
from typing import cast

from msgspec.structs import replace

from tokshard.errors import InputError, LimitError, UsageError
from tokshard.output.ledger import Ledger, read_tokenizer_copy
from tokshard.output.manifest import MANIFEST
from tokshard.output.plan import Task
from tokshard.output.receipts import total
from tokshard.output.settings import changed, refuse_changes, shaping_options
from tokshard.runner.schedule import raise_together
from tokshard.stages.run import checks
from tokshard.stages.run.plan import PlannedInput, RunPlan, ShardReceipt
from tokshard.stages.run.setup import Setup
from tokshard.stages.run.upgrade import Upgrade

_CUTTING = ("truncation", "max_length", "stride", "truncation_strategy", "truncation_side")
_PADDING = ("padding", "padding_side", "padded_length", "pad_id")
_COUNT_OF_AFFECTED = {"truncation": "rows_truncated", "special_text": "rows_with_control_tokens"}
"""An option that changes no row of a shard if the shard has none of this count."""


class Rerun:
    """Raises UsageError if the job has other settings than the output."""

    def __init__(self, setup: Setup, ledger: Ledger, old: RunPlan) -> None:
        self._setup, self._ledger, self._old = setup, ledger, old
        self.settings = before = old.settings
        self._upgrade = None if before.resolved else Upgrade(setup, ledger, old)
        copy = read_tokenizer_copy(ledger.folder, before.tokenizer_digest)
        changes = before.changed_tokenizer(setup.tokenizer_file, copy)
        uses_config = before.token_ids or before.chat
        if self._upgrade or uses_config or before.options != shaping_options(setup.job):
            new = setup.new_settings
            self._refuse(changes + self._changes(self._open_options()))
            self.settings = replace(
                before,
                options=new.options,
                resolved=new.resolved,
                contents=new.contents,
                token_ids=new.token_ids,
            )
        else:
            self._refuse(changes)

    def receipts(
        self,
        plan: RunPlan,
        tasks: list[Task],
        gone: list[PlannedInput],
        unreadable: Sequence[InputError],
        deadline: float | None,
    ) -> dict[str, ShardReceipt]:
        """Those of the tasks that need not run again, under the keys of the new plan."""
        before = self._old.settings
        if before == self.settings:
            finished = self._finished(tasks)
            if len(finished) < len(tasks):  # New parts must be made as the old ones were.
                self._refuse(self._changes(()))
            return finished
        finished = self._finished(replace(plan, settings=before).tasks())
        if self._upgrade:
            raise_together(unreadable)
            self._upgrade.refuse_moved_splits(plan)
        else:
            finished = {part: each for part, each in finished.items() if self._is_unaffected(each)}
        if self._upgrade or self._is_complete():
            self._refuse_unmade_choices(plan, finished)
        if self._upgrade and deadline is not None:
            finished = self._upgrade.recheck(plan, finished, gone, deadline)
            self._refuse_unmade_choices(plan, finished)  # Today's counts may show more.
        if self._upgrade and before.names_unloadable(self._setup.shaper.tokenizer):
            unread = {each.input.name for each in gone}
            stranded = {task.part for task in tasks if not unread.isdisjoint(task.inputs)}
            finished = {part: each for part, each in finished.items() if part in stranded}
        return {
            task.part: replace(finished[task.part], key=task.key, rechecked_for="")
            for task in tasks
            if task.part in finished
        }

    def _finished(self, tasks: list[Task]) -> dict[str, ShardReceipt]:
        return cast(dict[str, ShardReceipt], self._ledger.finished(tasks))

    def _is_complete(self) -> bool:
        return MANIFEST in self._ledger.folder.listing("")

    def _refuse(self, changes: list[str]) -> None:
        if self._upgrade and (flags := self._upgrade.flags_for_old_defaults()):
            raise self._upgrade.refusal(flags)
        refuse_changes(changes, self._ledger.folder.location)

    def _open_options(self) -> Collection[str]:
        """The options that may change: those that the output has stopped to ask for."""
        if self._upgrade:
            return self._upgrade.rechecked_options()
        counts = total(self._ledger.receipts.values())
        if not (counts.rows_truncated or counts.rows_with_control_tokens) or self._is_complete():
            return ()
        job, names = self._old.job(self._ledger.folder.location), []
        if counts.rows_truncated and not job.asks_to_cut():
            names += [*_CUTTING, *_PADDING, "overflow", "columns"]
        if counts.rows_with_control_tokens and job.special_text is None:
            names += ["special_text", "special_tokens"]
        return names

    def _changes(self, open_options: Collection[str]) -> list[str]:
        """Unless a date is asked for, a chat template goes on seeing that of the first run."""
        before, wanted, job = self._old.settings, self._setup.new_settings, self._setup.job
        changes = before.changed_options(wanted, type(job), open_options)
        if (old := before.chat) and (new := wanted.chat):
            if old.templates != new.templates:
                digests = (each.summary()["chat_template"] for each in (old, new))
                changes.append(changed("the chat template's content", *digests))
            elif old.tokens != new.tokens:
                changes.append(changed("the chat template's tokens", old.tokens, new.tokens))
            if old.date and job.chat_date not in (None, old.date):
                changes.append(changed("--chat-date", old.date, job.chat_date))
        return changes

    def _is_unaffected(self, receipt: ShardReceipt) -> bool:
        before, now = self._old.settings.resolved, self.settings.resolved
        names = {name for name in now if before.get(name, now[name]) != now[name]}
        if not now["truncation"]:
            names -= {*_CUTTING[1:]}
        counts = (_COUNT_OF_AFFECTED.get(name) for name in names)
        return all(count and not getattr(receipt.counts, count) for count in counts)

    def _refuse_unmade_choices(self, plan: RunPlan, finished: dict[str, ShardReceipt]) -> None:
        """A job that lacks a flag which the output needs must leave that output as it is."""
        job = self._setup.job
        try:
            for receipt in finished.values():
                checks.check_shard(job, receipt)
            if self._upgrade and self._is_complete() and len(finished) == len(plan.tasks()):
                done = replace(plan, receipts=finished)
                checks.check_whole(job, done, total(finished.values()))
        except LimitError as error:
            raise UsageError(*error.args) from None
