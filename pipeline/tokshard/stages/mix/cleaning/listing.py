"""Writes `removed/`, and reads it back for the rounds that lay the set out and scatter it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.base.arrays import Integers, to_arrow, to_numpy
from tokshard.output.formats import sink_for
from tokshard.output.removed import REASONS, SCHEMA, read_removed, removed_path
from tokshard.stages.mix.cleaning.equal import matches_in
from tokshard.stages.mix.cleaning.exchange import Records, joined, records_of
from tokshard.stages.mix.cleaning.verdicts import EXACT, KEPT, Context, Drafts
from tokshard.stages.mix.cleaning.words import Texts
from tokshard.stages.mix.cleaning_plan import Positions, task_name
from tokshard.storage.folder import Folder

_REMOVAL = np.dtype(
    [
        ("position", "<i8"),
        ("fate", "u1"),
        ("match", "<i8"),
        ("similarity", "<f8"),
        ("tokens", "<i4"),
    ]
)
_JUDGEMENT = ("fate", "match", "similarity")
_ROWS_AT_ONCE = 1 << 16


def list_removed(context: Context, stretch: int, draft: Drafts) -> list[tuple[int, str, int, int]]:
    """Returns the totals: each source and reason that there is, with its documents and tokens."""
    removals, cleaning = _removals(context, stretch), context.cleaning
    # Whoever has asked for a cleaning finds a table, even if it has no rows.
    if len(removals) or (stretch == 0 and (cleaning.dedup or cleaning.benchmarks)):
        file = draft(removed_path(task_name("removed", stretch)))
        sink_for("parquet").write(_batches(removals, context.positions), SCHEMA, [file])
    kinds = context.positions.sources_of(removals["position"]) * len(REASONS) + removals["fate"]
    documents, tokens = np.bincount(kinds), np.bincount(kinds, removals["tokens"])
    return [
        (
            kind // len(REASONS),
            REASONS[kind % len(REASONS)],
            int(documents[kind]),
            int(tokens[kind]),
        )
        for kind in np.flatnonzero(documents).tolist()
    ]


def _removals(context: Context, stretch: int) -> Records:
    """In the order of their positions."""
    found = [np.empty(0, _REMOVAL)]
    for matches in matches_in(context, stretch):
        fields = {name: matches[name] for name in ("position", "fate", "match", "tokens")}
        found.append(records_of(_REMOVAL, len(matches), similarity=1, **fields))
    equal = joined(found)
    # Of a row's reasons, the first here counts.
    by_precedence = [equal.compress(equal["fate"] != EXACT), equal.compress(equal["fate"] == EXACT)]
    if context.cleaning.needs_words:
        _follow_originals(context, by_precedence[1])
        by_precedence.append(_removals_by_words(context, stretch))
    removals = joined(by_precedence)
    return removals.take(np.unique(removals["position"], return_index=True)[1])


def _follow_originals(context: Context, copies: Records) -> None:
    """If a copy's original is removed too, the copy goes for the same reason and match."""
    originals, of_copy = np.unique(copies["match"], return_inverse=True)
    verdicts = context.verdicts_at(originals).take(of_copy)
    # A later window of a copy lies just after the window before it, and so does its original.
    rows = np.argsort(copies["position"])
    opening = np.maximum.accumulate(np.arange(len(rows)) * ~verdicts["is_later_window"][rows])
    verdicts[rows] = verdicts[rows[opening]]
    is_gone = verdicts["fate"] != KEPT
    for name in _JUDGEMENT:
        copies[name][is_gone] = verdicts[name][is_gone]


def _removals_by_words(context: Context, stretch: int) -> Records:
    verdicts = context.verdicts_of(stretch)
    opening = np.maximum.accumulate(np.arange(len(verdicts)) * ~verdicts["is_later_window"])
    rows = np.flatnonzero(verdicts["fate"][opening] != KEPT)
    return records_of(
        _REMOVAL,
        len(rows),
        position=context.positions.stretch(stretch).start + rows,
        tokens=verdicts["tokens"][rows],
        **{name: verdicts[name][opening[rows]] for name in _JUDGEMENT},
    )


def _batches(removals: Records, positions: Positions) -> Iterator[pa.RecordBatch]:
    def named(places: Integers) -> tuple[pa.Array, pa.Array]:
        sources = positions.sources_of(places)
        rows = places - positions.source_starts[sources]
        return _strings(positions.names, sources), to_arrow(rows)

    for start in range(0, len(removals), _ROWS_AT_ONCE):
        some = removals[start : start + _ROWS_AT_ONCE]
        columns = [
            *named(some["position"]),
            _strings(REASONS, some["fate"].astype(np.int64)),
            *named(some["match"]),
            to_arrow(some["similarity"]).view(pa.float64()),
        ]
        yield pa.RecordBatch.from_arrays(columns, schema=SCHEMA)


def _strings(names: Sequence[str], indexes: Integers) -> pa.Array:
    data, starts = Texts.of_bytes([name.encode() for name in names]).take(indexes)
    buffers = [None, pa.py_buffer(starts.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(indexes), buffers)


@dataclass
class Removals:
    """Tells which rows of the sources are left. It is quickest when it is asked in their order."""

    folder: Folder
    positions: Positions
    paths: set[str]
    """The files of `removed/`. A stretch that lost nothing may have none."""
    _last_read: dict[int, NDArray[np.bool_]] = field(default_factory=dict)

    def kept_among(self, source: int, rows: Integers) -> Integers:
        """The indexes of those of these rising rows that are left."""
        kept = [np.empty(0, np.bool_)]
        for stretch, own in self.positions.by_stretch(self.positions.source_starts[source] + rows):
            if stretch not in self._last_read:
                self._last_read = {stretch: self._read(stretch)}
            kept.append(self._last_read[stretch][own - self.positions.stretch(stretch).start])
        return np.flatnonzero(np.concatenate(kept))

    def _read(self, stretch: int) -> NDArray[np.bool_]:
        positions, path = self.positions, removed_path(task_name("removed", stretch))
        is_kept = np.ones(len(positions.stretch(stretch)), np.bool_)
        listed = read_removed(self.folder, path, ["source", "row"]) if path in self.paths else ()
        for batch in listed:
            sources = list(map(positions.names.index, batch["source"].dictionary.to_pylist()))
            starts = positions.source_starts[sources][to_numpy(batch["source"].indices)]
            is_kept[starts + to_numpy(batch["row"]) - positions.stretch(stretch).start] = False
        return is_kept
