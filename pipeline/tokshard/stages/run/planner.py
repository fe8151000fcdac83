"""Works out which shards a job asks of an output, or refuses the job."""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cached_property
from itertools import chain, islice

import pyarrow as pa
from msgspec.structs import asdict, replace

from tokshard.base.logs import warn
from tokshard.base.wording import plural, some
from tokshard.engine.defaults import library_defaults
from tokshard.engine.files import TokenizerFile
from tokshard.engine.languages import Languages
from tokshard.engine.loading import load_tokenizer
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import DataError, InputError
from tokshard.examples import kind_of
from tokshard.inputs import Survey, discover, kept_schema
from tokshard.options.job import Job
from tokshard.output.formats import sink_for
from tokshard.output.ledger import Ledger, read_tokenizer_copy
from tokshard.output.plan import Plan, Task
from tokshard.output.receipts import Receipt
from tokshard.output.settings import Settings, changed, refuse_changes, shaping_options
from tokshard.output.versions import FORMAT_VERSION
from tokshard.runner.schedule import raise_together
from tokshard.shaping import Shaper
from tokshard.shaping.kind import Kind
from tokshard.shaping.special import doubts
from tokshard.stages.run.bundles import bundle
from tokshard.stages.run.matching import match, refuse_doubt
from tokshard.stages.run.plan import PlannedInput, RunPlan, ShardTask
from tokshard.stages.run.shard import ShardPipeline
from tokshard.stages.run.surveys import SavedSurveys, survey_all
from tokshard.storage.base import FileInfo


class Planner:
    """Loads the engine only if it must, so that a rerun with nothing to do is quick."""

    def __init__(self, job: Job, surveys: Mapping[FileInfo, Survey] | None = None) -> None:
        """An input that has one of the `surveys`, made for the same job, is not opened again."""
        self._asked = job
        self._surveys = dict(surveys or {})
        self.gone: list[PlannedInput] = []
        """After `propose`, the inputs that are gone but whose parts stay."""
        self.unreadable: list[InputError] = []
        self._pipeline: ShardPipeline | None = None

    @cached_property
    def tokenizer_file(self) -> TokenizerFile:
        job, languages = self._asked, Languages.of(asdict(self._asked))
        return load_tokenizer(
            job.tokenizer, add_prefix_space=job.add_prefix_space, languages=languages
        )

    @cached_property
    def job(self) -> Job:
        """With what a tokenizer of another library settles itself, such as its padding side."""
        return replace(self._asked, **library_defaults(self.tokenizer_file, self._asked))

    @cached_property
    def job_for_workers(self) -> Job:
        """A URL may hold the credentials to read it. Python objects have become files by now."""
        inputs = tuple(item for item in self.job.inputs if isinstance(item, str))
        name = self.tokenizer_file.name
        return replace(self.job, inputs=inputs or (name,), tokenizer=name)

    @cached_property
    def kind(self) -> Kind:
        return kind_of(self.job_for_workers)

    @cached_property
    def shaper(self) -> Shaper:
        return Shaper(Tokenizer(self.tokenizer_file), self.kind)

    @cached_property
    def new_settings(self) -> Settings:
        """Those of an output that this job begins."""
        shaper = self.shaper
        settings = Settings.of(
            RunPlan.stage,
            self.job,
            self.tokenizer_file,
            shaper.contents(),
            shaper.settled_options(),
        )
        return replace(
            settings, chat=self.kind.chat_settings(shaper.tokenizer, shaper.token_ids.get("eos_id"))
        )

    def pipeline(self, settings: Settings, kept: pa.Schema) -> ShardPipeline:
        if self._pipeline is None or not self._pipeline.kept.equals(kept, check_metadata=True):
            shaper = Shaper(self.shaper.tokenizer, self.kind, settings.token_ids)
            self._pipeline = ShardPipeline(shaper, kept, settings.chat)
        return self._pipeline

    def propose(
        self, ledger: Ledger | None, scratch: str, deadline: float | None = None
    ) -> tuple[RunPlan, list[Task]]:
        """With a `deadline`, what has been surveyed is saved in the output as planning goes on.

        A job that has no output has no `ledger`.
        """
        job, old = self.job, ledger.plan_as(RunPlan) if ledger and not self.job.restart else None
        settings = self._settings(ledger, old) if ledger and old else self.new_settings
        known = old.inputs if old else []
        warnings = self._warnings(old, settings)
        found = discover(job, self.kind.wanted(), scratch, [each.input.name for each in known])
        saved = None
        if ledger:
            saved = SavedSurveys(ledger.folder, settings.digest(), may_write=deadline is not None)
        surveys = {each.input: each.survey for each in known} | self._surveys
        surveyed = survey_all([*found], self.kind, surveys, saved, deadline or math.inf)
        self.unreadable = list(surveyed.failures.values())
        if not surveyed.surveys:
            raise_together(self.unreadable)

        matching = match(known, [*found], surveyed)
        _warn_of_twins(matching.present)
        _warn_of_emptied(known, matching.present)
        for warning in chain(warnings, *(each.survey.warnings for each in matching.present)):
            warn(warning)
        self.gone = [] if job.prune or not ledger else _gone_to_keep(matching.gone, ledger)
        refuse_doubt(self.gone, matching.added, job)

        if job.separator and not any(_is_separated(each) for each in matching.present):
            warn("--separator has no effect, since no input is a text file with any text in it.")
        splits = {file.name: split for file, split in found.items()}
        present = [_in_split(each, splits[each.input.name]) for each in matching.present]
        inputs = sorted([*present, *self.gone], key=lambda each: each.number)
        inputs = bundle(inputs, {each.number for each in matching.added}, job)
        kept = self._kept(inputs, old, bool(ledger and ledger.receipts))
        plan = RunPlan(settings=settings, kept=kept, inputs=inputs, receipts={}, warnings=warnings)
        is_same = old and (old.settings, old.kept, old.inputs) == (settings, kept, inputs)
        tasks = ledger.tasks if ledger and is_same else plan.tasks()
        if ledger and old:
            plan = replace(plan, receipts=_still_good(ledger, old.settings, plan, tasks))
            if len(plan.receipts) < len(tasks):  # New parts must be made as the old ones were.
                refuse_changes(self._changes(old.settings), ledger.folder.location)
        else:
            self._try_out(plan, tasks)
        _refuse_stranded(self.gone, tasks, plan)
        return plan, tasks

    def _warnings(self, old: RunPlan | None, settings: Settings) -> list[str]:
        if old and old.format_version == FORMAT_VERSION:
            return old.warnings
        tokenizer = self.shaper.tokenizer
        warnings = [*doubts(tokenizer, self.job)]
        if settings.chat:
            warnings += self.pipeline(settings, pa.schema([])).composer.warnings()
        return warnings

    def _try_out(self, plan: RunPlan, tasks: list[Task]) -> None:
        """Only some rows can show that `--where` or `--words-column` does not fit their types."""
        if self.job.where is None and not self.kind.checks_types:
            return
        pipeline = self.pipeline(plan.settings, plan.kept_schema())
        for task in tasks[:1]:
            assert isinstance(task, ShardTask)
            with contextlib.suppress(InputError):  # The run will come to it.
                for rows in islice(pipeline.read(task.shards, lambda bad: None), 1):
                    pipeline.try_out(rows)

    def _settings(self, ledger: Ledger, old: Plan) -> Settings:
        settings = old.settings
        copy = read_tokenizer_copy(ledger.folder, settings.tokenizer_digest)
        changes = settings.changed_tokenizer(self.tokenizer_file, copy)
        uses_config = settings.token_ids or settings.chat
        if uses_config or not settings.resolved or settings.options != shaping_options(self.job):
            changes += self._changes(settings)
        refuse_changes(changes, ledger.folder.location)
        if settings.resolved:
            return settings
        new = self.new_settings
        return replace(settings, options=new.options, resolved=new.resolved, contents=new.contents)

    def _changes(self, settings: Settings) -> list[str]:
        """Unless a date is asked for, a chat template goes on seeing that of the first run."""
        changes = settings.changed_options(self.new_settings, type(self.job))
        if (old := settings.chat) and (new := self.new_settings.chat):
            if old.templates != new.templates:
                digests = (each.summary()["chat_template"] for each in (old, new))
                changes.append(changed("the chat template's content", *digests))
            elif old.tokens != new.tokens:
                changes.append(changed("the chat template's tokens", old.tokens, new.tokens))
            if old.date and self.job.chat_date not in (None, old.date):
                changes.append(changed("--chat-date", old.date, self.job.chat_date))
        return changes

    def _kept(self, inputs: list[PlannedInput], old: Plan | None, has_parts: bool) -> bytes:
        schema = kept_schema(each.survey for each in inputs)
        # Class names that the parts lack are no reason to write them again, but wrong ones are.
        if old and old.kept_schema().equals(schema, bool(old.kept_schema().metadata)):
            return old.kept
        sink_for(self.job.format).check(self.shaper.schema(schema))
        if old and has_parts:
            warn(
                f"the kept columns change from {_types(old.kept_schema())} to {_types(schema)}. "
                "All parts must agree, so all are written again."
            )
        return bytes(schema.serialize())


def _still_good(
    ledger: Ledger, before: Settings, plan: RunPlan, tasks: list[Task]
) -> dict[str, Receipt]:
    """The receipts of finished tasks. If the settings were upgraded, the receipts get new keys."""
    if before == plan.settings:
        return ledger.finished(tasks)
    finished = ledger.finished(replace(plan, settings=before).tasks())
    return {t.part: replace(finished[t.part], key=t.key) for t in tasks if t.part in finished}


def _is_separated(planned: PlannedInput) -> bool:
    return any(shard.format == "separated" for shard in planned.survey.shards[:1])


def _in_split(planned: PlannedInput, split: str) -> PlannedInput:
    return planned if planned.split == split else replace(planned, split=split, bundle=None)


def _types(schema: pa.Schema) -> str:
    return "(" + ", ".join(f"{field.name}: {field.type}" for field in schema) + ")"


def _gone_to_keep(gone: list[PlannedInput], ledger: Ledger) -> list[PlannedInput]:
    finished = (task for task in ledger.tasks if task.part in ledger.receipts) if gone else ()
    with_rows = {name for task in finished for name in task.inputs}
    begun = {each.number: each for each in gone if each.input.name in with_rows}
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


def _refuse_stranded(gone: list[PlannedInput], tasks: list[Task], plan: RunPlan) -> None:
    """A part that holds a gone input's rows cannot be written again."""
    names = {each.input.name for each in gone}
    needed = Counter(n for t in tasks if t.part not in plan.receipts for n in names & {*t.inputs})
    for each in gone:
        if missing := needed[each.input.name]:
            what = f"{plural(missing, 'part')} of its {len(each.survey.shards):,}"
            if each.bundle is not None:
                what = "the part that it shares with other small files again"
            raise DataError(
                f"{each.input.name} is gone, and is needed to write {what}. "
                "Bring it back, or pass --prune to drop all its rows."
            )
