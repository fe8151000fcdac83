"""Opens the sources of a mix, and refuses those that cannot go together."""

import os
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from tokshard.base.contents import Contents
from tokshard.engine.files import TokenizerFile
from tokshard.errors import DataError, UsageError
from tokshard.options.mix import Mix
from tokshard.output.output import Output
from tokshard.output.settings import Settings, same_tokenizer
from tokshard.shaping.conflicts import refuse
from tokshard.stages.mix.decisions import PlannedSource
from tokshard.storage.locations import place_of, public_name

SOURCE_COLUMN = "source"


@dataclass(frozen=True)
class Source:
    planned: PlannedSource
    output: Output
    contents: Contents

    @property
    def name(self) -> str:
        return self.planned.name

    @property
    def settings(self) -> Settings:
        return self.output.manifest.settings

    def option(self, name: str) -> Any:
        """The value with which `run` made the source."""
        return (self.settings.resolved or self.settings.options).get(name)

    def has_column(self, name: str | None) -> bool:
        return name in (*self.contents.kept, *self.contents.columns)

    @property
    def has_chat_template(self) -> bool:
        return bool(self.settings.chat and self.settings.chat.templates)

    @property
    def has_masked_labels(self) -> bool:
        """Whether some of its tokens, such as those of prompts, are not to be trained on."""
        return self.contents.labels == "loss" and self.option("loss_on") != "all"

    @cached_property
    def schema(self) -> pa.Schema | None:
        """None if it has no rows."""
        return self.output.read_schema(self.planned.parts[0]) if self.planned.parts else None

    def for_workers(self) -> Output:
        """Without the list of parts, of which each task brings its own."""
        manifest = replace(self.output.manifest, inputs=[], parts=[])
        return Output(self.output.folder, manifest, complete=True)


def open_sources(mix: Mix) -> tuple[list[Source], TokenizerFile]:
    """Also gives the one tokenizer that they were all made with."""
    opened = []
    for location, weight in mix.sources:
        refuse_nesting(location, mix.output)
        opened.append(open_source(location, weight))
    names = _distinct_names([planned for planned, _ in opened])
    file = _shared_tokenizer({n: output for n, (_, output) in zip(names, opened, strict=True)})
    return [
        Source(
            replace(planned, name=name),
            output,
            output.manifest.settings.contents or output.earlier_contents(file),
        )
        for name, (planned, output) in zip(names, opened, strict=True)
    ], file


def _distinct_names(sources: list[PlannedSource]) -> list[str]:
    """Folders of one name are told apart by the folders above them, as "en/web" and "de/web"."""
    ((location, count),) = Counter(source.location for source in sources).most_common(1)
    refuse(count > 1, f"the source {location} is given twice. To repeat it, raise --max-epochs.")
    paths = [source.location.split("/") for source in sources]
    shared = len(os.path.commonprefix(paths))
    names = [source.name for source in sources]
    for depth in range(1, max(map(len, paths)) + 1):
        counts = Counter(names)
        names = [
            "/".join(path[min(shared, len(path) - 1) :][-depth:]) if counts[name] > 1 else name
            for name, path in zip(names, paths, strict=True)
        ]
    return names


def open_benchmarks(mix: Mix, source: Source) -> list[Source]:
    """The outputs of `--exclude`. They must have the tokenizer that `source` has."""
    benchmarks: dict[str, Source] = {}
    for location in mix.exclude:
        refuse_nesting(location, mix.output)
        planned, output = open_source(location, None)
        if (other := benchmarks.get(planned.name)) and other.planned.location != planned.location:
            raise UsageError(
                f"--exclude {other.planned.location} and {planned.location} both have the name "
                f"{planned.name!r}, by which removed/ tells them apart. Rename one folder."
            )
        _shared_tokenizer({source.name: source.output, f"--exclude {planned.name}": output})
        benchmarks[planned.name] = Source(planned, output, output.contents)
    return list(benchmarks.values())


def open_source(location: str, weight: float | None) -> tuple[PlannedSource, Output]:
    try:
        output = Output.open(location)
    except UsageError:
        if weight != 0:
            raise
        raise UsageError(
            f"{public_name(location)} is gone, and the hold-out and the removals of the set of "
            "--after depend on it. Restore it or, if it has moved, run that set's mix again."
        ) from None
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
    return PlannedSource(name, place, weight, output.manifest.fingerprint(), output.parts()), output


def refuse_nesting(source: str, output: str) -> None:
    one, other = f"{place_of(source)}/", f"{place_of(output)}/"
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
