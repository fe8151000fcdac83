"""A text or a pair of texts, with or without a target for an encoder-decoder model."""

from typing import ClassVar

import pyarrow as pa

from tokshard.base.chat_settings import ChatSettings
from tokshard.base.columns import Labels
from tokshard.base.counts import Tally
from tokshard.base.rows import InputRows, OnBadRow, Passage, Rows
from tokshard.engine.tokenizer import Tokenizer
from tokshard.inputs.wanted import Wanted
from tokshard.options.job import RowOptions
from tokshard.options.text_format import parse_text_format
from tokshard.shaping.conflicts import refuse, refuse_with
from tokshard.shaping.kind import Composer, Kind


class Text(Kind, Composer):
    name = "text"
    chosen_by: ClassVar[tuple[str, ...]] = ("text_column", "text_format")
    takes: ClassVar[tuple[str, ...]] = ("target_column", "target_max_length", "overflow")

    def __init__(self, options: RowOptions) -> None:
        super().__init__(options)
        if options.text_format is not None:
            names_column = {"--text-column": options.text_column != "text"}
            refuse_with("--text-format", "each says what a row's text is", names_column)
        refuse(
            options.target_max_length is not None and options.target_column is None,
            "--target-max-length needs --target-column. Add that, or drop --target-max-length.",
        )

    def reads(self) -> list[Wanted]:
        if (target := self.options.target_column) is None:
            return self.reads_passage()
        wanted = Wanted(target, "--target-column", "text", "every file", may_be_null=False)
        return [*self.reads_passage(), wanted]

    def reads_passage(self) -> list[Wanted]:
        if self.options.text_format is None:
            return [Wanted(self.options.text_column, "--text-column", "text", "every file")]
        names = (name for _, name in parse_text_format(self.options.text_format) if name)
        return [Wanted(name, "--text-format", "any as text") for name in names]

    def composer(self, tokenizer: Tokenizer, chat: ChatSettings | None) -> Composer:
        return self

    def compose(self, rows: InputRows, tally: Tally, on_bad_row: OnBadRow) -> Rows:
        if self.options.text_format is None:
            first = Passage([rows.columns[self.options.text_column]])
        else:
            # Arrow's compute functions are slow to import, and a plain job does without them.
            from tokshard.examples.text_format import formatted

            rows, first = formatted(self.options.text_format, rows, on_bad_row)
        return self.with_target(
            rows, Passage([*first.texts, *self.second_texts(rows)], first.notes)
        )

    def second_texts(self, rows: InputRows) -> list[pa.Array]:
        return []

    def with_target(self, rows: InputRows, passage: Passage) -> Rows:
        if (target := self.options.target_column) is None:
            return rows.as_rows(passage)
        return rows.as_rows(passage, labels=Passage([rows.columns[target]]))

    def labels(self) -> Labels | None:
        return None if self.options.target_column is None else "target"

    def further(self) -> dict[str, Kind]:
        options = self.options
        if options.target_column is None:
            return {}
        of_target = RowOptions(
            columns=("input_ids",),
            max_length=options.target_max_length,
            truncation=options.target_max_length is not None,
            truncation_strategy="longest-first",
            truncation_side=options.truncation_side,
            padding="none",
            special_tokens=options.special_tokens,
            special_text=options.special_text,
            eos=options.eos,
            eos_id=options.eos_id,
        )
        return {"labels": Target(of_target)}

    def whole_text_column(self) -> str | None:
        first, *others = self.reads_passage()
        return first.name if first.form == "text" and not others else None


class Target(Text):
    is_target = True


class Pair(Text):
    name = "pair"
    chosen_by = ("pair_column",)
    takes = (*Text.chosen_by, *Text.takes)
    is_pair = True

    def reads_passage(self) -> list[Wanted]:
        second = Wanted(self.options.pair_column or "", "--pair-column", "text", "every file")
        return [*super().reads_passage(), second]

    def second_texts(self, rows: InputRows) -> list[pa.Array]:
        return [rows.columns[self.options.pair_column or ""]]
