"""Works out where every document goes, from a few passes over the notes of their lengths.

The range of keys is divided into up to two million equal *cells*, whose tokens are counted. A
*bucket* is a run of cells that fits in memory, and a part is a range of tokens in some buckets.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokshard.base.arrays import Integers, slices_by_weight, starts_of
from tokshard.base.part_formats import PART_FORMATS
from tokshard.options.mix import Mix
from tokshard.stages.mix.order import Keys, Order
from tokshard.stages.mix.plan import Layout, PartRange, Quota
from tokshard.stages.mix.quotas import token_quotas

NOTE = np.dtype([("tokens", "<i4"), ("bytes", "<u4"), ("split", "<u2")])
"""What is noted of each document. `bytes` is what it takes in memory."""
Notes = Callable[[], Iterator[tuple[int, Integers, NDArray[Any]]]]
"""Goes through all the notes, some at a time, with their source and their documents' numbers."""

BUCKET_BYTES = 32 << 20
_MOST_CELL_BITS, _CHOICE_CELL_BITS = 21, 16
_USUAL_PARTS, _LEAST_PART_TOKENS, _MOST_PART_TOKENS = 16, 4_000_000, 256_000_000


def notes_of(tokens: Integers, sizes: Integers, splits: NDArray[Any] | int) -> NDArray[Any]:
    notes = np.empty(len(tokens), NOTE)
    notes["tokens"], notes["bytes"], notes["split"] = tokens, np.minimum(sizes, 2**32 - 1), splits
    return notes


def cells_of(keys: Keys, splits: NDArray[Any], cell_bits: int) -> Integers:
    """The cells of each split follow those of the split before."""
    cells: Integers = (keys >> np.uint64(64 - cell_bits)).astype(np.int64)
    return cells + (splits.astype(np.int64) << cell_bits)


def lay_out(mix: Mix, order: Order, split_count: int, notes: Notes) -> Layout:
    quotas = _fill_quotas(mix, order, notes)
    copies = sum(n * (q.whole_epochs + 1) for n, q in zip(order.documents, quotas, strict=True))
    bits = min(copies.bit_length() + 1, _MOST_CELL_BITS - (split_count - 1).bit_length() // 2)
    tokens, sizes = np.zeros((2, split_count << bits), np.int64)
    for source, documents, some in notes():
        for taken, keys in order.copies(quotas, source, documents, some["split"]):
            cells = cells_of(keys, some["split"][taken], bits)
            np.add.at(tokens, cells, some["tokens"][taken].astype(np.int64))
            np.add.at(sizes, cells, some["bytes"][taken].astype(np.int64))

    layout = Layout(quotas, bits, [], [], [])
    for split in range(split_count):
        own = slice(split << bits, (split + 1) << bits)
        if sizes[own].any():
            _add_split(layout, mix, split, starts_of(tokens[own]), sizes[own])
    return layout


def _add_split(layout: Layout, mix: Mix, split: int, starts: Integers, sizes: Integers) -> None:
    """`starts` has each cell's first token, and where the last ends."""
    borders = part_borders(mix, int(starts[-1]))
    # Two parts read the cell that their border runs through, so it is a bucket of its own.
    shared = starts.searchsorted(borders[1:-1]) - 1
    by_size = [cells.start for cells in slices_by_weight(sizes, BUCKET_BYTES)]
    first_cells = sorted({*by_size, *shared.tolist(), *(shared + 1).tolist()} - {len(sizes)})
    bucket_starts, bucket_stops = starts[first_cells], starts[[*first_cells[1:], -1]]
    before = len(layout.bucket_cells)
    for start, stop in pairwise(borders):
        is_last = stop == borders[-1]
        # An empty document at the end of a bucket starts where the next bucket does.
        first = before + int(bucket_stops.searchsorted(start))
        end = before + (len(first_cells) if is_last else int(bucket_starts.searchsorted(stop)))
        layout.parts.append(PartRange(split, start, stop, is_last, first, end))
    layout.bucket_cells.extend((split << layout.cell_bits) + cell for cell in first_cells)
    layout.bucket_starts.extend(bucket_starts.tolist())


def part_borders(mix: Mix, tokens: int) -> list[int]:
    """Divides a split's tokens evenly. Under `concat`, a part holds whole rows."""
    size = min(max(-(-tokens // _USUAL_PARTS), _LEAST_PART_TOKENS), _MOST_PART_TOKENS)
    if PART_FORMATS[mix.format].prefers_one_part:
        size = max(tokens, 1)
    step = (mix.max_length or 1) if mix.pack == "concat" else 1
    steps = -(-tokens // step)
    count = max(min(-(-tokens // (mix.part_tokens or size)), steps), 1)
    return [*(number * steps // count * step for number in range(count)), tokens]


def _fill_quotas(mix: Mix, order: Order, notes: Notes) -> list[Quota]:
    """The rest of a quota, after its whole epochs, takes documents until the next would not fit."""

    def training() -> Iterator[tuple[int, Keys, Integers, Integers]]:
        for source, documents, some in notes():
            is_training = some["split"] == 0
            keys = order.choice_keys(source, documents[is_training])
            cells = (keys >> np.uint64(64 - _CHOICE_CELL_BITS)).astype(np.int64)
            yield source, keys, cells, some["tokens"][is_training].astype(np.int64)

    by_cell = np.zeros((len(order.names), 1 << _CHOICE_CELL_BITS), np.int64)
    for source, _, cells, tokens in training():
        np.add.at(by_cell[source], cells, tokens)
    available: list[int] = by_cell.sum(axis=1).tolist()
    wanted = token_quotas(mix, order.names, available)
    # A source that has only empty documents gives each of them once.
    epochs = [divmod(quota, n) if n else (1, 0) for quota, n in zip(wanted, available, strict=True)]

    # Only the cell in which the rest runs out has to be looked at document by document.
    last_cells = {
        source: int(by_cell[source].cumsum().searchsorted(rest, "right"))
        for source, (_, rest) in enumerate(epochs)
        if rest
    }
    candidates: dict[int, list[tuple[int, int]]] = {source: [] for source in last_cells}
    for source, keys, cells, tokens in training() if last_cells else ():
        if (is_there := cells == last_cells.get(source, -1)).any():
            candidates[source] += zip(
                keys[is_there].tolist(), tokens[is_there].tolist(), strict=True
            )
    limits = {}
    for source, cell in last_cells.items():
        left = epochs[source][1] - int(by_cell[source, :cell].sum())
        for key, length in sorted(candidates[source]):
            if (left := left - length) < 0:
                limits[source] = key
                break
    return [Quota(n, epochs[index][0], limits.get(index, 0)) for index, n in enumerate(available)]
