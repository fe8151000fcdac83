"""Works out what a job asks of an output, or refuses it. Nothing here writes."""

import os
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from tokshard import sources
from tokshard.engine.files import TokenizerFile
from tokshard.errors import DataError, TokshardError, UsageError
from tokshard.job import Job
from tokshard.sinks import sink_for
from tokshard.sources import Input
from tokshard.state.ledger import Ledger, part_of, read_tokenizer_copy
from tokshard.state.manifest import Manifest
from tokshard.state.matching import match, refuse_doubt
from tokshard.state.plan import Entry, Plan, Task
from tokshard.state.settings import Settings, changed, same_tokenizer
from tokshard.text import plural, some

if TYPE_CHECKING:
    from tokshard.engine.tokenizer import Tokenizer
    from tokshard.shaping import Shaper


@dataclass(frozen=True)
class Proposal:
    plan: Plan
    """Its receipts are those of the shards that can be reused."""
    tasks: list[Task]
    stale: list[str]
    """The files to remove: parts that are damaged, outdated or pruned."""
    replaces_tasks: bool
    """Whether it takes back any task of the old plan, rather than only adding to them."""
    gone: list[Entry]
    warnings: list[str]


class Planner:
    """Loads the engine only if it must, so that a rerun with nothing to do is quick."""

    def __init__(self, job: Job, file: TokenizerFile, ledger: Ledger) -> None:
        """Raises UsageError if the folder is not ours, or was made with other settings."""
        self._job = job
        self._file = file
        self._ledger = ledger
        self._old = None if job.restart else ledger.plan
        self.old_format = self._check_folder()
        if self._old:
            self.settings = self._old.settings
            self._check_settings()
        else:
            self.settings = Settings.of(job, file, self.shaper.settings)

    @cached_property
    def tokenizer(self) -> "Tokenizer":
        from tokshard.engine.tokenizer import Tokenizer

        return Tokenizer(self._file)

    @cached_property
    def shaper(self) -> "Shaper":
        from tokshard.shaping import Shaper

        return Shaper(self.tokenizer, self._job)

    def propose(self, inputs: list[Input]) -> Proposal:
        ledger = self._ledger
        known = self._old.entries if self._old else []
        matching = match(known, inputs, self._job)
        warnings = [*_note_twins(matching.present), *_note_emptied(known, matching.present)]
        gone = self._gone_to_keep(matching.gone, warnings)
        refuse_doubt(gone, matching.added, self._job)

        entries = sorted([*matching.present, *gone], key=lambda entry: entry.number)
        kept = self._kept(entries, warnings)
        plan = Plan(settings=self.settings, kept=kept, entries=entries, receipts={})
        same = self._old and (self._old.kept, self._old.entries) == (kept, entries)
        tasks = ledger.tasks if same else plan.tasks()
        if self._old:
            plan.receipts.update(ledger.finished(tasks))
        _refuse_stranded(gone, plan)

        # A part that has no receipt yet may be another rank's, a moment before its receipt.
        keys = {task.part: task.key for task in tasks} if self._old else {}
        standing = {task.part for task in ledger.tasks if keys.get(task.part) == task.key}
        keep = plan.receipts.keys() | (standing - ledger.receipts.keys())
        stale = [path for path in ledger.files if part_of(path) not in keep]
        if self._adds_to_a_round(tasks, standing):
            warnings.append(
                "the inputs have changed since other ranks began. If any of them has ended, the "
                "output will be complete only when it has run again."
            )
        return Proposal(plan, tasks, stale, len(standing) < len(ledger.tasks), gone, warnings)

    def _adds_to_a_round(self, tasks: list[Task], standing: set[str]) -> bool:
        """Whether this rank brings new work to a plan that is part done."""
        ledger = self._ledger
        return (
            self._job.rank is not None
            and 0 < len(ledger.receipts) < len(ledger.tasks)
            and not len(tasks) == len(standing) == len(ledger.tasks)
        )

    def _check_folder(self) -> str | None:
        """Returns the format of the output that the folder holds, if it holds one."""
        ledger, store = self._ledger, self._ledger.store
        foreign = ledger.foreign_files()
        format = None
        if ledger.plan:
            format = ledger.plan.settings.format
        elif manifest := self._manifest():
            format = manifest.settings.format
            listed = {file.path for part in manifest.parts for file in part.files}
            foreign = sorted(ledger.files.keys() - listed)
        elif ledger.has_plan_file:
            format = self._job.format
        else:
            foreign = [*ledger.files, *filter(self._is_foreign, sorted(store.listing("")))]
        if foreign:
            raise UsageError(
                f"{store.location} holds files that tokshard did not write: {some(foreign)}. "
                "Move them away, or choose another output."
            )
        if format and not ledger.plan and not self._job.restart:
            raise UsageError(
                f"{store.location} has lost its .state folder, without which no run can tell what "
                "to reuse. Copy that folder back, pass --restart, or choose another output."
            )
        return format

    def _manifest(self) -> Manifest | None:
        try:
            return Manifest.read(self._ledger.store)
        except TokshardError:
            return None  # someone else's file of that name

    def _is_foreign(self, name: str) -> bool:
        """Whether `name`, at the top of a new output, shows that the folder has another use."""
        if name.startswith(".") or name in ("data", "lost+found"):
            return False
        log_file = os.path.abspath(self._job.log_file or "/") + "/"
        return not log_file.startswith(os.path.abspath(self._ledger.store.url(name)) + "/")

    def _check_settings(self) -> None:
        settings, file, store = self.settings, self._file, self._ledger.store
        changes = list(settings.changed_options(self._job))
        if settings.tokenizer_digest != file.digest:
            copy = read_tokenizer_copy(store, settings.tokenizer_digest)
            if copy is None or not same_tokenizer(copy, file):
                old = f"{settings.tokenizer} (content {settings.tokenizer_digest[:12]})"
                changes.append(
                    changed("the tokenizer", old, f"{file.name} (content {file.digest[:12]})")
                )
        if not changes:
            changes = [
                changed(f"{name}, from tokenizer_config.json", id, self.shaper.settings.get(name))
                for name, id in settings.token_ids.items()
                if id != self.shaper.settings.get(name)
            ]
        if changes:
            raise UsageError(
                f"{store.location} was begun with other settings:\n  "
                + "\n  ".join(changes)
                + "\nUse the same ones, choose another output, or pass --restart to start over."
            )

    def _gone_to_keep(self, gone: list[Entry], warnings: list[str]) -> list[Entry]:
        if self._job.prune:
            return []
        begun = [entry for entry in gone if any(p in self._ledger.receipts for p in entry.parts)]
        numbers = {entry.number for entry in begun}
        if unread := [e.input.name for e in gone if e.number not in numbers and e.survey.shards]:
            warnings.append(f"gone before any of it was tokenized: {some(unread)}")
        if begun:
            warnings.append(
                f"gone from the inputs: {some([entry.input.name for entry in begun])}. "
                "The rows stay in the output until you pass --prune."
            )
        return begun

    def _kept(self, entries: list[Entry], warnings: list[str]) -> bytes:
        schema = sources.kept_schema(entry.survey for entry in entries)
        if self._old and self._old.kept_schema().equals(schema):
            return self._old.kept
        sink_for(self._job.format).check(self.shaper.schema(schema))
        if self._old and self._ledger.receipts:
            warnings.append(
                f"the kept columns change from {_types(self._old.kept_schema())} to "
                f"{_types(schema)}. All parts must agree, so all are written again."
            )
        return bytes(schema.serialize())


def discover(job: Job, scratch: str | None, ledger: Ledger) -> list[Input]:
    """The job's inputs. One that is named but gone is no error if the output has its rows."""
    entries = ledger.plan.entries if ledger.plan and not job.restart else []
    return sources.discover(job, scratch, [entry.input.name for entry in entries])


def _types(schema: pa.Schema) -> str:
    return "(" + ", ".join(f"{field.name}: {field.type}" for field in schema) + ")"


def _note_twins(entries: list[Entry]) -> list[str]:
    by_content = defaultdict(list)
    for entry in entries:
        if entry.survey.shards:
            by_content[entry.survey.fingerprint].append(entry.input.name)
    twins = [" = ".join(names[:2]) for names in by_content.values() if len(names) > 1]
    if not twins:
        return []
    return [f"some inputs have the same content, and each is tokenized: {some(twins)}"]


def _note_emptied(known: list[Entry], present: list[Entry]) -> list[str]:
    """A download that failed leaves an empty file, which in some formats is a valid one."""
    had_rows = {entry.number for entry in known if entry.survey.shards}
    names = [e.input.name for e in present if e.number in had_rows and not e.survey.shards]
    return [f"now empty, so the earlier rows leave the output: {some(names)}"] if names else []


def _refuse_stranded(gone: list[Entry], plan: Plan) -> None:
    for entry in gone:
        if missing := sum(part not in plan.receipts for part in entry.parts):
            raise DataError(
                f"{entry.input.name} is gone, and is needed to write {plural(missing, 'part')} of "
                f"its {len(entry.parts):,}. Bring it back, or pass --prune to drop all its rows."
            )


def share(tasks: list[Task], job: Job) -> list[Task]:
    """The tasks of the job's rank. New inputs go last, so they move no task to another rank."""
    return tasks[job.rank :: job.world_size]
