"""Reads a source's rows as documents, and tells which are held out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokshard.base.arrays import Integers, row_bytes, starts_of
from tokshard.base.columns import NO_LOSS
from tokshard.output.manifest import Part
from tokshard.stages.mix.notes import WITHOUT_LOSS, notes_of
from tokshard.stages.mix.order import is_held_out
from tokshard.stages.mix.pile import Pile
from tokshard.stages.mix.rows import RowReader, widened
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
class DocumentReader(RowReader):
    """Reads one source."""

    splits: list[str]
    trimmer: Trimmer
    checked: Mapping[str, str]
    """The stamps that files had when they were measured."""

    def stamps(self, part: Part) -> dict[str, str]:
        """Of a part that is one file, since measuring checks only the index of any other."""
        folder, (file, *others) = self.output.folder, part.files
        stamp = "" if others else folder.stat(file.path).stamp
        return {folder.url(file.path): stamp} if stamp else {}

    def of_ids_alone(self) -> "DocumentReader":
        """Reads the same documents more quickly, with only the columns that hold ids."""
        needed = {self.contents.ids_column, *self.recipe.contents.further}
        return replace(self, unread=self.columns - needed)

    def for_measuring(self) -> "DocumentReader":
        """Reads the same documents more quickly, with only the columns that their notes need."""
        needed = {self.contents.ids_column, "labels" if self.recipe.form.cut_length else None}
        return replace(self, unread=frozenset(self.token_columns) - needed)

    def read(self, read: SourcePart) -> Iterator[Documents]:
        stamps = self.stamps(read.part) if self.checked else {}
        if not any(self.checked.get(url) == stamp for url, stamp in stamps.items()):
            self.output.check_files(read.part.files)
        number = read.first_document
        for rows, lengths, opens in self.rows(read.part):
            pile, lost = self.trimmer.trimmed(rows, lengths)
            compared = pile
            if (form := self.recipe.compared_form) != self.recipe.form:
                compared, _ = replace(self.trimmer, form=form).trimmed(rows, lengths)
            splits = np.full(len(rows), self.splits.index(read.part.split), np.uint16)
            if self._holds_out_from(read.part):
                ids = widened(compared.column("input_ids"))
                held = is_held_out(ids, starts_of(compared.lengths), self.recipe.holdout)
                # A window goes where the first window of its text goes.
                splits[held[opens][opens.cumsum() - 1]] = self.splits.index("validation")
            numbers = np.arange(number, number := number + len(rows))
            without_loss, size = _lost_loss(pile, lost), self.bytes_a_token
            yield Documents(pile, numbers, splits, lost, opens, without_loss, compared, size)

    def measure(self, read: SourcePart) -> Iterator[NDArray[Any]]:
        """A note for each document that `read` gives. It decodes no more ids than it must."""
        needs_ids = self._holds_out_from(read.part) or self.trimmer.is_for_conversations
        reader = self.for_measuring()
        if reader.reads_ids_alone and not needs_ids:
            for lengths, ends_in_eos in self._lengths(read.part):
                added, lost = self.trimmer.added_and_lost(lengths, ends_in_eos)
                tokens = lengths + added - lost
                sizes = tokens * self.bytes_a_token + BOOKKEEPING_BYTES
                yield notes_of(tokens, sizes, self.splits.index(read.part.split))
        else:
            yield from map(Documents.notes, reader.read(read))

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


def _lost_loss(pile: Pile, lost_tokens: Integers) -> NDArray[np.bool_]:
    has_lost = lost_tokens > 0
    if "labels" not in pile.blocks[0].per_token or not has_lost.any():
        return np.zeros_like(has_lost)
    losses_before = starts_of(pile.column("labels") != NO_LOSS)[starts_of(pile.lengths)]
    has_lost &= np.diff(losses_before) == 0
    return has_lost
