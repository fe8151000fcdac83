"""Makes the plan that a mix asks for, and compares it with the plan that an output has."""

from functools import cached_property

import pyarrow as pa
from msgspec.structs import replace

from tokshard.base.logs import collecting, warn
from tokshard.base.wording import some
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import UsageError
from tokshard.inputs.features import features_of
from tokshard.options.mix import Mix
from tokshard.output.formats import sink_for
from tokshard.output.ledger import Ledger, read_tokenizer_copy
from tokshard.output.settings import Settings, changed, refuse_changes, shaping_options
from tokshard.output.versions import FORMAT_VERSION
from tokshard.shaping.conflicts import refuse
from tokshard.shaping.recipe import settled_finish
from tokshard.shaping.special import doubts
from tokshard.stages.mix import columns, phases, recipe
from tokshard.stages.mix.agreement import refuse_disagreement
from tokshard.stages.mix.classes import renumbering
from tokshard.stages.mix.cleaning import rules
from tokshard.stages.mix.decisions import Phase
from tokshard.stages.mix.documents import DocumentReader
from tokshard.stages.mix.layout import part_borders
from tokshard.stages.mix.order import Order
from tokshard.stages.mix.plan import MixPlan
from tokshard.stages.mix.quotas import Supply, token_quotas
from tokshard.stages.mix.recipe import MixRecipe
from tokshard.stages.mix.sources import SOURCE_COLUMN, Source, open_benchmarks, open_sources
from tokshard.stages.mix.trimming import Markers, Trimmer
from tokshard.storage.locations import public_name


class MixPlanner:
    def __init__(self, mix: Mix) -> None:
        recipe.refuse_conflicts(mix)
        self._earlier = phases.open_earlier(mix)
        self.phases: list[Phase] = []
        self.mix = mix
        """The job, with what it takes over from the set of `--after`."""
        if self._earlier and mix.after:
            self.phases = phases.phases_until(self._earlier, mix.after)
            self.mix = phases.continuing(mix, self._earlier, self.phases[-1])
        self.sources, self.tokenizer_file = open_sources(self.mix)
        self.benchmarks = open_benchmarks(self.mix, self.sources[0])

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.tokenizer_file)

    @cached_property
    def order(self) -> Order:
        names = [source.name for source in self.sources]
        documents = [source.planned.documents for source in self.sources]
        return Order(self.mix.seed, self.mix.shuffle, names, documents)

    @cached_property
    def taggers(self) -> list[phases.Tagger]:
        return phases.taggers(self.sources, self.mix.balance, self.phases)

    @cached_property
    def new_plan(self) -> MixPlan:
        """Refuses what no rows could make right. The sources need not have any."""
        mix, sources, tokenizer = self.mix, self.sources, self.tokenizer
        refuse_disagreement(mix, sources, tokenizer)
        columns.refuse_lost_labels(mix, sources)
        token_ids = recipe.find_tokens(mix, sources, tokenizer)
        with collecting() as warnings:
            earlier = len(warnings)
            columns.check_balance(mix, sources)
            carried = columns.carried_columns(mix, sources)
            for warning in doubts(tokenizer, mix):
                warn(warning)
        steps = self.recipe(carried, token_ids)
        sink_for(mix.format).check(steps.schema)
        splits = ["train", *(["validation"] if mix.holdout else [])]
        splits += [part.split for source in sources for part in source.planned.parts]
        settled = settled_finish(steps.finish, token_ids)
        settings = Settings.of(MixPlan.stage, mix, tokenizer.file, steps.contents, settled)
        seen = phases.parts_seen(self.phases, [source.planned for source in sources])
        plan = MixPlan(
            settings=replace(settings, tokenizer=sources[0].settings.tokenizer),
            kept=bytes(carried.serialize()),
            receipts={},
            warnings=warnings[earlier:],
            sources=[source.planned for source in sources],
            splits=list(dict.fromkeys(splits)),
            phases=self.phases,
            cleaning=rules.cleaning_for(mix, sources, self.benchmarks, seen),
        )
        if self._earlier:
            phases.refuse_other_cleaning(plan, self._earlier, self.benchmarks)
        return plan

    def refuse_by_sizes(self) -> None:
        """Refuses at once what measuring the sources would only confirm."""
        for source in self.sources:
            refuse(not source.planned.parts, f"the source {source.name} has no rows. Leave it out.")
        most = self.most_tokens(self.new_plan)
        quotas = token_quotas(self.mix, self.order.names, [[Supply.after(n, 0)] for n in most])
        may_shrink = self.phases or self.new_plan.form.cut_length or self.mix.dedup
        if self.mix.max_tokens or not may_shrink:
            part_borders(self.mix, int(sum(quotas) * (1 - (self.mix.holdout or 0))), "train")
        _ = self.taggers

    def most_tokens(self, plan: MixPlan) -> list[int]:
        """For each source, the training tokens that it has if none is held out or cut."""
        most = []
        for source in self.sources:
            adds_eos = plan.form.eos not in (None, *source.contents.closing_ids[-1:])
            counts = [part.counts for part in source.planned.parts if part.split == "train"]
            most.append(sum(each.tokens + adds_eos * each.rows_out for each in counts))
        return most

    def changed_inputs(self, old: MixPlan) -> list[str]:
        """The places whose rows are not those that `old` was made of."""
        before = {source.name: source.fingerprint for source in old.sources}
        now = [source.planned for source in self.sources]
        found = [s.location for s in now if before.get(s.name, s.fingerprint) != s.fingerprint]
        contents = [[phase.content() for phase in each] for each in (old.phases, self.phases)]
        if old.phases and self.mix.after and contents[0] != contents[1]:
            found.append(f"the set of --after {public_name(self.mix.after)}")
        return found

    def changed_settings(self, old: MixPlan, ledger: Ledger) -> list[str]:
        if bool(old.phases) != bool(self.phases):
            return [
                changed("--after", *("a set" if p else "none" for p in (old.phases, self.phases)))
            ]
        lists = [
            " ".join(s.name + ("" if s.weight is None else f"={s.weight:.15g}") for s in sources)
            for sources in (old.sources, [source.planned for source in self.sources])
        ]
        if lists[0] != lists[1]:
            return [changed("the sources", *lists)]
        copy = read_tokenizer_copy(ledger.folder, old.settings.tokenizer_digest)
        changes = old.settings.changed_tokenizer(self.tokenizer_file, copy)
        changes += self.changed_options(old)
        return changes + rules.changed_benchmarks(old.cleaning, self.benchmarks)

    def changed_options(self, old: MixPlan) -> list[str]:
        """A finished set of the same options is left alone, wherever the model's config is now."""
        if old.is_gathered and old.settings.options == shaping_options(self.mix):
            return []
        return old.settings.changed_options(self.new_plan.settings, Mix)

    def resumed(self, old: MixPlan, ledger: Ledger) -> MixPlan:
        """The plan that an earlier run has made, if it is that of the same job."""
        output = ledger.folder.location
        if other := self.changed_inputs(old):
            raise UsageError(
                f"{some(other)} has changed since {output} was begun, and every part of a mix "
                "depends on every source. Pass --restart to make the set anew."
            )
        refuse_changes(self.changed_settings(old, ledger), output)
        benchmarks = rules.planned_benchmarks(self.benchmarks)
        return replace(
            old,
            format_version=FORMAT_VERSION,
            sources=[source.planned for source in self.sources],
            phases=self.phases,
            cleaning=old.cleaning and replace(old.cleaning, benchmarks=benchmarks),
        )

    def recipe(self, carried: pa.Schema, token_ids: dict[str, int]) -> MixRecipe:
        return recipe.resolve(
            self.mix, self.sources, carried, token_ids, self.tokenizer, self.phases
        )

    def readers(self, plan: MixPlan) -> list[DocumentReader]:
        steps = self.recipe(plan.kept_schema(), plan.settings.token_ids)
        plan = replace(plan, checked=plan.checked_stamps())
        return [self._reader(source, steps, plan) for source in self.sources]

    @cached_property
    def _markers(self) -> Markers:
        return Markers.of(self.tokenizer)

    def _reader(self, source: Source, steps: MixRecipe, plan: MixPlan) -> DocumentReader:
        counts = source.output.manifest.counts
        may_add_eos = (steps.form.eos, steps.compared_form.eos) != (None, None)
        class_numbers = {
            name: renumbering(
                source, steps.carried, name if source.has_column(name) else SOURCE_COLUMN, name
            )
            for name in features_of(steps.carried)
        }
        return DocumentReader(
            output=source.for_workers(),
            contents=source.contents,
            recipe=steps,
            splits=plan.splits,
            trimmer=Trimmer(
                form=steps.form,
                contents=source.contents,
                markers=self._markers if may_add_eos and source.has_chat_template else None,
                cut_in_run=source.option("max_length") if counts.rows_truncated else None,
            ),
            class_numbers={name: each for name, each in class_numbers.items() if each is not None},
            checked=plan.checked,
            unpads_by=source.contents.length_column if counts.padding_tokens else None,
            joins_windows=plan.cleaning is not None and "window" in source.contents.columns,
        )
