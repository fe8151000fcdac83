"""Reads a source's rows, with the columns of the set."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.base.arrays import (
    Integers,
    flat_values,
    lengths_of,
    starts_of,
    to_arrow,
    to_lists,
    to_numpy,
)
from tokshard.base.columns import COLUMNS, NO_LOSS
from tokshard.base.contents import Contents
from tokshard.inputs.kept import conform
from tokshard.output.manifest import Part
from tokshard.output.output import Output, token_counts
from tokshard.shaping.block import Block, held_type
from tokshard.stages.mix.classes import renumbered, renumbered_column
from tokshard.stages.mix.recipe import MixRecipe
from tokshard.stages.mix.sources import SOURCE_COLUMN


@dataclass(frozen=True, kw_only=True)
class RowReader:
    output: Output
    contents: Contents
    """What the source's rows hold."""
    recipe: MixRecipe
    class_numbers: dict[str, Integers]
    """For each column whose classes have other numbers in the set, those numbers."""
    unpads_by: str | None
    """The column that shows the padding, if there is any."""
    joins_windows: bool = False
    """Whether the source has windows, and those of one text must stay together."""
    unread: frozenset[str] = frozenset()
    """Those of `columns` that are left out. A token column still counts in `bytes_a_token`."""

    def rows(self, part: Part) -> Iterator[tuple[Block, Integers, NDArray[np.bool_]]]:
        """The rows as they are stored, their lengths without padding, and which open a text."""
        ids_column, is_per_token = self.contents.ids_column, self.contents.is_per_token
        stored = {name: new for name, new in self._stored.items() if name not in self.unread}
        wanted = [ids_column, *stored, self.unpads_by, "window" * self.joins_windows]
        names = list(filter(None, dict.fromkeys(wanted)))
        per_token = [name for name in names if is_per_token(name)]
        per_row = [name for name in names if not is_per_token(name)]
        batches = self.output.read_checked(part, per_token, per_row, self.recipe.id_type)
        for batch in _with_whole_texts(batches) if self.joins_windows else batches:
            windows = to_numpy(batch["window"]) if self.joins_windows else np.zeros(len(batch))
            lengths = token_counts(batch, self.unpads_by or ids_column)
            yield self._block(batch, stored), lengths, windows == 0

    def _block(self, batch: pa.RecordBatch, stored: dict[str, str]) -> Block:
        per_token, per_row = {}, {}
        for name, in_the_set in stored.items():
            numbers = self.class_numbers.get(in_the_set)
            if name in self.contents.further:
                per_row[name] = _without_padding(batch[name])
            elif self.contents.is_per_token(name):
                values = Block.values_of(batch[name], name)
                per_token[name] = values if numbers is None else renumbered(values, numbers)
            else:
                field = self.recipe.carried.field(in_the_set)
                column = conform(batch[name], field, self.output.folder.location)
                per_row[in_the_set] = (
                    column if numbers is None else renumbered_column(column, numbers)
                )
        ids = per_token["input_ids"] = per_token.pop(self.contents.ids_column)
        for name in set(self.made_columns) - self.unread:
            # Plain text has loss on every token, and is of type 0.
            values = widened(ids) if name == "labels" else np.zeros_like(ids)
            per_token[name] = values.astype(COLUMNS[name].type, copy=False)
        per_token = dict(sorted(per_token.items()))  # in one order, whichever source it is
        return Block(starts_of(lengths_of(batch[self.contents.ids_column])), per_token, per_row)

    @property
    def _stored(self) -> dict[str, str]:
        """The columns that travel with a document: their names in the source, and in the set."""
        ours, kept = self.contents.columns, self.contents.kept
        made_anew = {"attention_mask", "length"}.intersection(ours)
        made_anew.update(self.made_columns)
        names = (name for name in self.recipe.carried.names if name not in made_anew)
        return {name if name in (*ours, *kept) else SOURCE_COLUMN: name for name in names}

    @property
    def made_columns(self) -> list[str]:
        """Those of the set's token columns that do not come from this source."""
        ours = [n for n in self.recipe.carried.names if n not in self.recipe.contents.kept]
        stored = set(self.contents.columns)
        if self.recipe.loss_on_all and self.contents.labels == "loss":
            stored.discard("labels")
        return [
            name for name in ("labels", "token_type_ids") if name in ours and name not in stored
        ]

    @property
    def columns(self) -> frozenset[str]:
        """Those that a document has, under their names in the source."""
        return frozenset([*self._stored, *self.made_columns])

    @property
    def token_columns(self) -> list[str]:
        return [*filter(self.contents.is_per_token, self._stored), *self.made_columns]

    @property
    def bytes_a_token(self) -> int:
        others = (name for name in self.token_columns if name != self.contents.ids_column)
        return self.recipe.id_type.itemsize + sum(held_type(name).itemsize for name in others)

    @property
    def reads_ids_alone(self) -> bool:
        names = self.columns - self.unread
        return names == {"input_ids"} and not (self.unpads_by or self.joins_windows)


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
