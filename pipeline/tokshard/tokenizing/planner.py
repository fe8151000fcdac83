"""Works out which shards a job asks of an output, or refuses the job. Nothing here writes."""

from collections import defaultdict
from functools import cached_property

import pyarrow as pa

from tokshard import sources
from tokshard.engine.files import TokenizerFile, read_tokenizer
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import DataError
from tokshard.messages.logs import warn
from tokshard.messages.wording import plural, some
from tokshard.options.job import Job
from tokshard.shaping import Shaper
from tokshard.sinks import sink_for
from tokshard.state.ledger import Ledger, read_tokenizer_copy
from tokshard.state.plan import Plan, PlannedInput, Task
from tokshard.state.settings import Settings, changed, refuse_changes
from tokshard.tokenizing.matching import match, refuse_doubt


class Planner:
    """Loads the engine only if it must, so that a rerun with nothing to do is quick."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.gone: list[PlannedInput] = []
        """After `propose`, the inputs that are gone but whose parts stay."""

    @cached_property
    def tokenizer_file(self) -> TokenizerFile:
        return read_tokenizer(self.job.tokenizer)

    @cached_property
    def shaper(self) -> Shaper:
        return Shaper(Tokenizer(self.tokenizer_file), self.job)

    def propose(self, ledger: Ledger, scratch: str) -> tuple[Plan, list[Task]]:
        job, old = self.job, None if self.job.restart else ledger.plan
        settings, known = self._settings(ledger, old), old.inputs if old else []
        found = sources.discover(job, scratch, [each.input.name for each in known])
        matching = match(known, found, job)
        _warn_of_twins(matching.present)
        _warn_of_emptied(known, matching.present)
        self.gone = [] if job.prune else _gone_to_keep(matching.gone, ledger)
        refuse_doubt(self.gone, matching.added, job)

        inputs = sorted([*matching.present, *self.gone], key=lambda each: each.number)
        plan = Plan(settings=settings, kept=self._kept(inputs, old), inputs=inputs, receipts={})
        same = old and (old.kept, old.inputs) == (plan.kept, inputs)
        tasks = ledger.tasks if same else plan.tasks()
        if old:
            plan.receipts.update(ledger.finished(tasks))
        _refuse_stranded(self.gone, plan)
        return plan, tasks

    def _settings(self, ledger: Ledger, old: Plan | None) -> Settings:
        if old is None:
            return Settings.of(self.job, self.tokenizer_file, self.shaper.token_ids)
        settings, output = old.settings, ledger.folder.location
        copy = read_tokenizer_copy(ledger.folder, settings.tokenizer_digest)
        settings.check(self.job, self.tokenizer_file, copy, output)
        changes = [
            changed(f"{name}, from the model's config", id, self.shaper.token_ids.get(name))
            for name, id in settings.token_ids.items()
            if id != self.shaper.token_ids.get(name)
        ]
        refuse_changes(changes, output)
        return settings

    def _kept(self, inputs: list[PlannedInput], old: Plan | None) -> bytes:
        schema = sources.kept_schema(each.survey for each in inputs)
        if old and old.kept_schema().equals(schema):
            return old.kept
        sink_for(self.job.format).check(self.shaper.schema(schema))
        if old and old.inputs:
            warn(
                f"the kept columns change from {_types(old.kept_schema())} to {_types(schema)}. "
                "All parts must agree, so any that are finished are written again."
            )
        return bytes(schema.serialize())


def _types(schema: pa.Schema) -> str:
    return "(" + ", ".join(f"{field.name}: {field.type}" for field in schema) + ")"


def _gone_to_keep(gone: list[PlannedInput], ledger: Ledger) -> list[PlannedInput]:
    begun = {each.number: each for each in gone if ledger.receipts.keys() & each.parts}
    if unread := [e.input.name for e in gone if e.number not in begun and e.survey.shards]:
        warn(f"gone before any of it was tokenized: {some(unread)}")
    if begun:
        warn(
            f"gone from the inputs: {some([each.input.name for each in begun.values()])}. "
            "The rows stay in the output until you pass --prune."
        )
    return list(begun.values())


def _warn_of_twins(inputs: list[PlannedInput]) -> None:
    by_content = defaultdict(list)
    for each in inputs:
        if each.survey.shards:
            by_content[each.survey.fingerprint].append(each.input.name)
    if twins := [" = ".join(names[:2]) for names in by_content.values() if len(names) > 1]:
        warn(f"some inputs have the same content, and each is tokenized: {some(twins)}")


def _warn_of_emptied(known: list[PlannedInput], present: list[PlannedInput]) -> None:
    """A download that failed leaves an empty file, which in some formats is a valid one."""
    had_rows = {each.number for each in known if each.survey.shards}
    if names := [e.input.name for e in present if e.number in had_rows and not e.survey.shards]:
        warn(f"now empty, so the earlier rows leave the output: {some(names)}")


def _refuse_stranded(gone: list[PlannedInput], plan: Plan) -> None:
    for each in gone:
        if missing := sum(part not in plan.receipts for part in each.parts):
            raise DataError(
                f"{each.input.name} is gone, and is needed to write {plural(missing, 'part')} of "
                f"its {len(each.parts):,}. Bring it back, or pass --prune to drop all its rows."
            )
