"""Settles which of the sources' columns reach the set, and refuses to lose their labels."""

import pyarrow as pa

from tokshard.base.columns import Labels
from tokshard.base.logs import log, warn
from tokshard.base.part_formats import PART_FORMATS
from tokshard.base.wording import some
from tokshard.errors import UsageError
from tokshard.inputs.features import with_features
from tokshard.inputs.kept import widen
from tokshard.options.mix import Mix
from tokshard.shaping.block import arrow_type
from tokshard.shaping.conflicts import refuse, refuse_loose_labels
from tokshard.stages.mix.classes import shared_features
from tokshard.stages.mix.sources import SOURCE_COLUMN, Source


def carried_columns(mix: Mix, sources: list[Source]) -> pa.Schema:
    """The sources' columns that reach the set, under their names there."""
    contents = [source.contents for source in sources]
    meaning = meaning_of_labels(sources)
    # These are made for a source that lacks them: see `RowReader.made_columns`.
    made = ["labels"] if meaning == "loss" else []
    made += ["token_type_ids"] if any("token_type_ids" in c.columns for c in contents) else []

    def is_shared(name: str) -> bool:
        """A column of ours and a user's are not the same, even if they have one name."""
        return all(name in c.columns for c in contents) or all(name in c.kept for c in contents)

    schemas = [source.schema for source in sources if source.schema]
    first = schemas[0] if schemas else pa.schema({"input_ids": arrow_type("input_ids")})
    fields = {field.name: field for field in first if is_shared(field.name)}
    if PART_FORMATS[mix.format].ids_only or mix.pack:
        made = ["labels"] if mix.pack and meaning else []
        fields = {name: fields[name] for name in ("input_ids", *made) if name in fields}
    if len({each.offset_unit for each in contents}) > 1 and "offset_mapping" in fields:
        raise UsageError(
            "the sources differ in --offset-unit, so their offset_mapping would mean two things. "
            "Tokenize all with one unit."
        )
    for schema in schemas:
        fields = {n: f.with_type(widen(f.type, schema.field(n).type)) for n, f in fields.items()}
    features = shared_features(sources, list(fields))
    fields |= {name: pa.field(name, arrow_type(name)) for name in made if name not in fields}
    if theirs := fields.pop(SOURCE_COLUMN, None):
        renamed = f"input_{SOURCE_COLUMN}"
        while any(renamed in each.kept for each in contents):
            renamed = f"input_{renamed}"
        warn(f"the sources' column {SOURCE_COLUMN!r} is kept as {renamed!r}.")
        fields[renamed] = pa.field(renamed, theirs.type)
        features = {renamed if name == SOURCE_COLUMN else name: f for name, f in features.items()}
    return with_features(pa.schema(fields.values()), features)


def meaning_of_labels(sources: list[Source]) -> Labels | None:
    meanings = {each.contents.labels: each.name for each in sources if each.contents.labels}
    if len(meanings) > 1:
        told = " and ".join(f"{meaning} in {name}" for meaning, name in meanings.items())
        raise UsageError(f"the labels hold {told}, and no trainer takes both. Mix them apart.")
    return next(iter(meanings), None)


def refuse_lost_labels(mix: Mix, sources: list[Source]) -> None:
    meaning, is_bare = meaning_of_labels(sources), PART_FORMATS[mix.format].ids_only
    labelled = some([each.name for each in sources if each.contents.labels])
    if meaning == "loss":
        if mix.loss_on != "all" and any(each.has_masked_labels for each in sources):
            refuse_loose_labels(mix)
        for each in sources:
            refuse(
                each.contents.labels is not None
                and mix.loss_on not in (None, "all", each.option("loss_on")),
                f"{each.name} was tokenized with --loss-on {each.option('loss_on')}, and a mix "
                f"cannot find its turns again. Pass --loss-on {mix.loss_on} to its `run`.",
            )
    elif meaning:
        if lacking := [each.name for each in sources if not each.contents.labels]:
            raise UsageError(
                f"{labelled} has labels ({meaning}), and {some(lacking)} has none. Mix them apart."
            )
        has_names = any(each.contents.classes for each in sources)
        can_pack = meaning == "word classes" and mix.pack == "best-fit" and not has_names
        refuse(
            is_bare or bool(mix.pack and not can_pack),
            f"{mix.joined_by} cannot keep the labels ({meaning}) of {labelled}. Drop it.",
        )


def check_balance(mix: Mix, sources: list[Source]) -> None:
    """A source without the column is not divided."""
    column = mix.balance
    if column is None:
        refuse(mix.balance_power != 0.5, "--balance-power needs --balance. Add it, or drop this.")
        return
    lacking = [each.name for each in sources if not each.has_column(column)]
    if len(lacking) == len(sources):
        kept = sorted({name for each in sources for name in each.contents.kept})
        raise UsageError(
            f"--balance {column}: no source has that column{f' (only {some(kept)})' * bool(kept)}. "
            f"Tokenize the sources with --keep {column}."
        )
    if mix.max_tokens is None and (len(sources) == 1 or mix.sources[0][1] is None):
        warn(
            "--balance changes nothing, since without --max-tokens the set takes all of every "
            "value. Give --max-tokens."
        )
    if lacking:
        log.info("%s has no column %r, and so is not balanced", some(lacking), column)
    for each in sources:
        kind = each.schema and each.has_column(column) and each.schema.field(column).type
        refuse(
            isinstance(kind, pa.DataType) and (pa.types.is_nested(kind) or kind == pa.binary()),
            f"--balance {column}: in {each.name} that column holds {kind}. It must hold one text, "
            "number or flag for each row.",
        )
