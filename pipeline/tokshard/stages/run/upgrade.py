"""Brings an output of format 1 or 2 up to date. Its release had other defaults than today's.

Whether those did the output any harm shows only in its rows. So each finished shard is tokenized
once more and compared with its part. Nothing is written, and a part with the same rows is reused.
"""

import io
import logging
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa
from msgspec.structs import replace

from tokshard.base.counts import Counts
from tokshard.base.wording import plural
from tokshard.errors import InputError, TryAgainError, UsageError
from tokshard.inputs.wanted import json_key
from tokshard.output.formats import Batches, Sink, sink_for
from tokshard.output.ledger import Ledger, write_receipt
from tokshard.output.manifest import Manifest, Part
from tokshard.output.output import Output
from tokshard.output.plan import Task
from tokshard.output.receipts import WrittenFile
from tokshard.runner.dispatch import dispatch
from tokshard.runner.schedule import Schedule, raise_together
from tokshard.runner.work import Written
from tokshard.stages.run.plan import PlannedInput, RunPlan, ShardReceipt, ShardTask
from tokshard.stages.run.setup import Setup
from tokshard.stages.run.work import ShardWork

log = logging.getLogger(__name__)

_DIFFERS = "differs from its part"
_EARLIER_DEFAULTS = {
    "truncation": True,
    "special_text": "match",
    "keep_splits": False,
    "add_prefix_space": False,
    "loss_on": "assistant",
    **dict.fromkeys(("eos", "padding", "columns")),
}
"""Of the options whose default has changed, or that may now be needed to get the same rows."""


def kept_defaults(old: RunPlan) -> dict[str, Any]:
    """An earlier release's defaults that did the output no harm, and so stay with it."""
    options = old.settings.options
    if not old.settings.resolved and options["pack"] == "best-fit" and not options["padding"]:
        return {"padding": "max-length"}
    return old.kept_defaults


class Upgrade:
    def __init__(self, setup: Setup, ledger: Ledger, old: RunPlan) -> None:
        self._setup, self._ledger, self._old = setup, ledger, old

    def rechecked_options(self) -> list[str]:
        """Those that the output has left to its release, or that its release did not have."""
        recorded = self._old.settings.options
        return [
            name
            for name in self._setup.new_settings.options
            if name not in recorded or recorded[name] == _EARLIER_DEFAULTS.get(name, ...)
        ]

    def flags_for_old_defaults(self) -> list[str]:
        """Those without which the output's rows would plainly be of another shape."""
        before, new, job = self._old.settings, self._setup.new_settings, self._setup.job
        flags = []
        gains_eos = {"eos_id", "target_eos_id"} & (new.token_ids.keys() - before.token_ids)
        if gains_eos and job.eos is None and job.eos_id is None:
            flags.append("--eos none")
        if new.resolved["add_prefix_space"] and not before.options.get("add_prefix_space"):
            flags.append("--no-add-prefix-space")
        finished: Any = self._ledger.finished(self._ledger.tasks, reread=False)
        output = Output(self._ledger.folder, self._old.manifest(finished), complete=False)
        if job.columns is None and output.parts() and new.contents:
            names = output.read_schema(output.parts()[0]).names
            if "token_type_ids" in {*new.contents.columns}.difference(names):
                flags.append("--columns input_ids,attention_mask,offset_mapping")
        return flags

    def refusal(self, flags: list[str], detail: str = "") -> UsageError:
        keep = f"To go on as before, pass {' '.join(flags)}. " if flags else ""
        return UsageError(
            f"{self._ledger.folder.location} was begun by an earlier release, whose defaults gave "
            f"other rows{detail}.",
            f"{keep}To make the output anew, pass --restart.",
        )

    def refuse_moved_splits(self, plan: RunPlan) -> None:
        if self._old.settings.options.get("keep_splits"):
            return
        known = {each.number for each in self._old.inputs}
        for each in plan.inputs:
            if each.number in known and each.split != "train":
                detail = f": it merged {each.input.name} into the split 'train'"
                raise self.refusal(["--no-keep-splits"], detail)

    def recheck(
        self,
        plan: RunPlan,
        finished: dict[str, ShardReceipt],
        gone: list[PlannedInput],
        deadline: float,
    ) -> dict[str, ShardReceipt]:
        """The same receipts, with today's counts. What the time limit interrupts is not lost."""
        digest, unread = plan.settings.digest(), {each.input.name for each in gone}
        tasks = [
            task
            for task in plan.tasks()
            if task.part in finished
            and finished[task.part].rechecked_for != digest
            and unread.isdisjoint(task.inputs)
        ]
        checked: dict[str, ShardReceipt] = {}

        def on_done(task: Task, result: tuple[bool, Counts, dict[str, Any]]) -> None:
            is_same, counts, details = result
            old = finished[task.part]
            if not is_same or counts.rows_skipped != old.counts.rows_skipped:
                flags = self._flags_for_rows(old.counts, counts)
                flags += self._flags_for_columns(plan, task)
                raise self.refusal(flags, f" for {task}")
            details["skipped"] = old.skipped  # They go with the old sidecar.
            checked[task.part] = replace(old, counts=counts, rechecked_for=digest, **details)

        schedule = Schedule(tasks, deadline, on_done)
        if tasks:
            log.info("checking %s of an earlier release, this once", plural(len(tasks), "shard"))
            dispatch(self._work(plan, finished), schedule, self._setup.job)
        try:
            raise_together(schedule.failures)
        except InputError as error:  # such as a row that was let through, and is now a bad one
            problem, *remedy = self.refusal([]).args
            raise UsageError(problem, *error.args, *remedy) from None
        if len(schedule):
            for part, receipt in checked.items():
                write_receipt(self._ledger.folder, part, receipt)
            raise TryAgainError("the time limit came. Run the same command again to go on.")
        return finished | checked

    def _flags_for_rows(self, before: Counts, now: Counts) -> list[str]:
        job, flags = self._setup.job, []
        was_matched = self._old.settings.options["special_text"] == "match"
        if now.rows_with_control_tokens and was_matched and job.special_text is None:
            flags.append("--special-text match")
        if before.rows_with_dropped_content and job.dropped_content != "allow":
            flags.append("--dropped-content allow")
        return flags

    def _flags_for_columns(self, plan: RunPlan, task: Task) -> list[str]:
        """Earlier releases read no conversation's system prompt or history from a column."""
        assert isinstance(task, ShardTask)
        job, filled = self._setup.job, set[str]()
        if plan.settings.chat:
            pipeline = self._setup.pipeline(plan.settings, plan.kept_schema())
            for rows in pipeline.read(task.shards, lambda bad: None):
                filled |= {key for key, each in rows.columns.items() if each.null_count < len(each)}
        given = {"system": job.system_column, "history": job.history_column}
        return [
            f"--{name}-column ''"
            for name, column in given.items()
            if column is None and json_key(name) in filled
        ]

    def _work(self, plan: RunPlan, finished: dict[str, ShardReceipt]) -> "_Comparing":
        setup, folder = self._setup, self._ledger.folder
        pipeline = setup.pipeline(plan.settings, plan.kept_schema())
        work = _Comparing(folder, "", setup.job_for_workers, pipeline, sink_for(setup.job.format))
        work.output = Output(
            folder, Manifest(settings=plan.settings, counts=Counts(), inputs=[], parts=[]), False
        )
        work.files = {part: receipt.part_files for part, receipt in finished.items()}
        return work


class _Comparing(ShardWork):
    """Does a shard's work, but compares its rows with the part instead of writing them."""

    output: Output
    files: dict[str, list[WrittenFile]]

    def check_reach(self) -> None:
        pass

    def draft(self, written: Written, path: str) -> BinaryIO:
        return io.BytesIO()

    def write_part(self, written: Written, sink: Sink, batches: Batches, schema: pa.Schema) -> None:
        files = self.files[written.task.part]
        stored = self.output.read(Part("", 0, 0, files, Counts())) if files else iter(())
        if not _are_same(batches, stored, self.output.contents.columns):
            written.tally.examples[_DIFFERS] = ""

    def publish(self, written: Written) -> Any:
        return _DIFFERS not in written.tally.examples, written.tally.counts, written.details


def _are_same(
    batches: Iterable[pa.RecordBatch], stored: Iterator[pa.RecordBatch], columns: list[str]
) -> bool:
    """However each side is cut into batches. It reads all the `batches`, so that all is counted."""
    theirs, is_same = None, True
    for ours in batches:
        while is_same and len(ours):
            theirs = theirs if theirs is not None and len(theirs) else next(stored, None)
            if theirs is None or not {*columns} <= {*theirs.schema.names}:
                is_same = False
            else:
                rows = min(len(ours), len(theirs))
                is_same = all(ours[name][:rows].equals(theirs[name][:rows]) for name in columns)
                ours, theirs = ours[rows:], theirs[rows:]
    return is_same and not (theirs is not None and len(theirs)) and next(stored, None) is None
