"""Reads a source's rows as documents: without padding, ending in EOS, and cut to length."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.base.arrays import (
    FILL,
    Integers,
    flat_values,
    lengths_of,
    row_bytes,
    splice,
    starts_of,
    to_arrow,
    to_lists,
    to_numpy,
)
from tokshard.base.columns import NO_LOSS
from tokshard.base.contents import Contents
from tokshard.inputs.kept import conform
from tokshard.output.manifest import Part
from tokshard.output.output import Output
from tokshard.shaping.block import Block
from tokshard.shaping.eos import end_in, value_of_eos
from tokshard.stages.mix.layout import notes_of
from tokshard.stages.mix.order import is_held_out
from tokshard.stages.mix.plan import SourcePart
from tokshard.stages.mix.recipe import MixRecipe
from tokshard.stages.mix.sources import SOURCE_COLUMN

_BOOKKEEPING_BYTES = 96
"""What a document takes in memory, besides its columns, while it is sorted and packed."""


class Documents(NamedTuple):
    block: Block
    numbers: Integers
    """Each one's row in its source."""
    splits: NDArray[np.uint16]
    lost_tokens: Integers
    opens_document: NDArray[np.bool_]
    """False for a window after the first of its text, if the reader joins windows."""

    def take(self, rows: Integers) -> "Documents":
        if len(rows) == len(self.numbers):
            return self
        block, numbers, splits, lost, opens = self
        return Documents(block.take(rows), numbers[rows], splits[rows], lost[rows], opens[rows])

    def notes(self) -> NDArray[Any]:
        return notes_of(self.block.lengths, self.sizes(), self.splits)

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
    contents: Contents
    """What the source's rows hold. Their closing ids survive a cut."""
    unpads_by: str | None
    """The column that shows the padding, if there is any."""
    joins_windows: bool = False
    """Whether the source has windows, and those of one text must stay together."""

    def of_ids_alone(self) -> "DocumentReader":
        """Reads the same documents more quickly, with only the columns that hold ids."""
        fields = map(self.recipe.carried.field, ("input_ids", *self.recipe.contents.further))
        return replace(self, recipe=replace(self.recipe, carried=pa.schema(fields)))

    def read(self, read: SourcePart) -> Iterator[Documents]:
        self.output.check_files(read.part.files)
        number = read.first_document
        for rows, lengths, opens in self._rows(read.part):
            block, lost = self._as_documents(rows, lengths)
            splits = np.full(len(block), self.splits.index(read.part.split), np.uint16)
            if self._holds_out_from(read.part):
                ids = widened(block.per_token["input_ids"])
                held = is_held_out(ids, block.starts, self.recipe.holdout)
                # A window goes where the first window of its text goes.
                splits[held[opens][opens.cumsum() - 1]] = self.splits.index("validation")
            numbers = np.arange(number, number := number + len(block))
            yield Documents(block, numbers, splits, lost, opens)

    def measure(self, read: SourcePart) -> Iterator[NDArray[Any]]:
        """A note for each document that `read` gives. It decodes no more ids than it must."""
        if self._reads_ids_alone and not self._holds_out_from(read.part):
            for lengths, ends_in_eos in self._lengths(read.part):
                added, lost = self._added_and_lost(lengths, ends_in_eos)
                tokens = lengths + added - lost
                sizes = tokens * self.recipe.id_type.itemsize + _BOOKKEEPING_BYTES
                yield notes_of(tokens, sizes, self.splits.index(read.part.split))
        else:
            yield from map(Documents.notes, self.read(read))

    @property
    def _stored(self) -> dict[str, str]:
        """The columns that travel with a document: their names in the source, and in the set."""
        ours, kept = self.contents.columns, self.contents.kept
        made_anew = {"attention_mask", "length"}.intersection(ours)
        names = (name for name in self.recipe.carried.names if name not in made_anew)
        return {name if name in (*ours, *kept) else SOURCE_COLUMN: name for name in names}

    @property
    def _reads_ids_alone(self) -> bool:
        return [*self._stored] == ["input_ids"] and not self.unpads_by and not self.joins_windows

    def _holds_out_from(self, part: Part) -> bool:
        return bool(self.recipe.holdout) and part.split == "train"

    def _lengths(self, part: Part) -> Iterator[tuple[Integers, NDArray[np.bool_]]]:
        """The rows' lengths, and which rows end in the EOS. Often that is known without a look."""
        eos = self.recipe.eos
        if eos is None or self.contents.closing_ids:
            for lengths in self.output.read_lengths(part):
                yield lengths, np.full(len(lengths), self.contents.closing_ids[-1:] == [eos])
        else:
            self.output.check_files(part.files)
            for ends in self.output.read_row_ends(part):
                yield ends.lengths, ends.has_last_id(eos)

    def _rows(self, part: Part) -> Iterator[tuple[Block, Integers, NDArray[np.bool_]]]:
        """The rows as they are stored, their lengths without padding, and which open a text."""
        if self._reads_ids_alone:
            for ids in self.output.read_ids(part, self.recipe.id_type):
                block = Block(starts_of(lengths_of(ids)), {"input_ids": flat_values(ids)}, {})
                yield block, block.lengths, np.ones(len(block), np.bool_)
        else:
            names = [*self._stored, self.unpads_by, "window" * self.joins_windows]
            batches = self.output.read(part, list(filter(None, dict.fromkeys(names))))
            for batch in _with_whole_texts(batches) if self.joins_windows else batches:
                block = self._block(batch)
                ids = block.per_token["input_ids"]
                block.per_token["input_ids"] = ids.astype(self.recipe.id_type)
                windows = to_numpy(batch["window"]) if self.joins_windows else np.zeros(len(block))
                yield block, self._real_lengths(batch), windows == 0

    def _block(self, batch: pa.RecordBatch) -> Block:
        per_token, per_row = {}, {}
        for name, in_the_set in self._stored.items():
            if name in self.contents.further:
                per_row[name] = _without_padding(batch[name])
            elif self.contents.is_per_token(name):
                per_token[name] = Block.values_of(batch[name], name)
            else:
                field = self.recipe.carried.field(in_the_set)
                per_row[in_the_set] = conform(batch[name], field, self.output.folder.location)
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
        starts = (
            block.starts[1:] - lengths if self.contents.padding == "left" else block.starts[:-1]
        )
        stops = starts + lengths
        ends_in_eos = lengths < 0 if eos is None else end_in(ids, stops, lengths, eos)
        added, lost = self._added_and_lost(lengths, ends_in_eos)
        if not (added.any() or lost.any() or self.unpads_by):
            return block, lost

        tail = np.minimum(np.maximum(len(self.contents.closing_ids), ends_in_eos), lengths - lost)
        run_starts = np.column_stack([starts, stops - tail, np.full_like(starts, FILL)])
        run_lengths = np.column_stack([lengths - lost - tail, tail, added])
        per_token = {}
        for name, values in block.per_token.items():
            fill = np.int32(value_of_eos(name, eos or 0, self.contents.labels)).astype(values.dtype)
            per_token[name] = splice(values, run_starts, run_lengths, fill)
        return Block(starts_of(run_lengths.sum(axis=1)), per_token, block.per_row), lost

    def _added_and_lost(
        self, lengths: Integers, ends_in_eos: NDArray[np.bool_]
    ) -> tuple[Integers, Integers]:
        """The tokens that each row gains as its EOS, and those that it loses to the cut."""
        added = (~ends_in_eos & (self.recipe.eos is not None)).astype(np.int64)
        room = (self.recipe.cut_length or 1 << 62) - added
        return added, np.maximum(lengths - room, 0)


def _with_whole_texts(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Moves the borders of the batches, so that none runs between two windows of a text."""
    waiting: list[pa.RecordBatch] = []
    for batch in batches:
        openings = np.flatnonzero(to_numpy(batch["window"]) == 0)
        if len(openings) and (waiting or openings[-1]):
            yield pa.concat_batches([*waiting, batch[: openings[-1]]])
            waiting, batch = [], batch[openings[-1] :]
        waiting.append(batch)
    if waiting:
        yield pa.concat_batches(waiting)


def widened(ids: NDArray[Any]) -> NDArray[np.int32]:
    """The real values of ids that are held as `MixRecipe.id_type`."""
    return ids.view(f"u{ids.itemsize}").astype(np.int32)


def _without_padding(labels: pa.Array) -> pa.Array:
    values = flat_values(labels)
    is_real = values != NO_LOSS
    return to_lists(starts_of(is_real)[starts_of(lengths_of(labels))], to_arrow(values[is_real]))
