"""Reads an output's rows as plain lists without their padding, for `decode` and `report`."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa

from tokshard.base.columns import NO_LOSS
from tokshard.errors import UsageError
from tokshard.output.manifest import Part
from tokshard.output.output import Output


@dataclass(frozen=True)
class UnpaddedRow:
    passages: dict[str, list[int]]
    """The row's own ids, and then those in each further column, such as that of a target."""
    padding: int
    """The tokens that the first passage was padded with."""
    labels: list[int] | None
    """One for each id of the first passage, if they were asked for and the output has them."""
    sequence_lengths: list[int]
    """The first passage has one sequence, or in a packed row one for each piece of a document."""
    source: str | None
    """In a mix that has the column `source`."""

    @property
    def ids(self) -> list[int]:
        return next(iter(self.passages.values()))

    def sequences(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(self.sequence_lengths, initial=0))]


def id_columns(output: Output) -> list[str]:
    """Raises UsageError if the output has none."""
    contents = output.contents
    names = [name for name in (contents.ids_column, *contents.further) if name in contents.columns]
    if not names:
        raise UsageError(
            f"{output.folder.location} has no input_ids, so there are no tokens to read. "
            "Make it with input_ids among its --columns."
        )
    return names


def checked_rows(output: Output, part: Part) -> Iterator[UnpaddedRow]:
    """All the rows of a part whose checksums are right. Damage to bare ids shows no other way."""
    output.check_files(part.files)
    return unpadded_rows(output, part)


def unpadded_rows(
    output: Output, part: Part, first_row: int = 0, *, with_labels: bool = False
) -> Iterator[UnpaddedRow]:
    contents, passages = output.contents, id_columns(output)
    labels = "labels" if with_labels and contents.is_per_token("labels") else None
    wanted = {*passages, contents.length_column, "seq_lengths", "source", labels}
    for batch in output.read(part, [n for n in contents.columns if n in wanted], first_row):
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        for row in range(len(batch)):
            values = {name: _plain(column[row]) for name, column in columns.items()}
            stored = values[passages[0]]
            real = _real_tokens(output, stored, _recorded_length(output, values))
            further = {name: _without_padding(output, values[name]) for name in passages[1:]}
            yield UnpaddedRow(
                passages={passages[0]: stored[real], **further},
                padding=len(stored) - len(stored[real]),
                labels=values[labels][real] if labels else None,
                sequence_lengths=values.get("seq_lengths", [len(stored[real])]),
                source=values.get("source"),
            )


def _plain(value: pa.Scalar) -> Any:
    """NumPy makes a list many times as fast as Arrow does."""
    return value.values.to_numpy().tolist() if isinstance(value, pa.ListScalar) else value.as_py()


def _recorded_length(output: Output, values: dict[str, Any]) -> int | None:
    if (column := output.contents.length_column) is None:
        return None
    return int(values[column] if column == "length" else sum(values[column]))


def _without_padding(output: Output, ids: list[int]) -> list[int]:
    """A target is padded with the label that has no loss, and any other passage as the first is."""
    if output.contents.labels == "target":
        return [id for id in ids if id != NO_LOSS]
    return ids[_real_tokens(output, ids, None)]


def _real_tokens(output: Output, ids: list[int], length: int | None) -> slice:
    """Where no column records the `length`, every pad token at the padded end counts as padding."""
    side = output.contents.padding
    if side is None:
        return slice(None)
    if length is None:
        pad_id = output.manifest.settings.token_ids.get("pad_id")
        inwards = ids if side == "left" else reversed(ids)
        length = len(ids) - next((n for n, id in enumerate(inwards) if id != pad_id), len(ids))
    return slice(len(ids) - length, None) if side == "left" else slice(length)
