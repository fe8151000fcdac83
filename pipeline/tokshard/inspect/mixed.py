"""What the reports need to know of a mix: where its documents came from, and if that is true."""

import contextlib
import random
from collections import defaultdict
from collections.abc import Iterator
from itertools import compress, islice
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from tokshard.base.logs import warn
from tokshard.errors import TokshardError
from tokshard.output.manifest import MANIFEST, Contribution, InputFile, Part
from tokshard.output.output import Output, token_counts
from tokshard.output.receipts import SIDECARS
from tokshard.stages.mix import origins
from tokshard.stages.mix.sources import SOURCE_COLUMN


class Document(msgspec.Struct):
    source: str
    row: int
    """In that source, as `tokshard show` counts its rows."""
    tokens: int
    continued: bool
    """Whether it began in an earlier row of the set."""


def has_origins(output: Output, part: Part) -> bool:
    """A copy of the set that was made without its .state folder has none."""
    return origins.sidecar_path(part.name).rpartition("/")[2] in output.folder.listing(SIDECARS)


def documents_of(output: Output, part: Part, rows: set[int]) -> dict[int, list[Document]]:
    """The documents in these rows of a part, in order."""
    names, found = list(output.manifest.sources), defaultdict(list)
    # Each row has a record at least, so a row's first comes no earlier than its number says.
    for records in origins.read(output.folder, part.name, min(rows)):
        wanted = records[np.isin(records["row"], list(rows))]
        places = np.column_stack(origins.sources_and_documents(wanted["origin"])).tolist()
        for (row, origin, tokens), (source, number) in zip(wanted.tolist(), places, strict=True):
            name = names[source] if source < len(names) else "(damaged)"
            found[row].append(Document(name, number, tokens, origin < 0))
        if records["row"].max(initial=0) > max(rows):
            break
    return found


def documents_in_row(output: Output, part: Part, row: int) -> list[Document]:
    """Empty if the output does not record them."""
    return documents_of(output, part, {row})[row] if has_origins(output, part) else []


def check_totals(output: Output) -> Iterator[str]:
    manifest = output.manifest
    training = [part for part in manifest.parts if part.split == "train"]
    everything = sum(part.counts.tokens for part in training)
    for index, (name, own) in enumerate(manifest.sources.items()):
        documents, tokens = (sum(part.by_source[index][at] for part in training) for at in (0, 1))
        given = replace(own, removed=0, removed_tokens=0, removed_by_reason={}, by={})
        if given != Contribution.of(documents, tokens, everything, own.available_tokens):
            yield f"{output.folder.url(MANIFEST)}: the figures of {name} are not those of its parts"


def check_sources(output: Output, part: Part) -> str | None:
    """Compares each source's documents and tokens with the part, and with its origins."""
    names, url = list(output.manifest.sources), output.folder.url(part.files[0].path)
    counted = [np.array(part.by_source)]
    if has_origins(output, part):
        each = (
            origins.count_by_source(r, len(names)) for r in origins.read(output.folder, part.name)
        )
        counted.append(sum((some[: len(names)] for some in each), 0 * counted[0]))
    if SOURCE_COLUMN in output.read_schema(part).names:
        counted.append(0 * counted[0])
        sizes = "attention_mask" if part.counts.padding_tokens else output.contents.ids_column
        for batch in output.read(part, [SOURCE_COLUMN, sizes]):
            tokens = token_counts(batch, sizes)
            sources = np.array(batch[SOURCE_COLUMN].to_pylist(), object)
            counted[-1] += [(len(own := tokens[sources == name]), own.sum()) for name in names]
    is_whole = counted[0][:, 1].sum() == part.counts.tokens
    if not is_whole or any((each != counted[0]).any() for each in counted):
        return f"{url} does not have the documents and tokens that are recorded for each source"
    return None


def compare_with_sources(output: Output, count: int) -> tuple[int, list[str]]:
    """For `verify --sample`: how many rows were compared, and a line for each that differs."""
    parts = [part for part in output.parts() if has_origins(output, part)]
    sources = unchanged_sources(output)
    if len(parts) < len(output.parts()) or len(sources) < len(output.manifest.sources):
        warn("--sample needs the set's .state folder, and its sources as they were.")
        return 0, []
    total = output.manifest.counts.rows_out
    chosen = set(random.Random(0).sample(range(total), min(count, total)))
    sequences: list[tuple[int, Document, list[int]]] = []
    for part, first, rows in ids_of_rows(output, chosen):
        for row, documents in documents_of(output, part, set(rows)).items():
            ids = iter(rows[row])
            sequences += [(first + row, d, list(islice(ids, d.tokens))) for d in documents]
    problems = []
    for name, source in sources.items():
        wanted = [each for each in sequences if each[1].source == name]
        found = ids_of_rows(source, {document.row for _, document, _ in wanted})
        originals = {first + row: ids for _, first, rows in found for row, ids in rows.items()}
        problems += [
            f"row {row:,} of {output.folder.location} does not hold row {document.row:,} of {name}"
            for row, document, ids in wanted
            if not _is_taken_from(originals.get(document.row, []), ids, output)
        ]
    return len(chosen), problems


def unchanged_sources(output: Output) -> dict[str, Output]:
    sources = zip(output.manifest.sources, output.manifest.inputs, strict=True)
    return {name: source for name, input in sources if (source := open_unchanged(input))}


def open_unchanged(input: InputFile) -> Output | None:
    """An output that a mix has read, unless it is gone or has changed since."""
    with contextlib.suppress(TokshardError):
        if (source := Output.open(input.name)).manifest.fingerprint() == input.fingerprint:
            return source
    return None


def ids_of_rows(
    output: Output, wanted: set[int]
) -> Iterator[tuple[Part, int, dict[int, list[int]]]]:
    """Each part with wanted rows, its first row, and their ids by their rows in the part."""
    first = 0
    for part in output.parts():
        own = [row - first for row in wanted if first <= row < first + part.counts.rows_out]
        ids, start = {}, min(own, default=0)
        for batch in output.read(part, None, start) if own else ():
            for row in own:
                if start <= row < start + len(batch):
                    ids[row] = _without_padding(batch, output.contents.ids_column, row - start)
            start += len(batch)
            if len(ids) == len(own):
                break
        if ids:
            yield part, first, ids
        first += part.counts.rows_out


def _without_padding(batch: Any, column: str, row: int) -> list[int]:
    ids = batch[column][row].as_py()
    has_mask = "attention_mask" in batch.schema.names
    return list(compress(ids, batch["attention_mask"][row].as_py())) if has_mask else ids


def _is_taken_from(original: list[int], ids: list[int], output: Output) -> bool:
    """Packing takes a stretch of a document. Cutting takes its head, and its template's tail."""
    if ids[-1:] == [output.manifest.settings.token_ids.get("eos_id")]:
        ids, original = ids[:-1], original[: len(original) - (original[-1:] == ids[-1:])]
    if np.array(ids, np.int32).tobytes() in np.array(original, np.int32).tobytes():
        return True
    head = next((at for at, (a, b) in enumerate(zip(ids, original, strict=False)) if a != b), 0)
    may_cut = output.manifest.settings.options["max_length"] is not None
    return may_cut and original[head - len(ids) :] == ids[head:]
