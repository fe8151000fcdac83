"""A few rows of each split, token by token."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from tokshard.base.columns import NO_LOSS
from tokshard.engine.tokenizer import Tokenizer
from tokshard.inspect.mixed import Document, documents_in_row
from tokshard.inspect.readable import readable_tokens
from tokshard.inspect.report.census import within_reach
from tokshard.inspect.unpadded import UnpaddedRow, unpadded_rows
from tokshard.output.manifest import Part
from tokshard.output.output import Output

_TRAINING_ROWS, _OTHER_ROWS = 4, 1
_MOST_SPLITS = 5
_MOST_SEQUENCES = 8
_TOKENS_A_ROW = 480
"""Divided among a row's sequences. One that is far longer than its room loses its middle."""
_LONGEST_TOKEN = 80


class Token(NamedTuple):
    id: int
    text: str
    is_special: bool
    has_loss: bool | None
    """None if the output does not say."""
    word_class: int | None


@dataclass
class Sequence:
    """A document, a piece of one in a packed row, or a further passage such as a target."""

    length: int
    head: list[Token]
    tail: list[Token]
    """Empty, unless tokens are left out after the `head`."""
    column: str | None = None
    """Given if the row has several columns of ids."""
    document: Document | None = None
    """Where a mix took it from."""


@dataclass
class Sample:
    split: str
    number: int
    """As `tokshard show --split` counts rows."""
    row: UnpaddedRow
    sequences: list[Sequence]
    sequences_left_out: int


def sample_rows(output: Output, tokenizer: Tokenizer) -> list[Sample]:
    contents = output.contents
    if not {contents.ids_column, *contents.further}.intersection(contents.columns):
        return []
    samples = []
    for split in output.splits()[:_MOST_SPLITS]:
        for part, row_in_part, number in _places(output, split):
            row = next(unpadded_rows(output, part, row_in_part, with_labels=True))
            documents = documents_in_row(output, part, row_in_part)
            sequences = list(_sequences(output, tokenizer, row, documents))
            left_out = max(len(row.sequence_lengths) - _MOST_SEQUENCES, 0)
            samples.append(Sample(split, number, row, sequences, left_out))
    return samples


def _places(output: Output, split: str) -> list[tuple[Part, int, int]]:
    """Evenly spaced rows: each one's part, its row in that, and its row in the split."""
    rows = sum(part.counts.rows_out for part in output.parts(split))
    count = min(_TRAINING_ROWS if split == "train" else _OTHER_ROWS, rows)
    places = {}
    for number in (each * rows // count for each in range(count)):
        part, row = output.find_row(number, split)
        near = within_reach(output, part, row)
        places[number - row + near] = part, near
    return [(*places[number], number) for number in sorted(places)]


def _sequences(
    output: Output, tokenizer: Tokenizer, row: UnpaddedRow, documents: list[Document]
) -> Iterator[Sequence]:
    (first_column, _), *further = row.passages.items()
    stretches = row.sequences()[:_MOST_SEQUENCES]
    room = _TOKENS_A_ROW // max(len(stretches) + len(further), 1)
    special = set(tokenizer.special_tokens.values())
    labels_are_classes = output.contents.labels == "word classes"

    def tokens(ids: list[int], labels: list[int] | None) -> list[Token]:
        texts = readable_tokens(tokenizer, ids)
        return [
            Token(
                id,
                text[:_LONGEST_TOKEN],
                is_special=id in special,
                has_loss=None if label is None else label != NO_LOSS,
                word_class=label if labels_are_classes and label != NO_LOSS else None,
            )
            for id, text, label in zip_longest(ids, texts, labels or ())
        ]

    def sequence(ids: list[int], labels: list[int] | None) -> Sequence:
        ends = (slice(None), slice(0)) if len(ids) <= 1.25 * room else _ends(room)
        head, tail = (tokens(ids[end], labels and labels[end]) for end in ends)
        return Sequence(len(ids), head, tail)

    for index, at in enumerate(stretches):
        shown = sequence(row.ids[at], row.labels and row.labels[at])
        shown.column = first_column if further else None
        shown.document = documents[index] if index < len(documents) else None
        yield shown
    for column, ids in further:
        shown = sequence(ids, None)
        shown.column = column
        yield shown


def _ends(room: int) -> tuple[slice, slice]:
    return slice(room // 2), slice(-(room // 2), None)
