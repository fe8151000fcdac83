"""Reads a source's rows as documents, and tells which are held out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.base.arrays import (
    Integers,
    flat_values,
    lengths_of,
    row_bytes,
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
from tokshard.stages.mix.notes import WITHOUT_LOSS, notes_of
from tokshard.stages.mix.order import is_held_out
from tokshard.stages.mix.pile import Pile
from tokshard.stages.mix.recipe import MixRecipe
from tokshard.stages.mix.sources import SOURCE_COLUMN
from tokshard.stages.mix.tasks import SourcePart
from tokshard.stages.mix.trimming import Trimmer

BOOKKEEPING_BYTES = 96
"""What a document takes in memory, besides its columns, while it is sorted and packed."""


class Documents(NamedTuple):
    pile: Pile
    numbers: Integers
    """Each one's row in its source."""
    splits: NDArray[np.uint16]
    lost_tokens: Integers
    opens_document: NDArray[np.bool_]
    """False for a window after the first of its text, if the reader joins windows."""
    has_lost_its_loss: NDArray[np.bool_]
    """Whether a cut has taken all the tokens with loss. The set leaves such a document out."""
    compared: Pile
    """The same documents as the hold-out and the cleaning see them."""
    bytes_a_token: int
    """In memory, with the token columns that measuring does not read."""

    def take(self, rows: Integers) -> "Documents":
        """For scattering, when nothing is compared any more."""
        if len(rows) == len(self.numbers):
            return self
        pile = Pile.of(self.pile.take(rows))  # A copy, so that the other documents leave memory.
        return self._replace(
            pile=pile,
            numbers=self.numbers[rows],
            splits=self.splits[rows],
            lost_tokens=self.lost_tokens[rows],
            opens_document=self.opens_document[rows],
            has_lost_its_loss=self.has_lost_its_loss[rows],
            compared=pile,
        )

    def notes(self) -> NDArray[Any]:
        splits = np.where(self.has_lost_its_loss, WITHOUT_LOSS, self.splits)
        return notes_of(self.pile.lengths, self.sizes(), splits)

    def sizes(self) -> Integers:
        tokens = self.pile.lengths * self.bytes_a_token + BOOKKEEPING_BYTES
        return sum(map(row_bytes, self.pile.per_row.values()), tokens)


@dataclass(frozen=True, kw_only=True)
class DocumentReader:
    """Reads one source."""

    output: Output
    recipe: MixRecipe
    splits: list[str]
    trimmer: Trimmer
    class_numbers: dict[str, Integers]
    """For each column whose classes have other numbers in the set, those numbers."""
    unpads_by: str | None
    """The column that shows the padding, if there is any."""
    checked: Mapping[str, str]
    """The stamps that files had when they were measured."""
    joins_windows: bool = False
    """Whether the source has windows, and those of one text must stay together."""
    unread: frozenset[str] = frozenset()
    """Token columns that are left out, though they count in the documents' sizes."""

    @property
    def contents(self) -> Contents:
        """What the source's rows hold."""
        return self.trimmer.contents

    def stamps(self, part: Part) -> dict[str, str]:
        """Of a part that is one file, since measuring checks only the index of any other."""
        folder, (file, *others) = self.output.folder, part.files
        stamp = "" if others else folder.stat(file.path).stamp
        return {folder.url(file.path): stamp} if stamp else {}

    def of_ids_alone(self) -> "DocumentReader":
        """Reads the same documents more quickly, with only the columns that hold ids."""
        names = self.contents.ids_column, *self.recipe.contents.further
        fields = map(self.recipe.carried.field, names)
        return replace(self, recipe=replace(self.recipe, carried=pa.schema(fields)))

    def for_measuring(self) -> "DocumentReader":
        """Reads the same documents more quickly, with only the columns that their notes need."""
        needed = {self.contents.ids_column, "labels" if self.recipe.form.cut_length else None}
        return replace(self, unread=frozenset(self._token_columns) - needed)

    def read(self, read: SourcePart) -> Iterator[Documents]:
        stamps = self.stamps(read.part) if self.checked else {}
        if not any(self.checked.get(url) == stamp for url, stamp in stamps.items()):
            self.output.check_files(read.part.files)
        number = read.first_document
        for rows, lengths, opens in self._rows(read.part):
            pile, lost = self.trimmer.trimmed(rows, lengths)
            compared = pile
            if (form := self.recipe.compared_form) != self.recipe.form:
                compared, _ = replace(self.trimmer, form=form).trimmed(rows, lengths)
            splits = np.full(len(rows), self.splits.index(read.part.split), np.uint16)
            if self._holds_out_from(read.part):
                ids = widened(compared.whole.per_token["input_ids"])
                held = is_held_out(ids, compared.whole.starts, self.recipe.holdout)
                # A window goes where the first window of its text goes.
                splits[held[opens][opens.cumsum() - 1]] = self.splits.index("validation")
            numbers = np.arange(number, number := number + len(rows))
            without_loss, size = _lost_loss(pile, lost), self._bytes_a_token
            yield Documents(pile, numbers, splits, lost, opens, without_loss, compared, size)

    def measure(self, read: SourcePart) -> Iterator[NDArray[Any]]:
        """A note for each document that `read` gives. It decodes no more ids than it must."""
        needs_ids = self._holds_out_from(read.part) or self.trimmer.is_for_conversations
        reader = self.for_measuring()
        if reader._reads_ids_alone and not needs_ids:
            for lengths, ends_in_eos in self._lengths(read.part):
                added, lost = self.trimmer.added_and_lost(lengths, ends_in_eos)
                tokens = lengths + added - lost
                sizes = tokens * self._bytes_a_token + BOOKKEEPING_BYTES
                yield notes_of(tokens, sizes, self.splits.index(read.part.split))
        else:
            yield from map(Documents.notes, reader.read(read))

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
    def _token_columns(self) -> list[str]:
        return [*filter(self.contents.is_per_token, self._stored), *self.made_columns]

    @property
    def _bytes_a_token(self) -> int:
        others = (name for name in self._token_columns if name != self.contents.ids_column)
        return self.recipe.id_type.itemsize + sum(held_type(name).itemsize for name in others)

    @property
    def _reads_ids_alone(self) -> bool:
        names = {*self._stored, *self.made_columns} - self.unread
        return names == {"input_ids"} and not (self.unpads_by or self.joins_windows)

    def _holds_out_from(self, part: Part) -> bool:
        return bool(self.recipe.holdout) and part.split == "train"

    def _lengths(self, part: Part) -> Iterator[tuple[Integers, NDArray[np.bool_]]]:
        """The rows' lengths, and which rows end in the EOS. Often that is known without a look."""
        eos = self.recipe.form.eos
        if eos is None or self.contents.closing_ids:
            for lengths in self.output.read_lengths(part):
                yield lengths, np.full(len(lengths), self.contents.closing_ids[-1:] == [eos])
        else:
            for ends in self.output.read_row_ends(part):
                yield ends.lengths, ends.has_last_id(eos)

    def _rows(self, part: Part) -> Iterator[tuple[Block, Integers, NDArray[np.bool_]]]:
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


def _lost_loss(pile: Pile, lost_tokens: Integers) -> NDArray[np.bool_]:
    has_lost = lost_tokens > 0
    if "labels" not in pile.blocks[0].per_token or not has_lost.any():
        return np.zeros_like(has_lost)
    losses_before = starts_of(pile.whole.per_token["labels"] != NO_LOSS)[pile.whole.starts]
    has_lost &= np.diff(losses_before) == 0
    return has_lost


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
