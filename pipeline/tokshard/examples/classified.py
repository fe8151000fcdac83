"""A text or a pair with a label for the whole row: a class, a number or a list of numbers."""

from dataclasses import replace

import pyarrow as pa

from tokshard.base.classes import Classes
from tokshard.base.columns import Labels
from tokshard.base.counts import Tally
from tokshard.base.rows import InputRows, OnBadRow, Rows
from tokshard.examples.labels import Numbering
from tokshard.examples.text import Pair, Text
from tokshard.inputs.wanted import Wanted
from tokshard.options.job import RowOptions
from tokshard.shaping.conflicts import refuse_without_own_rows


class ClassifiedText(Text):
    chosen_by = ("label_column",)
    takes = ("label_names", "overflow", *Text.chosen_by)

    def __init__(self, options: RowOptions) -> None:
        super().__init__(options)
        refuse_without_own_rows("--label-column", options)

    def reads(self) -> list[Wanted]:
        return [*super().reads(), Wanted.classes(self.options.label_column or "", "--label-column")]

    def labels(self) -> Labels:
        return "class"

    def label_type(self) -> pa.DataType:
        classes = self.classes or Classes()
        number = pa.float64() if classes.form.startswith("float") else pa.int64()
        return pa.list_(number) if classes.is_list else number

    def compose(self, rows: InputRows, tally: Tally, on_bad_row: OnBadRow) -> Rows:
        """The label travels as a kept column does, so that each window of a row has it."""
        name = self.options.label_column or ""
        rows = replace(rows, kept=rows.kept | {"labels": rows.columns[name]})
        composed = super().compose(rows, tally, on_bad_row)
        numbering = Numbering(name, self.classes or Classes(), per_word=False)
        kept = composed.kept
        kept["labels"], faults = numbering.numbers(kept["labels"], composed, self.label_type())
        return composed.without_bad(faults, on_bad_row)


class ClassifiedPair(ClassifiedText, Pair):
    only_with = ("pair_column",)
    takes = (*ClassifiedText.takes, "pair_column")
