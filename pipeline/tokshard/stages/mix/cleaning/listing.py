"""Writes `removed/`, which lists the documents that the set leaves out."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from tokshard.base.arrays import Integers, to_arrow
from tokshard.output.formats import sink_for
from tokshard.output.removed import REASONS, SCHEMA, removed_path
from tokshard.stages.mix.cleaning.equal import matches_in
from tokshard.stages.mix.cleaning.exchange import Records, joined, records_of
from tokshard.stages.mix.cleaning.verdicts import EXACT, JUDGEMENT, KEPT, Context, Drafts
from tokshard.stages.mix.cleaning.words import Texts
from tokshard.stages.mix.cleaning_plan import Positions, task_name

_REMOVAL = np.dtype(
    [
        ("position", "<i8"),
        ("fate", "u1"),
        ("match", "<i8"),
        ("similarity", "<f8"),
        ("tokens", "<i4"),
    ]
)


def list_removed(context: Context, stretch: int, draft: Drafts) -> list[tuple[int, str, int, int]]:
    """Returns the totals: each source and reason that there is, with its documents and tokens."""
    positions, cleaning = context.positions, context.cleaning
    totals = np.zeros((2, len(positions.names), len(REASONS)), np.int64)

    def batches() -> Iterator[pa.RecordBatch]:
        for page, matches in matches_in(context, stretch):
            if len(removals := _removals(context, page, matches)):
                kinds = positions.sources_of(removals["position"]), removals["fate"]
                np.add.at(totals[0], kinds, 1)
                np.add.at(totals[1], kinds, removals["tokens"].astype(np.int64))
                yield _as_batch(removals, positions)

    first = list(islice(rest := batches(), 1))
    # Whoever has asked for a cleaning finds a table, even if it has no rows.
    if first or (stretch == 0 and (cleaning.dedup or cleaning.benchmarks)):
        file = draft(removed_path(task_name("removed", stretch)))
        sink_for("parquet").write(chain(first, rest), SCHEMA, [file])
    return [
        (source, REASONS[fate], int(totals[0, source, fate]), int(totals[1, source, fate]))
        for source, fate in np.argwhere(totals[0]).tolist()
    ]


def _removals(context: Context, page: int, matches: Records) -> Records:
    """Those of one page, in the order of their positions."""
    fields = {name: matches[name] for name in ("position", "fate", "match", "tokens")}
    equal = records_of(_REMOVAL, len(matches), similarity=1, **fields)
    leaks, copies = equal.compress(equal["fate"] != EXACT), equal.compress(equal["fate"] == EXACT)
    # Of a row's reasons, the first in this list counts.
    by_precedence = [leaks, copies]
    if context.cleaning.needs_words:
        _follow_originals(context, copies)
        by_precedence.append(_removals_by_words(context, page))
    removals = joined(by_precedence)
    return removals.take(np.unique(removals["position"], return_index=True)[1])


def _follow_originals(context: Context, copies: Records) -> None:
    """If a copy's original is removed too, the copy goes for the same reason and match."""
    originals, of_copy = np.unique(copies["match"], return_inverse=True)
    verdicts = context.verdicts_at(originals).take(of_copy)
    is_gone = verdicts["fate"] != KEPT
    for name in JUDGEMENT:
        copies[name][is_gone] = verdicts[name][is_gone]


def _removals_by_words(context: Context, page: int) -> Records:
    positions = np.arange(*context.positions.page_starts[page : page + 2])
    verdicts = context.verdicts_at(positions)
    fields = {name: verdicts[name] for name in (*JUDGEMENT, "tokens")}
    removals = records_of(_REMOVAL, len(positions), position=positions, **fields)
    return removals.compress(verdicts["fate"] != KEPT)


def _as_batch(removals: Records, positions: Positions) -> pa.RecordBatch:
    def named(places: Integers) -> tuple[pa.Array, pa.Array]:
        sources = positions.sources_of(places)
        rows = places - positions.source_starts[sources]
        return _strings(positions.names, sources), to_arrow(rows)

    columns = [
        *named(removals["position"]),
        _strings(REASONS, removals["fate"].astype(np.int64)),
        *named(removals["match"]),
        to_arrow(removals["similarity"]).view(pa.float64()),
    ]
    return pa.RecordBatch.from_arrays(columns, schema=SCHEMA)


def _strings(names: Sequence[str], indexes: Integers) -> pa.Array:
    data, starts = Texts.of_bytes([name.encode() for name in names]).take(indexes)
    buffers = [None, pa.py_buffer(starts.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(indexes), buffers)
