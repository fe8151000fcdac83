"""Works out where every document goes, from a few passes over the notes of their lengths.

The range of keys is divided into up to two million equal *cells*, whose tokens are counted. A
*bucket* is a run of cells that fits in memory, and a part is a range of tokens in some buckets.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokshard.base.arrays import Integers, slices_by_weight, starts_of
from tokshard.base.part_formats import PART_FORMATS
from tokshard.errors import UsageError
from tokshard.options.mix import Mix
from tokshard.stages.mix.choosing import fill_quotas
from tokshard.stages.mix.decisions import Layout, PartRange
from tokshard.stages.mix.notes import WITHOUT_LOSS, AllNotes
from tokshard.stages.mix.order import Keys, Order

BUCKET_BYTES = 32 << 20
MOST_PARTS = 20_000
"""The plan, which every run and rank holds in memory, grows with the parts."""
_CELL_BITS_OF_FEW_DOCUMENTS, _MOST_CELL_BITS = 16, 21
_USUAL_PARTS, _LEAST_PART_TOKENS, _MOST_PART_TOKENS = 16, 4_000_000, 256_000_000


def cells_of(keys: Keys, splits: NDArray[Any], cell_bits: int) -> Integers:
    """The cells of each split follow those of the split before."""
    cells: Integers = (keys >> np.uint64(64 - cell_bits)).astype(np.int64)
    return cells + (splits.astype(np.int64) << cell_bits)


def lay_out(mix: Mix, order: Order, splits: list[str], notes: AllNotes) -> Layout:
    """Raises UsageError if the documents cannot give the set that the options ask for."""
    quotas = fill_quotas(mix, order, notes)
    copies = sum(n * (q.whole_epochs + 1) for n, q in zip(order.documents, quotas, strict=True))
    bits = _cell_bits(copies, len(splits))
    tokens, sizes = np.zeros((2, len(splits) << bits), np.int64)
    without_loss = 0
    for noted in notes():
        source, documents, some, tags = noted.take(
            np.flatnonzero(noted.notes["split"] != WITHOUT_LOSS)
        )
        without_loss += len(noted.documents) - len(documents)
        for taken, keys in order.copies(quotas, source, documents, some["split"], tags):
            cells = cells_of(keys, some["split"][taken], bits)
            np.add.at(tokens, cells, some["tokens"][taken].astype(np.int64))
            np.add.at(sizes, cells, some["bytes"][taken].astype(np.int64))

    layout = Layout(quotas, bits, [], [], [], without_loss)
    for split, name in enumerate(splits):
        own = slice(split << bits, (split + 1) << bits)
        if name == "validation" and mix.holdout and not tokens[own].any():
            raise UsageError(
                f"--holdout {100 * mix.holdout:g}% takes no document of the "
                f"{sum(order.documents):,} that there are. Raise it, or drop it."
            )
        if sizes[own].any():
            _add_split(layout, mix, split, name, starts_of(tokens[own]), sizes[own])
    return layout


def _cell_bits(copies: int, splits: int) -> int:
    """Few documents may each be huge, so they get a cell each. Many share a cell with a few."""
    bits = copies.bit_length()
    wanted = max(min(bits + 1, _CELL_BITS_OF_FEW_DOCUMENTS), bits - 2)
    return min(wanted, _MOST_CELL_BITS - (splits - 1).bit_length() // 2)


def _add_split(
    layout: Layout, mix: Mix, split: int, name: str, starts: Integers, sizes: Integers
) -> None:
    """`starts` has each cell's first token, and where the last ends."""
    borders = part_borders(mix, int(starts[-1]), name)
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


def part_borders(mix: Mix, tokens: int, split: str) -> list[int]:
    """Divides a split's tokens evenly. Under `concat`, a part holds whole rows."""
    size = min(max(-(-tokens // _USUAL_PARTS), _LEAST_PART_TOKENS), _MOST_PART_TOKENS)
    if PART_FORMATS[mix.format].prefers_one_part:
        size = max(tokens, 1)
    if mix.format == "llmc" and split == "train":  # modded-nanogpt needs two files.
        size = max(min(size, -(-tokens // 2)), 1)
    step = (mix.max_length or 1) if mix.pack == "concat" else 1
    steps = -(-tokens // step)
    count = max(min(-(-tokens // (mix.part_tokens or size)), steps), 1)
    if mix.part_tokens and count > MOST_PARTS:
        raise UsageError(
            f"--part-tokens {mix.part_tokens:,} would make {count:,} parts, and the limit is "
            f"{MOST_PARTS:,}. Raise it to {-(-tokens // MOST_PARTS):,} or more, or drop it."
        )
    return [*(number * steps // count * step for number in range(count)), tokens]
