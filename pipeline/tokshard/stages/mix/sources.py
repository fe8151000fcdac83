"""Opens the sources of a mix, and refuses those that cannot go together."""

import os
from dataclasses import dataclass

import pyarrow as pa
import xxhash
from msgspec.structs import replace

from tokshard.base.logs import warn
from tokshard.base.part_formats import PART_FORMATS
from tokshard.base.wording import some
from tokshard.engine.files import TokenizerFile
from tokshard.errors import DataError, UsageError
from tokshard.inputs.kept import widen
from tokshard.options.mix import Mix
from tokshard.output.ledger import read_tokenizer_copy
from tokshard.output.mix_plan import PlannedSource
from tokshard.output.output import Output
from tokshard.output.settings import same_tokenizer
from tokshard.storage.locations import is_local, public_name

SOURCE_COLUMN, RENAMED_SOURCE_COLUMN = "source", "input_source"


@dataclass(frozen=True)
class Source:
    planned: PlannedSource
    output: Output

    @property
    def name(self) -> str:
        return self.planned.name

    def schema(self) -> pa.Schema | None:
        """None if it has no rows."""
        return self.output.read_schema(self.planned.parts[0]) if self.planned.parts else None

    def for_workers(self) -> Output:
        """Without the list of parts, of which each task brings its own."""
        manifest = replace(self.output.manifest, inputs=[], parts=[])
        return Output(self.output.folder, manifest, complete=True)


def open_sources(mix: Mix) -> list[Source]:
    sources: dict[str, Source] = {}
    for location, weight in mix.sources:
        _refuse_nesting(location, mix.output)
        source = _open(location, weight)
        if other := sources.get(source.name):
            raise UsageError(
                f"{other.planned.location} and {source.planned.location} both have the name "
                f"{source.name!r}, by which the set tells its sources apart. Rename one folder."
            )
        sources[source.name] = source
    return list(sources.values())


def _open(location: str, weight: float | None) -> Source:
    output = Output.open(location)
    place = output.folder.location
    if not output.complete:
        raise UsageError(f"{place} is incomplete. Run its job again to finish it.")
    if output.is_mix:
        raise UsageError(f"{place} is a mix itself. Give the outputs of `run` that it was made of.")
    if output.job.pack:
        raise UsageError(
            f"{place} is packed, so its documents cannot be told apart. "
            "Tokenize it without --pack, and pass that option to mix."
        )
    name = os.path.basename(os.path.normpath(place))
    place = os.path.realpath(place) if output.folder.is_local else place
    return Source(
        PlannedSource(name, place, weight, fingerprint_of(output), output.parts()), output
    )


def fingerprint_of(source: Output) -> str:
    files = (f"{file.path} {file.xxh3_128}\n" for part in source.parts() for file in part.files)
    return xxhash.xxh3_128_hexdigest("".join(files).encode())


def _refuse_nesting(source: str, output: str) -> None:
    one, other = (
        f"{os.path.realpath(public_name(each)) if is_local(each) else public_name(each)}/"
        for each in (source, output)
    )
    if one.startswith(other) or other.startswith(one):
        raise UsageError(
            f"the output {public_name(output)} and the source {public_name(source)} lie one inside "
            "the other. Choose an output outside the sources."
        )


def shared_tokenizer(sources: list[Source]) -> TokenizerFile:
    """The one tokenizer of all the sources."""
    files: dict[str, TokenizerFile | None] = {}
    for source in sources:
        digest = source.output.manifest.settings.tokenizer_digest
        files[digest] = files.get(digest) or _tokenizer_of(source.output)
    first, *others = files.items()
    for digest, file in others:
        if not (first[1] and file and same_tokenizer(first[1], file)):
            settings = ((s.name, s.output.manifest.settings) for s in sources)
            name, theirs = next(each for each in settings if each[1].tokenizer_digest == digest)
            raise UsageError(
                f"the sources have different tokenizers: {sources[0].name} has "
                f"{sources[0].output.manifest.settings.tokenizer} (content {first[0][:12]}), and "
                f"{name} has {theirs.tokenizer} (content {digest[:12]}). Tokenize both with one."
            )
    if first[1] is None:
        raise DataError(
            f"{sources[0].planned.location} has no copy of its tokenizer, and the file that it was "
            "made with is gone or has changed. Copy its .state folder too."
        )
    return first[1]


def _tokenizer_of(output: Output) -> TokenizerFile | None:
    copy = read_tokenizer_copy(output.folder, output.manifest.settings.tokenizer_digest)
    return copy or output.original_tokenizer()


def carried_columns(mix: Mix, sources: list[Source]) -> pa.Schema:
    """The sources' columns that reach the set, under their names there."""
    schemas = {source.name: schema for source in sources if (schema := source.schema())}
    for source in sources:
        _check_readable(source, schemas.get(source.name))
    first = next(iter(schemas.values()), pa.schema({"input_ids": pa.list_(pa.int32())}))
    types = {f.name: f.type for f in first if all(f.name in s.names for s in schemas.values())}
    jobs = [source.output.job for source in sources if source.name in schemas]
    if mix.pack and any(job.target_column for job in jobs):
        raise UsageError("--pack cannot go with a source that has a --target-column. Drop it.")
    # Labels may be one for each token, a target's own ids, or a kept column of that name.
    kinds = {(job.has_labels, job.target_column is None) for job in jobs}
    if len(kinds) > 1 or (mix.pack and not any(job.has_labels for job in jobs)):
        types.pop("labels", None)
    if PART_FORMATS[mix.format].ids_only:
        types = {"input_ids": types["input_ids"]}
    elif mix.pack:
        types = {name: kind for name, kind in types.items() if name in ("input_ids", "labels")}

    labelled = [source.name for source in sources if source.output.job.has_labels]
    if labelled and schemas and "labels" not in types:
        warn(
            f"the labels of {some(labelled)} are lost, so every token will have loss. They are "
            "kept only in Parquet or Arrow, and if all sources have labels of one kind."
        )
    if len({job.offset_unit for job in jobs}) > 1 and types.pop("offset_mapping", None):
        warn("offset_mapping is left out, since the sources differ in --offset-unit.")
    for schema in schemas.values():
        types = {name: widen(kind, schema.field(name).type) for name, kind in types.items()}
    if SOURCE_COLUMN in types:
        warn(f"the sources' column {SOURCE_COLUMN!r} is kept as {RENAMED_SOURCE_COLUMN!r}.")
        types[RENAMED_SOURCE_COLUMN] = types.pop(SOURCE_COLUMN)
    fields = [
        first.field(n).with_type(t) if n in first.names else pa.field(n, t)
        for n, t in types.items()
    ]
    same_features = all(schema.metadata == first.metadata for schema in schemas.values())
    return pa.schema(fields, first.metadata if same_features else None)


def _check_readable(source: Source, schema: pa.Schema | None) -> None:
    lacks = None
    if schema and "input_ids" not in schema.names:
        lacks = "input_ids"
    elif schema and source.output.manifest.counts.padding_tokens:
        lacks = None if {"attention_mask", "length"} & {*schema.names} else "attention_mask"
    if lacks:
        raise UsageError(
            f"{source.planned.location} has no {lacks}, without which its documents cannot be "
            "read. Make it again, with that among its --columns."
        )
