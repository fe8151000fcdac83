"""What the reports say of the documents that a mix has removed."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain, takewhile
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.base.arrays import Integers, to_numpy
from tokshard.base.wording import one_line, percent, plural
from tokshard.errors import TokshardError, UsageError
from tokshard.inspect.mixed import has_origins, ids_of_rows, open_unchanged
from tokshard.output.manifest import MANIFEST, REMOVED, InputFile
from tokshard.output.output import Output
from tokshard.output.removed import read_removed
from tokshard.stages.mix import origins

_LONGEST_TEXT = 2000
_GONE = "(its source is gone, or has changed since the set was made)"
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
    text: str | None
    match_text: str | None
    """A text is None if its source is gone, or has changed since the set was made."""

    def __str__(self) -> str:
        why = _EXPLANATIONS[self.reason].format(share=percent(self.similarity))
        text, match = (_GONE if t is None else one_line(t) for t in (self.text, self.match_text))
        return (
            f"row {self.row:,} of {one_line(self.source)} is removed ({self.reason}): {why} "
            f"row {self.match_row:,} of {one_line(self.match_source)}\n\n"
            f"removed: {text}\n\nmatch:   {match}"
        )


def removal_report(location: str, number: int, *, whole: bool = False) -> RemovalReport:
    """For `show --removed`. Unless the texts are to be `whole`, long ones lose their middle."""
    output, before = Output.open(location), number
    for batch in _removed(output):
        if before < len(batch):
            (report,) = _with_texts(output, batch[before : before + 1].to_pylist(), whole=whole)
            return report
        before -= len(batch)
    raise UsageError(
        f"there is no removed document {number:,}: {output.folder.location} lists "
        f"{plural(number - before, 'removed document')}, counted from 0."
    )


def sample_removals(output: Output, per_reason: int) -> list[RemovalReport]:
    """The first few for each reason. It reads no more of `removed/` than it needs."""
    lost = sum(
        (Counter(s.removed_by_reason) for s in output.manifest.sources.values()), Counter[str]()
    )
    wanted = {reason: min(count, per_reason) for reason, count in lost.items()}
    removals: list[dict[str, Any]] = []
    for batch in takewhile(lambda _: any(wanted.values()), _removed(output)):
        reasons = _names(batch["reason"])
        for reason, count in wanted.items():
            rows = np.flatnonzero(reasons == reason)[:count].tolist()
            removals += [batch[row : row + 1].to_pylist()[0] for row in rows]
            wanted[reason] -= len(rows)
    return _with_texts(output, removals, whole=True)


def _with_texts(
    output: Output, removals: list[dict[str, Any]], *, whole: bool
) -> list[RemovalReport]:
    manifest = output.manifest
    sources = dict(zip(manifest.sources, manifest.inputs, strict=True))
    pairs = []
    for each in removals:
        matches = manifest.benchmarks if each["reason"] == "excluded" else sources
        own = sources[each["source"]], each["row"]
        pairs.append((own, (matches[each["match_source"]], each["match_row"])))
    wanted: dict[InputFile, set[int]] = defaultdict(set)
    for input, row in chain.from_iterable(pairs):
        wanted[input].add(row)
    texts = {
        (input, row): text if whole else _ends(text)
        for input, rows in wanted.items()
        for row, text in _texts_of(input, rows)
    }
    return [
        RemovalReport(**each, text=texts.get(own), match_text=texts.get(match))
        for each, (own, match) in zip(removals, pairs, strict=True)
    ]


def _texts_of(input: InputFile, rows: set[int]) -> Iterator[tuple[int, str]]:
    """Gives nothing for an output that is gone or has changed."""
    with contextlib.suppress(TokshardError):
        if source := open_unchanged(input):
            # They are few and far apart, so each is looked up alone.
            for _, first, found in chain.from_iterable(ids_of_rows(source, {r}) for r in rows):
                for row, ids in found.items():
                    yield first + row, source.tokenizer.decode(ids, skip_special_tokens=False)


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
        for name, own in manifest.sources.items()
        for reason, count in own.removed_by_reason.items()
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
    for part in filter(partial(has_origins, output), output.parts()):
        for records in origins.read(output.folder, part.name):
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
