"""Works out which shards a job asks of an output, or refuses the job."""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import chain, islice

import pyarrow as pa
from msgspec.structs import replace

from tokshard.base.logs import warn
from tokshard.base.part_formats import PART_FORMATS
from tokshard.base.rows import BadRow, InputRows
from tokshard.base.wording import plural, some
from tokshard.errors import DataError, InputError, UsageError
from tokshard.inputs.discovery import discover
from tokshard.inputs.kept import kept_schema
from tokshard.inputs.model import Survey
from tokshard.inputs.reading import Reader
from tokshard.options.job import Job, least_shard_bytes
from tokshard.output.formats import sink_for
from tokshard.output.ledger import Ledger
from tokshard.output.plan import Plan, Task
from tokshard.output.settings import Settings
from tokshard.output.versions import FORMAT_VERSION
from tokshard.runner.schedule import raise_together
from tokshard.runner.stage import PlanTogether
from tokshard.shaping.special import doubts
from tokshard.stages.run.bundles import bundle
from tokshard.stages.run.checks import check_part_sizes
from tokshard.stages.run.classes import first_classes, refuse_new_classes
from tokshard.stages.run.matching import inputs_to_keep, match, refuse_doubt
from tokshard.stages.run.plan import PlannedInput, RunPlan, ShardTask
from tokshard.stages.run.rerun import Rerun
from tokshard.stages.run.saved_surveys import SavedSurveys
from tokshard.stages.run.setup import Setup
from tokshard.stages.run.surveys import Surveyed, Surveyor, SurveyWork
from tokshard.stages.run.upgrade import kept_defaults
from tokshard.storage.base import FileInfo

_BYTES_A_TOKEN = 4


class Planner(Setup):
    def __init__(self, job: Job, surveys: Mapping[FileInfo, Survey] | None = None) -> None:
        """An input that has one of the `surveys`, made for the same job, is not opened again."""
        super().__init__(job)
        self._surveys = dict(surveys or {})
        self._has_shared = False
        self.found: dict[FileInfo, str] = {}
        """After `propose`, the inputs with their splits."""
        self.gone: list[PlannedInput] = []
        """After `propose`, the inputs that are gone but whose parts stay."""
        self.unreadable: list[InputError] = []

    def propose(
        self, ledger: Ledger | None, scratch: str, deadline: float | None = None
    ) -> tuple[RunPlan, list[Task]]:
        """With a `deadline`, what has been surveyed is saved in the output as planning goes on.

        A job that has no output has no `ledger`.
        """
        old = ledger.plan_as(RunPlan) if ledger and not self.job.restart else None
        self.fall_back_on(defaults := kept_defaults(old) if old else {})
        job = self.job
        rerun = Rerun(self, ledger, old) if ledger and old else None
        settings = rerun.settings if rerun else self.new_settings
        known = old.inputs if old else []
        warnings = self._warnings(old, settings)
        found = discover(job, self.kind.wanted(), scratch, [each.input.name for each in known])
        self.found, saved = found, None
        if ledger:
            saved = SavedSurveys(ledger.folder, settings.digest(), may_write=deadline is not None)
        surveys = {each.input: each.survey for each in known} | self._surveys
        least = least_shard_bytes(sum(file.size for file in found))
        least = max(least, old.least_shard_bytes) if old else least
        surveyor = Surveyor(
            self.job_for_workers, SurveyWork(self.kind, least), [*found], surveys, saved
        )
        surveyed = self._survey(surveyor, deadline or math.inf)
        self.unreadable = list(surveyed.failures.values())
        if not surveyed.surveys:
            raise_together(self.unreadable)

        matching = match(known, [*found], surveyed)
        _warn_of_twins(matching.present)
        for warning in chain(warnings, *(each.survey.warnings for each in matching.present)):
            warn(warning)
        splits = {file.name: split for file, split in found.items()}
        present = matching.present
        if ledger and old and not job.prune:
            self.gone = inputs_to_keep(job, ledger, matching.gone, self._emptied(old, present))
            kept_numbers = {each.number for each in self.gone}
            present = [each for each in present if each.number not in kept_numbers]
        refuse_doubt(self.gone, matching.added, job)

        if job.separator and not any(_is_separated(each) for each in matching.present):
            warn("--separator has no effect, since no input is a text file with any text in it.")
        inputs = _in_their_splits(
            sorted([*present, *self.gone], key=lambda each: each.number), splits, job
        )
        inputs = bundle(inputs, {each.number for each in matching.added}, job.shard_bytes(0, least))
        if self.kind.labels() in ("class", "word classes"):
            begun = old if ledger and ledger.receipts else None
            settings = self._with_classes(settings, inputs, begun)
            if rerun:
                rerun.settings = settings
        kept = self._kept(inputs, old, bool(ledger and ledger.receipts))
        plan = RunPlan(
            settings=settings,
            kept=kept,
            inputs=inputs,
            receipts={},
            warnings=warnings,
            kept_defaults=defaults,
            least_shard_bytes=least,
        )
        is_same = old and (old.settings, old.kept, old.inputs) == (settings, kept, inputs)
        tasks = ledger.tasks if ledger and is_same else plan.tasks()
        if rerun:
            plan = replace(
                plan, receipts=rerun.receipts(plan, tasks, self.gone, self.unreadable, deadline)
            )
        else:
            self._try_out(plan, tasks)
        _refuse_stranded(self.gone, tasks, plan)
        if PART_FORMATS[job.format].least_tokens:
            done = plan.receipts
            tokens = [
                (t, done[t.part].counts.tokens if t.part in done else t.size // _BYTES_A_TOKEN)
                for t in tasks
            ]
            check_part_sizes(job, tokens, UsageError)
        return plan, tasks

    def _survey(self, surveyor: Surveyor, deadline: float) -> Surveyed:
        def with_other_ranks() -> None:
            self._surveys |= surveyor.survey_with_other_ranks(deadline)

        if not self._has_shared and surveyor.is_worth_sharing():
            self._has_shared = True
            raise PlanTogether(with_other_ranks)
        return surveyor.survey_all(deadline)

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

    def _emptied(self, old: RunPlan, present: list[PlannedInput]) -> list[PlannedInput]:
        """The old plan's entries for inputs that now have no row, as after a failed download."""
        known = {each.number: each for each in old.inputs if each.survey.shards}

        def is_empty(now: PlannedInput) -> bool:
            if now.survey.fingerprint == known[now.number].survey.fingerprint:
                return False
            if not now.survey.shards:
                return True
            bad: list[BadRow] = []
            reader = Reader(self.job, self.kind.wanted(), kept_schema([now.survey]))
            with contextlib.suppress(InputError):  # The run will come to it.
                if len(shards := now.survey.shards) == 1:
                    rows = next(reader.read(shards, bad.append), None)
                    if rows is not None and shards[0].format == "text":
                        return _is_blank(rows)  # Even an empty file is one document.
                    return rows is None and not bad
            return False

        return [known[each.number] for each in present if each.number in known and is_empty(each)]

    def _with_classes(
        self, settings: Settings, inputs: list[PlannedInput], begun: RunPlan | None
    ) -> Settings:
        """`begun` is the plan of an output that has parts already. Its classes stay as they are."""
        surveys = {each.input.name: each.survey.labels for each in inputs if each.survey.labels}
        if begun:
            classes = begun.settings.contents.classes if begun.settings.contents else None
            refuse_new_classes(classes, surveys, self.kind)
        else:
            classes = first_classes(surveys, self.kind)
        assert settings.contents
        self.kind.classes = classes
        return replace(settings, contents=replace(settings.contents, classes=classes))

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


def _is_blank(rows: InputRows) -> bool:
    return not str(next(iter(rows.columns.values()))[0]).strip()


def _is_separated(planned: PlannedInput) -> bool:
    return any(shard.format == "separated" for shard in planned.survey.shards[:1])


def _in_their_splits(
    inputs: list[PlannedInput], found: dict[str, str], job: Job
) -> list[PlannedInput]:
    """`found` has the splits of the present inputs. A lone split becomes "train"."""
    names = [found.get(each.input.name) or each.named_split or each.split for each in inputs]
    are_apart = len({*names}) > 1 if job.keep_splits is None else job.keep_splits

    def placed(each: PlannedInput, name: str) -> PlannedInput:
        split = name if are_apart else "train"
        named = None if name == split else name
        if (each.split, each.named_split) == (split, named):
            return each
        label = each.bundle if each.split == split else None
        return replace(each, split=split, named_split=named, bundle=label)

    return list(map(placed, inputs, names))


def _types(schema: pa.Schema) -> str:
    return "(" + ", ".join(f"{field.name}: {field.type}" for field in schema) + ")"


def _warn_of_twins(inputs: list[PlannedInput]) -> None:
    by_content = defaultdict(list)
    for each in inputs:
        if each.survey.shards:
            by_content[each.survey.fingerprint].append(each.input.name)
    if twins := [" = ".join(names[:2]) for names in by_content.values() if len(names) > 1]:
        warn(f"some inputs have the same content, and each is tokenized: {some(twins)}")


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
