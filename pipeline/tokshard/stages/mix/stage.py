"""Mixing as a stage that the runner can run."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any, cast

import numpy as np
import pyarrow as pa
from msgspec.structs import asdict, replace
from numpy.typing import NDArray

from tokshard.base.arrays import Integers
from tokshard.base.counts import Counts
from tokshard.base.logs import collecting, warn
from tokshard.base.wording import percent, plural, some
from tokshard.engine.files import TokenizerFile
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import UsageError
from tokshard.options.mix import Mix
from tokshard.output.formats import sink_for
from tokshard.output.ledger import Ledger, read_tokenizer_copy
from tokshard.output.plan import Plan, Task
from tokshard.output.settings import Settings, changed, refuse_changes, shaping_options
from tokshard.runner.attempt import run_from_python
from tokshard.runner.stage import Stage
from tokshard.runner.summary import Summary
from tokshard.runner.work import Work
from tokshard.shaping.recipe import settled_finish
from tokshard.shaping.special import doubts
from tokshard.stages.mix import recipe
from tokshard.stages.mix.cleaning import rounds, rules
from tokshard.stages.mix.cleaning.preparing import cleaner_for
from tokshard.stages.mix.documents import DocumentReader
from tokshard.stages.mix.layout import NOTE, lay_out
from tokshard.stages.mix.order import Order
from tokshard.stages.mix.plan import MeasureTask, MixPlan, MixReceipt, ScatterTask
from tokshard.stages.mix.quotas import token_quotas
from tokshard.stages.mix.sources import Source, carried_columns, open_benchmarks, open_sources
from tokshard.stages.mix.work import Mixture, MixWork, temporary_path, written_bytes_a_token
from tokshard.storage.folder import Folder

_NOTES_AT_ONCE = 1 << 19


class MixSummary(Summary, kw_only=True):
    documents_removed: int
    sources: dict[str, dict[str, Any]]
    """What each source gives to the training split, and what it has lost to the cleaning."""

    def closing_lines(self) -> list[str]:
        return super().closing_lines() + [
            f"{name}: {plural(int(each['documents']), 'document')}, "
            f"{plural(int(each['tokens']), 'token')} ({percent(each['share'])}), "
            f"{each['epochs']:.3g} epochs{_losses(each['removed_by_reason'])}"
            for name, each in self.sources.items()
        ]


def _losses(by_reason: dict[str, int]) -> str:
    listed = ", ".join(f"{count:,} {reason}" for reason, count in by_reason.items())
    return listed and f"; removed: {listed}"


def mix(mix: Mix) -> MixSummary:
    """Makes a training set, or what is left of it. Raises a `TokshardError` unless it is finished.

    summary = tokshard.mix(tokshard.Mix(sources={"web": 60, "code": 40}, output="set"))
    summary.sources["web"]["tokens"]
    """
    return cast(MixSummary, run_from_python(Mixing(mix)))


class Mixing(Stage):
    job: Mix

    def __init__(self, mix: Mix) -> None:
        self.job = mix
        self._plan: MixPlan | None = None

    @cached_property
    def _opened(self) -> tuple[list[Source], TokenizerFile]:
        return open_sources(self.job)

    @property
    def sources(self) -> list[Source]:
        return self._opened[0]

    @cached_property
    def _benchmarks(self) -> list[Source]:
        return open_benchmarks(self.job, self.sources[0])

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self._opened[1])

    def tokenizer_file(self) -> TokenizerFile:
        return self._tokenizer.file

    def propose(self, ledger: Ledger, scratch: str, deadline: float) -> tuple[MixPlan, list[Task]]:
        plan = self.advance(ledger, self.current_plan(ledger))
        return plan, plan.tasks()

    def current_plan(self, ledger: Ledger) -> MixPlan:
        """As far as earlier runs have got. It changes nothing."""
        recipe.refuse_conflicts(self.job)
        old = None if self.job.restart else ledger.plan_as(MixPlan)
        plan = self._begun(old, ledger) if old else self._new_plan()
        if not old:  # A quota that even the most tokens there can be would not fill is refused now.
            token_quotas(self.job, [source.name for source in self.sources], self.most_tokens())
        for warning in plan.warnings:
            warn(warning)
        plan = replace(plan, is_gathered=False)
        return replace(plan, receipts=ledger.finished(plan.tasks()) if old else {})

    def advance(self, ledger: Ledger, plan: MixPlan) -> MixPlan:
        """Lays the set out once it is cleaned. Once it is written, drops the temporary files."""
        plan = rounds.advance(plan)
        if plan.layout is None and all(task.part in plan.receipts for task in plan.tasks()):
            try:
                layout = lay_out(
                    self.job,
                    _order(self.job, plan),
                    len(plan.splits),
                    lambda: _notes(ledger.folder, plan),
                )
            except UsageError:
                ledger.discard()  # so that other options need no --restart
                raise
            plan = replace(plan, layout=layout, receipts=plan.receipts if plan.cleaning else {})
        parts = [task.part for task in plan.tasks() if not task.prepares]
        if plan.layout and all(part in plan.receipts for part in parts):
            plan = rounds.without_temporary_files(replace(plan, is_gathered=True))
            plan = replace(plan, receipts={t.part: plan.receipts[t.part] for t in plan.tasks()})
        self._plan = plan
        return plan

    def work(self, folder: Folder, plan: MixPlan, permit: str) -> Work:
        settings, tokenizer = plan.settings, self._tokenizer
        steps = self._recipe(plan.kept_schema(), settings.token_ids)
        readers = [self._reader(source, steps, plan) for source in self.sources]
        mixture = Mixture(
            recipe=steps,
            readers=readers,
            order=_order(self.job, plan),
            sink=sink_for(self.job.format, settings.vocabulary(tokenizer)),
            unknown_id=tokenizer.unk_id,
            layout=plan.layout,
            scattered=[task.part for task in plan.tasks() if isinstance(task, ScatterTask)],
            cleaner=cleaner_for(plan, folder, readers, self._benchmarks, tokenizer),
            removals=rounds.removals_of(plan, folder),
        )
        return MixWork(folder, permit, mixture)

    def judge(self, folder: Folder, plan: Plan, counts: Counts, *, whole: bool) -> None:
        if counts.rows_truncated:
            warn(
                f"--max-length cut {plural(counts.rows_truncated, 'document')} "
                f"({percent(counts.rows_truncated / counts.rows_in)}) and lost "
                f"{plural(counts.truncated_tokens, 'token')}. Raise it to keep them."
            )
        if whole and isinstance(plan, MixPlan):
            filled = {part.split for part in plan.manifest(plan.receipts).parts if part.files}
            for split in plan.splits:
                if split not in filled:
                    warn(f"the split {split!r} has no rows")

    def summarize(self, summary: Summary, receipts: dict[str, MixReceipt]) -> Summary:
        shares = self._plan.manifest(receipts).sources if self._plan else {}
        return MixSummary(
            **asdict(summary),
            documents_removed=sum(share.removed for share in shares.values()),
            sources={name: asdict(share) for name, share in shares.items()},
        )

    def _new_plan(self) -> MixPlan:
        mix, sources, tokenizer = self.job, self.sources, self._tokenizer
        token_ids = recipe.find_tokens(mix, sources, tokenizer)
        with collecting() as warnings:
            earlier = len(warnings)
            carried = carried_columns(mix, sources)
            for warning in doubts(tokenizer, mix):
                warn(warning)
        steps = self._recipe(carried, token_ids)
        sink_for(mix.format).check(steps.schema)
        splits = ["train", *(["validation"] if mix.holdout else [])]
        splits += [part.split for source in sources for part in source.planned.parts]
        settled = settled_finish(steps.finish, token_ids)
        settings = Settings.of(MixPlan.stage, mix, tokenizer.file, steps.contents, settled)
        name = sources[0].output.manifest.settings.tokenizer
        return MixPlan(
            settings=replace(settings, tokenizer=name),
            kept=bytes(carried.serialize()),
            receipts={},
            warnings=warnings[earlier:],
            sources=[source.planned for source in sources],
            splits=list(dict.fromkeys(splits)),
            cleaning=rules.cleaning_for(mix, sources, self._benchmarks),
        )

    def most_tokens(self) -> list[int]:
        """For each source, the training tokens that it has if none is held out or cut."""
        adds_eos = self.job.eos is not None or self.job.eos_id is not None
        parts = ([p for p in source.planned.parts if p.split == "train"] for source in self.sources)
        return [sum(p.counts.tokens + adds_eos * p.counts.rows_out for p in each) for each in parts]

    def bytes_a_token(self, plan: MixPlan) -> float:
        """About what the set will take, going by the first rows of its first source."""
        steps = self._recipe(plan.kept_schema(), plan.settings.token_ids)
        sink = sink_for(self.job.format, plan.settings.vocabulary(self._tokenizer))
        for reads in islice(plan.reads(), 1):
            reader = self._reader(self.sources[reads[0].source], steps, plan)
            return written_bytes_a_token(next(reader.read(reads[0])).block, steps, sink)
        return 0

    def check(self) -> None:
        """Refuses what no rows could make right. The sources need not have any."""
        recipe.refuse_conflicts(self.job)
        self._new_plan()

    def changes(self, ledger: Ledger) -> list[str]:
        """How the set that the output holds, finished or not, differs from that of this job."""
        if not isinstance(old := ledger.plan, MixPlan):
            return []
        remade = [f"{location} has changed" for location in self._changed_sources(old)]
        return remade or self._changed_settings(old, ledger)

    def _changed_sources(self, old: MixPlan) -> list[str]:
        before = {source.name: source.fingerprint for source in old.sources}
        now = [source.planned for source in self.sources]
        return [s.location for s in now if before.get(s.name, s.fingerprint) != s.fingerprint]

    def _changed_settings(self, old: MixPlan, ledger: Ledger) -> list[str]:
        lists = [
            " ".join(s.name + ("" if s.weight is None else f"={s.weight:.15g}") for s in sources)
            for sources in (old.sources, [source.planned for source in self.sources])
        ]
        if lists[0] != lists[1]:
            return [changed("the sources", *lists)]
        copy = read_tokenizer_copy(ledger.folder, old.settings.tokenizer_digest)
        changes = old.settings.changed_tokenizer(self._opened[1], copy)
        if not old.is_gathered or old.settings.options != shaping_options(self.job):
            changes += old.settings.changed_options(self._new_plan().settings, Mix)
        return changes + rules.changed_benchmarks(old.cleaning, self._benchmarks)

    def _begun(self, old: MixPlan, ledger: Ledger) -> MixPlan:
        """The plan that an earlier run has made, if it is that of the same job."""
        now, output = [source.planned for source in self.sources], ledger.folder.location
        if other := self._changed_sources(old):
            raise UsageError(
                f"{some(other)} has changed since {output} was begun, and every part of a mix "
                "depends on every source. Pass --restart to make the set anew."
            )
        refuse_changes(self._changed_settings(old, ledger), output)
        benchmarks = rules.planned_benchmarks(self._benchmarks)
        cleaning = old.cleaning and replace(old.cleaning, benchmarks=benchmarks)
        return replace(old, sources=now, cleaning=cleaning)

    def _recipe(self, carried: pa.Schema, token_ids: dict[str, int]) -> recipe.MixRecipe:
        return recipe.resolve(self.job, self.sources, carried, token_ids, self._tokenizer)

    def _reader(self, source: Source, steps: recipe.MixRecipe, plan: MixPlan) -> DocumentReader:
        is_padded = source.output.manifest.counts.padding_tokens
        return DocumentReader(
            output=source.for_workers(),
            recipe=steps,
            splits=plan.splits,
            contents=source.contents,
            unpads_by=source.contents.length_column if is_padded else None,
            joins_windows=plan.cleaning is not None and "window" in source.contents.columns,
        )


def _order(mix: Mix, plan: MixPlan) -> Order:
    names, documents = [s.name for s in plan.sources], [s.documents for s in plan.sources]
    return Order(mix.seed, mix.shuffle, names, documents)


def _notes(folder: Folder, plan: MixPlan) -> Iterator[tuple[int, Integers, NDArray[Any]]]:
    """Those of the documents that are not removed."""
    removals = rounds.removals_of(plan, folder)
    for task in (each for each in plan.tasks() if isinstance(each, MeasureTask)):
        with folder.open(temporary_path(task.part)) as file:
            for read in task.reads:
                stop = read.first_document + read.part.counts.rows_out
                for first in range(read.first_document, stop, _NOTES_AT_ONCE):
                    documents = np.arange(first, min(first + _NOTES_AT_ONCE, stop))
                    notes = np.frombuffer(file.read(len(documents) * NOTE.itemsize), NOTE)
                    kept = removals.kept_among(read.source, documents) if removals else slice(None)
                    yield read.source, documents[kept], notes[kept]
