"""Reads a source's rows as documents: without padding, ending in EOS, and cut to length."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.mixing.order import is_held_out
from tokshard.mixing.recipe import MixRecipe
from tokshard.mixing.sources import RENAMED_SOURCE_COLUMN, SOURCE_COLUMN
from tokshard.shaping.block import Block
from tokshard.sources.kept import conform
from tokshard.state.mix_plan import SourcePart
from tokshard.state.output import Output
from tokshard.tables.arrays import (
    FILL,
    Integers,
    flat_values,
    lengths_of,
    row_bytes,
    splice,
    starts_of,
    to_arrow,
    to_lists,
)
from tokshard.tables.columns import COLUMNS, NO_LOSS, is_token_column

_BOOKKEEPING_BYTES = 96
"""What a document takes in memory, besides its columns, while it is sorted and packed."""


class Documents(NamedTuple):
    block: Block
    numbers: Integers
    """Each one's row in its source."""
    splits: NDArray[np.uint16]
    lost_tokens: Integers

    def sizes(self) -> Integers:
        per_token = sum(values.itemsize for values in self.block.per_token.values())
        tokens = self.block.lengths * per_token + _BOOKKEEPING_BYTES
        return sum(map(row_bytes, self.block.per_row.values()), tokens)


@dataclass(frozen=True, kw_only=True)
class DocumentReader:
    """Reads one source."""

    output: Output
    recipe: MixRecipe
    splits: list[str]
    id_type: np.dtype[Any]
    """Ids are held in 16 bits where they fit, which halves the temporary files."""
    unpads_by: str | None
    """The column that shows the padding, if there is any."""
    pads_left: bool
    closing_tokens: int
    """How many tokens of the template end each row. They survive a cut."""

    def read(self, read: SourcePart) -> Iterator[Documents]:
        self.output.check_files(read.part)
        number = read.first_document
        names = [
            SOURCE_COLUMN if n == RENAMED_SOURCE_COLUMN else n for n in self.recipe.carried.names
        ]
        stored = [name for name in names if name not in ("attention_mask", "length")]
        wanted = [*stored, *filter(None, [self.unpads_by])]
        is_bare = wanted == ["input_ids"]
        for batch in (
            self.output.read_ids(read.part) if is_bare else self.output.read(read.part, wanted)
        ):
            block, lost = self._as_documents(self._block(batch, stored), self._real_lengths(batch))
            splits = np.full(len(block), self.splits.index(read.part.split), np.uint16)
            if self.recipe.holdout and read.part.split == "train":
                held = is_held_out(block.per_token["input_ids"], block.starts, self.recipe.holdout)
                splits[held] = self.splits.index("validation")
            block.per_token["input_ids"] = block.per_token["input_ids"].astype(self.id_type)
            yield Documents(block, np.arange(number, number := number + len(block)), splits, lost)

    def _block(self, batch: pa.RecordBatch, names: list[str]) -> Block:
        per_token, per_row = {}, {}
        for name in names:
            if name == "labels" and self.recipe.has_targets:
                per_row[name] = _without_padding(batch[name])
            elif is_token_column(batch.schema.field(name)):
                per_token[name] = Block.values_of(batch[name], name)
            else:
                field = self.recipe.carried.field(
                    RENAMED_SOURCE_COLUMN if name == SOURCE_COLUMN else name
                )
                per_row[field.name] = conform(batch[name], field, self.output.folder.location)
        return Block(starts_of(lengths_of(batch["input_ids"])), per_token, per_row)

    def _real_lengths(self, batch: pa.RecordBatch) -> Integers:
        if self.unpads_by == "length":
            return np.array(batch["length"].to_pylist(), np.int64)
        lengths = lengths_of(batch["input_ids"]).astype(np.int64)
        if self.unpads_by is None:
            return lengths
        return np.diff(starts_of(flat_values(batch["attention_mask"]))[starts_of(lengths)])

    def _as_documents(self, block: Block, lengths: Integers) -> tuple[Block, Integers]:
        """Each document is a head, the template's last tokens and an EOS. Also gives the cuts."""
        eos, ids = self.recipe.eos, block.per_token["input_ids"]
        starts = block.starts[1:] - lengths if self.pads_left else block.starts[:-1]
        stops = starts + lengths
        ends_in_eos = lengths > 0
        if len(ids):
            ends_in_eos &= ids.take(stops - 1, mode="clip") == eos
        added = np.zeros_like(lengths) if eos is None else (~ends_in_eos).astype(np.int64)
        room = (self.recipe.cut_length or 1 << 62) - added
        lost = np.maximum(lengths - room, 0)
        if not (added.any() or lost.any() or self.unpads_by):
            return block, lost

        tail = np.minimum(np.maximum(self.closing_tokens, ends_in_eos), lengths - lost)
        run_starts = np.column_stack([starts, stops - tail, np.full_like(starts, FILL)])
        run_lengths = np.column_stack([lengths - lost - tail, tail, added])
        per_token = {}
        for name, values in block.per_token.items():
            fills: Any = (eos or 0) if name == "input_ids" else COLUMNS[name].pad
            if name == "labels" and eos is not None and len(values):
                # An EOS has loss if the token before it has.
                has_loss = (values.take(stops - 1, mode="clip") != NO_LOSS) & (lengths > 0)
                fills = np.where(has_loss, eos, NO_LOSS)[:, None]
            per_token[name] = splice(values, run_starts, run_lengths, fills)
        return Block(starts_of(run_lengths.sum(axis=1)), per_token, block.per_row), lost


def _without_padding(labels: pa.Array) -> pa.Array:
    values = flat_values(labels)
    is_real = values != NO_LOSS
    return to_lists(starts_of(is_real)[starts_of(lengths_of(labels))], to_arrow(values[is_real]))
