"""Opens the sources of a mix, and refuses those that cannot go together."""

import os
from dataclasses import dataclass

import pyarrow as pa
import xxhash
from msgspec.structs import replace

from tokshard.base.contents import Contents
from tokshard.base.logs import warn
from tokshard.base.part_formats import PART_FORMATS
from tokshard.base.wording import some
from tokshard.engine.files import TokenizerFile
from tokshard.errors import DataError, UsageError
from tokshard.inputs.kept import widen
from tokshard.options.mix import Mix
from tokshard.output.output import Output
from tokshard.output.settings import same_tokenizer
from tokshard.stages.mix.plan import PlannedSource
from tokshard.storage.locations import is_local, public_name

SOURCE_COLUMN = "source"


@dataclass(frozen=True)
class Source:
    planned: PlannedSource
    output: Output
    contents: Contents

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


def open_sources(mix: Mix) -> tuple[list[Source], TokenizerFile]:
    """Also gives the one tokenizer that they were all made with."""
    planned: dict[str, PlannedSource] = {}
    outputs: dict[str, Output] = {}
    for location, weight in mix.sources:
        _refuse_nesting(location, mix.output)
        source, output = _open(location, weight)
        if other := planned.get(source.name):
            raise UsageError(
                f"{other.location} and {source.location} both have the name "
                f"{source.name!r}, by which the set tells its sources apart. Rename one folder."
            )
        planned[source.name], outputs[source.name] = source, output
    file = _shared_tokenizer(outputs)
    return [
        Source(planned[name], each, each.manifest.settings.contents or each.earlier_contents(file))
        for name, each in outputs.items()
    ], file


def open_benchmarks(mix: Mix, source: Source) -> list[Source]:
    """The outputs of `--exclude`. They must have the tokenizer that `source` has."""
    benchmarks: dict[str, Source] = {}
    for location in mix.exclude:
        _refuse_nesting(location, mix.output)
        planned, output = _open(location, None)
        if (other := benchmarks.get(planned.name)) and other.planned.location != planned.location:
            raise UsageError(
                f"--exclude {other.planned.location} and {planned.location} both have the name "
                f"{planned.name!r}, by which removed/ tells them apart. Rename one folder."
            )
        _shared_tokenizer({source.name: source.output, f"--exclude {planned.name}": output})
        benchmarks[planned.name] = Source(planned, output, output.contents)
    return list(benchmarks.values())


def _open(location: str, weight: float | None) -> tuple[PlannedSource, Output]:
    output = Output.open(location)
    place = output.folder.location
    if not output.complete:
        raise UsageError(f"{place} is incomplete. Run its job again to finish it.")
    if output.is_mix:
        raise UsageError(f"{place} is a mix itself. Give the outputs of `run` that it was made of.")
    if output.manifest.settings.options.get("pack"):
        raise UsageError(
            f"{place} is packed, so its documents cannot be told apart. "
            "Tokenize it without --pack, and pass that option to mix."
        )
    name = os.path.basename(os.path.normpath(place))
    place = os.path.realpath(place) if output.folder.is_local else place
    return PlannedSource(name, place, weight, fingerprint_of(output), output.parts()), output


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


def _shared_tokenizer(outputs: dict[str, Output]) -> TokenizerFile:
    files: dict[str, TokenizerFile | None] = {}
    described: dict[str, str] = {}
    for name, output in outputs.items():
        digest = (settings := output.manifest.settings).tokenizer_digest
        files[digest] = files.get(digest) or output.find_tokenizer()
        described.setdefault(digest, f"{name} has {settings.tokenizer} (content {digest[:12]})")
    (first, file), *others = files.items()
    for digest, other in others:
        if not (file and other and same_tokenizer(file, other)):
            raise UsageError(
                f"the sources have different tokenizers: {described[first]}, and "
                f"{described[digest]}. Tokenize both with one."
            )
    if file is None:
        raise DataError(
            f"{next(iter(outputs.values())).folder.location} has no copy of its tokenizer, and the "
            "file that it was made with is gone or has changed. Copy its .state folder too."
        )
    return file


def carried_columns(mix: Mix, sources: list[Source]) -> pa.Schema:
    """The sources' columns that reach the set, under their names there."""
    schemas = [schema for source in sources if (schema := source.schema())]
    filled = [source for source in sources if source.planned.parts]
    for source in filled:
        _check_readable(source)
    contents = [source.contents for source in filled]
    meanings = {each.contents.labels: each.name for each in filled if each.contents.labels}
    if len(meanings) > 1:
        told = " and ".join(f"{meaning} in {name}" for meaning, name in meanings.items())
        raise UsageError(f"the labels hold {told}, and no trainer takes both. Mix them apart.")
    if mix.pack and "target" in meanings:
        raise UsageError("--pack cannot go with a source that has a --target-column. Drop it.")

    def is_shared(name: str) -> bool:
        """A column of ours and a user's are not the same, even if they have one name."""
        return all(name in c.columns for c in contents) or all(name in c.kept for c in contents)

    first = schemas[0] if schemas else pa.schema({"input_ids": pa.list_(pa.int32())})
    types = {field.name: field.type for field in first if is_shared(field.name)}
    if PART_FORMATS[mix.format].ids_only or mix.pack:
        names = ("input_ids", "labels") if mix.pack and meanings else ("input_ids",)
        types = {name: kind for name, kind in types.items() if name in names}

    if meanings and "labels" not in types:
        warn(
            f"the labels of {some([each.name for each in filled if each.contents.labels])} are "
            "lost, so every token will have loss. They are kept only in Parquet or Arrow, and if "
            "all sources have labels."
        )
    if len({each.offset_unit for each in contents}) > 1 and types.pop("offset_mapping", None):
        warn("offset_mapping is left out, since the sources differ in --offset-unit.")
    for schema in schemas:
        types = {name: widen(kind, schema.field(name).type) for name, kind in types.items()}
    fields = [first.field(n).with_type(kind) for n, kind in types.items() if n != SOURCE_COLUMN]
    if SOURCE_COLUMN in types:
        renamed = f"input_{SOURCE_COLUMN}"
        while any(renamed in each.kept for each in contents):
            renamed = f"input_{renamed}"
        warn(f"the sources' column {SOURCE_COLUMN!r} is kept as {renamed!r}.")
        fields.append(pa.field(renamed, types[SOURCE_COLUMN]))
    same_features = all(schema.metadata == first.metadata for schema in schemas)
    return pa.schema(fields, first.metadata if same_features else None)


def _check_readable(source: Source) -> None:
    lacks = None
    if "input_ids" not in source.contents.columns:
        lacks = "input_ids"
    elif source.output.manifest.counts.padding_tokens and not source.contents.length_column:
        lacks = "attention_mask"
    if lacks:
        raise UsageError(
            f"{source.planned.location} has no {lacks}, without which its documents cannot be "
            "read. Make it again, with that among its --columns."
        )
