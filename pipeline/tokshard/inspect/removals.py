"""What the reports say of the documents that a mix has removed."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.base.arrays import Integers, to_numpy
from tokshard.base.wording import one_line, percent, plural
from tokshard.errors import TokshardError, UsageError
from tokshard.inspect.mixed import has_origins, ids_of_rows
from tokshard.output.manifest import MANIFEST, REMOVED, InputFile
from tokshard.output.output import Output
from tokshard.output.removed import read_removed
from tokshard.stages.mix import origins
from tokshard.stages.mix.sources import fingerprint_of

_LONGEST_TEXT = 2000
_EXPLANATIONS = {
    "exact": "a copy of",
    "near": "{share} like",
    "excluded": "holds {share} of",
    "held_out": "{share} like a row of another split,",
}


class RemovalReport(msgspec.Struct, kw_only=True):
    """A row of `removed/`, with the two texts."""

    source: str
    row: int
    reason: str
    match_source: str
    match_row: int
    similarity: float
    text: str
    match_text: str

    def __str__(self) -> str:
        why = _EXPLANATIONS[self.reason].format(share=percent(self.similarity))
        return (
            f"row {self.row:,} of {one_line(self.source)} is removed ({self.reason}): {why} "
            f"row {self.match_row:,} of {one_line(self.match_source)}\n\n"
            f"removed: {one_line(self.text)}\n\nmatch:   {one_line(self.match_text)}"
        )


def removal_report(location: str, number: int, *, whole: bool = False) -> RemovalReport:
    """For `show --removed`. Unless the texts are to be `whole`, long ones lose their middle."""
    output = Output.open(location)
    manifest, before = output.manifest, number
    for batch in _removed(output):
        if before < len(batch):
            (removal,) = batch[before : before + 1].to_pylist()
            sources = dict(zip(manifest.sources, manifest.inputs, strict=True))
            matches = manifest.benchmarks if removal["reason"] == "excluded" else sources
            text = _text_of(output, sources[removal["source"]], removal["row"])
            match = _text_of(output, matches[removal["match_source"]], removal["match_row"])
            if not whole:
                text, match = _ends(text), _ends(match)
            return RemovalReport(**removal, text=text, match_text=match)
        before -= len(batch)
    raise UsageError(
        f"there is no removed document {number:,}: {output.folder.location} lists "
        f"{plural(number - before, 'removed document')}, counted from 0."
    )


def _text_of(output: Output, input: InputFile, row: int) -> str:
    try:
        source = Output.open(input.name)
    except TokshardError:
        source = None
    if source is None or fingerprint_of(source) != input.fingerprint:
        raise UsageError(
            f"{input.name} is gone or has changed since {output.folder.location} was made, so its "
            f"rows cannot be shown. {output.folder.url(REMOVED)} still lists what was removed."
        )
    ((_, _, rows),) = ids_of_rows(source, {row})
    return source.tokenizer.decode(*rows.values(), skip_special_tokens=False)


def _ends(text: str) -> str:
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]} [...] {text[-half:]}"


def check_removed(output: Output) -> Iterator[str]:
    """Compares `removed/` with the manifest and the parts. Their files have been checked."""
    manifest, url = output.manifest, output.folder.url(REMOVED)
    names = list(manifest.sources)
    removed, copies = _DocumentSet(len(names)), _DocumentSet(len(names))
    found: Counter[tuple[str, str]] = Counter()
    for batch in _removed(output):
        sources, reasons = _names(batch["source"]), _names(batch["reason"])
        found.update(zip(sources.tolist(), reasons.tolist(), strict=True))
        is_copy = reasons != "held_out"
        for index, name in enumerate(names):
            removed.add(index, to_numpy(batch["row"])[sources == name])
            copies.add(index, to_numpy(batch["row"])[(sources == name) & is_copy])
    recorded = {
        (name, reason): count
        for name, share in manifest.sources.items()
        for reason, count in share.removed_by_reason.items()
    }
    if found != recorded or found.total() != sum(s.removed for s in manifest.sources.values()):
        yield f"{url} does not have the documents that {MANIFEST} records for each source"
    if not found:
        return

    for batch in _removed(output):
        sources = _names(batch["match_source"])
        needs_match = np.isin(_names(batch["reason"]), ("exact", "near"))
        for index, name in enumerate(names):
            rows = to_numpy(batch["match_row"])[(sources == name) & needs_match]
            for row in copies.among(index, rows)[:1]:
                yield f"{url} has row {row:,} of {name} both as removed and as a match that stays"
    for part in output.parts():
        for records in origins.read(output.folder, part.name) if has_origins(output, part) else ():
            indexes, rows = origins.sources_and_documents(records["origin"])
            for index, name in enumerate(names):
                for row in removed.among(index, rows[indexes == index])[:1]:
                    yield f"{url} lists row {row:,} of {name}, which is in {part.name}"


def _removed(output: Output) -> Iterator[pa.RecordBatch]:
    for file in output.manifest.removed:
        yield from read_removed(output.folder, file.path)


def _names(column: pa.DictionaryArray) -> NDArray[Any]:
    names: NDArray[Any] = np.array(column.dictionary.to_pylist())[to_numpy(column.indices)]
    return names


class _DocumentSet:
    """A bit for each row of each source."""

    def __init__(self, sources: int) -> None:
        self._bits = [np.zeros(1, np.uint8) for _ in range(sources)]

    def add(self, source: int, rows: Integers) -> None:
        if (needed := int(rows.max(initial=0)) // 8 + 2) > len(self._bits[source]):
            self._bits[source] = np.pad(self._bits[source], (0, needed))
        np.bitwise_or.at(self._bits[source], rows // 8, (1 << rows % 8).astype(np.uint8))

    def among(self, source: int, rows: Integers) -> list[int]:
        """Those of the rows that are in the set. The last byte is always zero."""
        is_there = self._bits[source].take(rows // 8, mode="clip") >> rows % 8 & 1
        return list(rows[is_there == 1].tolist())
