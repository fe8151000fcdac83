"""Lays tokenized texts out as output rows: each window of a row, set in the template."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.base import arrays
from tokshard.base.arrays import FILL, Integers, repeat, splice, starts_of
from tokshard.base.columns import COLUMNS, NO_LOSS
from tokshard.shaping.eos import value_of_eos
from tokshard.shaping.recipe import Recipe
from tokshard.shaping.texts import Texts
from tokshard.shaping.truncation import pair_windows


@dataclass(frozen=True)
class Windows:
    """Where each stretch of some output rows is copied from, indexed by [row, template slot]."""

    recipe: Recipe
    starts: Integers
    lengths: Integers
    is_later: NDArray[np.bool_]
    """Whether the slot goes with a window after its text's first."""

    @classmethod
    def of(
        cls, recipe: Recipe, texts: Texts, all_sizes: Integers, row: Integers, window: Integers
    ) -> "Windows":
        """An output row for each input row and window number. `all_sizes` are windows' lengths."""
        template, truncation = recipe.template, recipe.truncation
        lengths, sizes = texts.lengths[:, row], all_sizes[:, row]
        indices = [window] * len(template.texts)
        if truncation and truncation.overflow and len(template.texts) > 1:
            each = truncation.count_windows(lengths, sizes)
            indices = pair_windows([each[text] for text in template.texts], window)

        shape = (len(row), len(template.slots))
        laid = cls(recipe, np.full(shape, FILL), np.ones(shape, np.int64), np.zeros(shape, bool))
        next_index, begin = iter(indices), 0
        for segment in (each.slots for each in template.segments):
            for column, slot in enumerate(segment, begin):
                if (text := slot.text) is None:
                    continue
                index = next(next_index)
                laid.starts[:, column] = texts.starts[text, row]
                laid.lengths[:, column] = lengths[text]
                laid.is_later[:, begin : begin + len(segment)] = (index > 0)[:, None]
                if truncation:
                    skip, size = truncation.window(lengths[text], sizes[text], index)
                    laid.starts[:, column] += skip
                    laid.lengths[:, column] = size
            begin += len(segment)
        return laid

    def __getitem__(self, rows: slice) -> "Windows":
        return Windows(self.recipe, self.starts[rows], self.lengths[rows], self.is_later[rows])

    def text_columns(self, texts: Texts) -> dict[str, NDArray[Any]]:
        """The columns that are copied from the texts' tokens."""
        recipe = self.recipe
        ids = [slot.id for slot in recipe.template.slots]
        fills: dict[str, Any] = {name: COLUMNS[name].pad for name in texts.per_token}
        fills["input_ids"] = ids
        if "eos_id" in recipe.token_ids and recipe.text_eos is None:  # The template ends in EOS.
            last = value_of_eos("labels", ids[-1], recipe.labels)
            fills["labels"] = [NO_LOSS] * (len(ids) - 1) + [last]
        columns = {
            name: splice(values, self.starts, self.lengths, fills[name])
            for name, values in texts.per_token.items()
            if name in recipe.columns or name == "input_ids"
        }
        if texts.opening_offsets is not None and "offset_mapping" in columns:
            is_text = ((self.starts != FILL) & (self.lengths > 0)).ravel()
            places = starts_of(self.lengths.ravel())[:-1][is_text]
            columns["offset_mapping"][places] = texts.opening_offsets[self.starts.ravel()[is_text]]
        return columns

    def template_columns(self) -> dict[str, NDArray[Any]]:
        """The columns that follow from the template alone."""
        slots, wanted = self.recipe.template.slots, self.recipe.columns
        values: dict[str, Any] = {}
        if "token_type_ids" in wanted:
            later, first = [slot.later_type_id for slot in slots], [slot.type_id for slot in slots]
            values["token_type_ids"] = np.where(self.is_later, later, first)
        if "special_tokens_mask" in wanted:
            values["special_tokens_mask"] = [slot.special for slot in slots]
        if "sequence_ids" in wanted:
            values["sequence_ids"] = self.sequence_ids()[:, :-1]
        return {name: repeat(each, self.lengths, np.int8) for name, each in values.items()}

    def sequence_ids(self) -> Integers:
        """Indexed by [row, slot], with one more column for the row's padding."""
        template = self.recipe.template
        if not self.is_later.any():
            first_window = template.sequence_ids([False] * len(template.slots))
            return np.tile(first_window, (len(self.starts), 1))
        kinds, kind_of_row = np.unique(self.is_later, axis=0, return_inverse=True)
        each: Integers = np.array([template.sequence_ids(kind.tolist()) for kind in kinds])
        return each[kind_of_row.ravel()]

    def text_bounds(self, texts: Texts) -> Integers:
        """The offsets from each row's first token to its last. Of a pair, the second text's."""
        slots = self.recipe.template.slots
        bounds = np.zeros((len(self.starts), 2), np.int64)
        columns = [index for index, slot in enumerate(slots) if slot.text == len(texts.starts) - 1]
        if columns:
            starts, lengths = self.starts[:, columns[0]], self.lengths[:, columns[0]]
            offsets, filled = texts.per_token["offset_mapping"], lengths > 0
            opening = offsets if texts.opening_offsets is None else texts.opening_offsets
            bounds[filled, 0] = opening[starts[filled]].view(np.int32)[0::2]
            bounds[filled, 1] = offsets[(starts + lengths - 1)[filled]].view(np.int32)[1::2]
        return bounds


def window_texts(text: pa.Array, rows: Integers, byte_bounds: Integers) -> pa.Array:
    """For each of the `rows`, its text between two offsets in bytes."""
    borders = arrays.offsets_of(text).astype(np.int64)
    starts, stops = np.minimum(borders[rows, None] + byte_bounds, borders[rows + 1, None]).T
    lengths = np.maximum(stops - starts, 0)
    data = splice(arrays.text_buffer(text), starts, lengths, 0)
    buffers = [None, pa.py_buffer(starts_of(lengths).astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(rows), buffers)
