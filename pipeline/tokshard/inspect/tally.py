"""Counts a part's rows by their length, and by the value of one column."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tokshard.base.arrays import Integers, flat_values, lengths_of, row_bytes, row_sums
from tokshard.base.columns import NO_LOSS
from tokshard.base.counts import Counts, add_up
from tokshard.errors import UsageError
from tokshard.output.manifest import Part
from tokshard.output.output import Output, token_counts
from tokshard.stages.count.work import check_groups

_OPTIONAL_COUNTS = ("text_bytes", "rows_truncated", "padding_tokens", "unknown_tokens")


@dataclass
class Totals:
    counts: Counts = field(default_factory=Counts)
    rows_by_length: Counter[int] = field(default_factory=Counter)
    missing: set[str] = field(default_factory=set)
    """The counts that are not known for all of these rows."""

    def add(self, other: "Totals") -> None:
        self.counts = add_up([self.counts, other.counts])
        self.rows_by_length.update(other.rows_by_length)
        self.missing |= other.missing


class PartReader:
    """Reads only the columns from which the figures can be worked out."""

    def __init__(self, output: Output, by: str | None) -> None:
        self._output, self._by = output, by
        contents, totals = output.contents, output.manifest.counts
        schema = output.read_schema(output.parts()[0])
        _check_column(by, schema, output.is_mix)
        own = list(filter(contents.is_per_token, schema.names))
        # Any token column gives the padded length, and a mask is the quickest to read.
        self._tokens = next((n for n in ("attention_mask", *own) if n in own), None)
        self._real = contents.length_column
        self.padding_is_hidden = self._real is None and totals.padding_tokens > 0

        self._text: str | None = None
        self._unknown_id: int | None = None
        self._unknown_in_template = 0
        if by in schema.names:
            if "window" not in contents.columns and not totals.rows_truncated:
                self._text = contents.kept_text
            if totals.unknown_tokens and "input_ids" in own and not output.is_mix:
                self._find_unknown_id()
        ids = None if self._unknown_id is None else "input_ids"
        self._labels = "labels" if by and "labels" in own else None
        wanted = {self._tokens, self._real, self._text, self._labels, by, ids}
        self._columns = [name for name in schema.names if name in wanted] or schema.names[:1]

    def _find_unknown_id(self) -> None:
        output = self._output
        unknown = output.tokenizer.unk_id
        if unknown is not None and unknown != output.manifest.settings.token_ids.get("pad_id"):
            self._unknown_id = unknown
            self._unknown_in_template = output.contents.template_ids.count(unknown)

    def tally(self, part: Part) -> dict[str, Totals]:
        tallies: dict[str, Totals] = defaultdict(Totals)
        first_row = 0
        for batch in self._output.read(part, self._columns):
            per_row = self._count_rows(batch)
            missing = {n for n in _OPTIONAL_COUNTS if n not in per_row and getattr(part.counts, n)}
            for value, rows in self._groups(batch, part, first_row):
                sums = {name: int(values[rows].sum()) for name, values in per_row.items()}
                lengths = Counter(per_row["tokens"][rows].tolist() if "tokens" in per_row else ())
                counts = Counts(rows_in=len(rows), rows_out=len(rows), **sums)
                tallies[value].add(Totals(counts, lengths, missing))
            first_row += len(batch)
            check_groups(len(tallies), self._by)
        if len(tallies) == 1:  # The part is all one group, so its receipt has that group's counts.
            ((value, tally),) = tallies.items()
            return {value: Totals(part.counts, tally.rows_by_length)}
        return tallies

    def _count_rows(self, batch: pa.RecordBatch) -> dict[str, Integers]:
        """For each row, those fields of Counts that can be worked out from the columns."""
        counts = {}
        if self._real:
            counts["tokens"] = token_counts(batch, self._real)
        if self._tokens:
            padded = lengths_of(batch[self._tokens]).astype(np.int64)
            counts.setdefault("tokens", padded)
            if not self.padding_is_hidden:
                counts["padding_tokens"] = padded - counts["tokens"]
        if self._labels:
            labels = batch[self._labels]
            counts["loss_tokens"] = row_sums(labels, flat_values(labels) != NO_LOSS)
        if self._text:
            counts["text_bytes"] = row_bytes(batch[self._text].cast(pa.large_binary()))
        if self._unknown_id is not None:
            is_unknown = flat_values(batch["input_ids"]) == self._unknown_id
            found = row_sums(batch["input_ids"], is_unknown)
            counts["unknown_tokens"] = found - self._unknown_in_template
        return counts

    def _groups(
        self, batch: pa.RecordBatch, part: Part, first_row: int
    ) -> Iterator[tuple[str, Integers]]:
        """Each value of the column, with the rows that have it."""
        if self._by not in batch.schema.names:
            inputs = part.inputs_of(first_row + np.arange(len(batch)))
            firsts = np.flatnonzero(np.diff(inputs, prepend=-1))
            for rows in np.split(np.arange(len(batch)), firsts)[1:]:
                yield self._output.manifest.inputs[inputs[rows[0]]].name, rows
            return
        rows_by_value = defaultdict(list)
        for row, value in enumerate(batch[self._by].to_pylist()):
            rows_by_value["(null)" if value is None else str(value)].append(row)
        yield from ((value, np.array(rows)) for value, rows in rows_by_value.items())


def _check_column(by: str | None, schema: pa.Schema, is_mix: bool) -> None:
    """The manifest of a run knows each part's input, so `source_file` needs no column."""
    usable = [column.name for column in schema if not pa.types.is_nested(column.type)]
    usable += [] if is_mix else ["source_file"]
    if by is not None and by not in usable:
        choices = ", ".join(dict.fromkeys(usable)) or "none of its columns"
        raise UsageError(
            f"--by {by}: the output has no such column of single values. It can be grouped by "
            f"{choices}. To group by another column of the input, make the output with --keep."
        )
