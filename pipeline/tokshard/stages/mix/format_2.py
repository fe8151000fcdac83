"""Tells whether a set that was begun in format 2 holds what today's defaults would give."""

from collections.abc import Iterator
from itertools import pairwise

import xxhash
from msgspec.structs import replace

from tokshard.inputs.features import features_of
from tokshard.options.mix import Mix
from tokshard.output.settings import shaping_options
from tokshard.stages.mix.documents import DocumentReader
from tokshard.stages.mix.plan import MixPlan
from tokshard.stages.mix.planner import MixPlanner
from tokshard.stages.mix.sources import Source
from tokshard.stages.mix.tasks import SourcePart

_NO_FLAG = "No flag keeps that"


class Format2Planner(MixPlanner):
    def __init__(self, mix: Mix, old: MixPlan) -> None:
        # Format 2 padded the rows of best-fit by default, and `load` takes that padding off.
        if mix.pack == "best-fit" and mix.padding is old.settings.options["padding"] is None:
            mix = replace(mix, padding="max-length")
        super().__init__(mix)

    def changed_options(self, old: MixPlan) -> list[str]:
        return _changes(old, self)


def _changes(old: MixPlan, planner: MixPlanner) -> list[str]:
    """Each names the flag that keeps what format 2 did, if there is one."""
    mix, sources, before = planner.mix, planner.sources, old.settings.options
    given = shaping_options(mix) | {"loss_on": None}
    if mix.eos == "none" and before["eos"] is None:
        given["eos"] = None
    if (mix.pack, mix.padding, before["padding"]) == ("best-fit", "max-length", None):
        given["padding"] = None
    if changes := old.settings.changed_options(replace(old.settings, options=given), Mix):
        return changes

    has_labels = "labels" in old.kept_schema().names
    if masked := next((each.name for each in sources if each.has_masked_labels), None):
        if has_labels and mix.pack == "concat":
            return [f"answers of {masked} are cut off from their prompts in it. {_NO_FLAG}"]
        if has_labels and mix.loss_on == "all":
            return ["--loss-on: the output has the labels of its sources, this run has 'all'"]
        if not has_labels and mix.loss_on != "all":
            return [f"it has dropped the labels of {masked}. --loss-on all keeps it so"]
    new = planner.new_plan
    if old.form.eos is None and new.form.eos is not None:
        return ["it adds no EOS, which is now the default here. --eos none keeps it so"]
    if changes := old.settings.changed_options(replace(new.settings, options=given), Mix):
        return changes
    # A plan gets today's version once its rows have passed, so that they are read only once.
    harm = next(_harm(old, planner), None) if old.format_version < 3 else None
    return [f"{harm}. {_NO_FLAG}"] if harm else []


def _harm(old: MixPlan, planner: MixPlanner) -> Iterator[str]:
    before, now = old.kept_schema(), planner.new_plan.kept_schema()
    if features_of(before) != features_of(now):
        yield "it has not matched the sources' classes by their names"
    for name in now.names:
        if name not in (*before.names, "labels"):
            yield f"it has dropped the column {name!r}"
    for source in planner.sources:
        is_padded = source.output.manifest.counts.padding_tokens
        if "length" in source.contents.kept and (is_padded or "length" in before.names):
            yield f"it has taken the kept column 'length' of {source.name} for its rows' lengths"
        if planner.mix.holdout and source.option("overflow"):
            yield f"its hold-out has divided the windows of documents of {source.name}"
        if _has_trimmed_labelled_rows(old, source):
            yield f"it has cut rows of {source.name}, or added an EOS to them, by other rules"
    if planner.new_plan.cleaning:
        readers = [reader.of_ids_alone() for reader in planner.readers(old)]
        reads = [read for stretch in old.reads() for read in stretch]
        others = set(_digests(readers, [read for read in reads if read.part.split != "train"]))
        training = _digests(readers, [read for read in reads if read.part.split == "train"])
        if others and not others.isdisjoint(training):
            yield "it may train on rows that a source also has in another split"


def _has_trimmed_labelled_rows(old: MixPlan, source: Source) -> bool:
    form, contents = old.form, source.contents
    if contents.kind != "conversation" and not contents.is_per_token("labels"):
        return False
    may_gain_eos = form.eos not in (None, source.settings.token_ids.get("eos_id"))
    may_gain_eos |= form.eos is not None and bool(source.output.manifest.counts.rows_truncated)
    for part in source.planned.parts if may_gain_eos or form.cut_length else ():
        for ends in list(source.output.read_row_ends(part)):  # Damage shows only at the end.
            if form.cut_length and ends.lengths.max(initial=0) > form.cut_length:
                return True
            if may_gain_eos and not ends.has_last_id(form.eos or 0).all():
                return True
    return False


def _digests(readers: list[DocumentReader], reads: list[SourcePart]) -> Iterator[bytes]:
    for read in reads:
        for documents in readers[read.source].read(read):
            ids = documents.pile.whole.per_token["input_ids"]
            for start, stop in pairwise(documents.pile.whole.starts.tolist()):
                yield xxhash.xxh3_128_digest(ids[start:stop].tobytes())
