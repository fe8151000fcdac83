"""A question and a passage, with the place of the answer among the passage's tokens."""

import contextlib
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from tokshard.base.arrays import Integers, byte_offsets, to_arrow, to_numpy
from tokshard.base.columns import ANSWER_COLUMNS
from tokshard.base.counts import Tally
from tokshard.base.rows import InputRows, OnBadRow, Passage, Rows
from tokshard.examples.text import Pair, Text
from tokshard.inputs.lists import parse_spelled
from tokshard.inputs.wanted import Wanted
from tokshard.options.job import RowOptions
from tokshard.shaping.block import Block
from tokshard.shaping.conflicts import refuse, refuse_without_own_rows
from tokshard.shaping.texts import Texts, TextTokenizer

_CARRIED = " answers"
_NOT_AN_ANSWER = 'is not like {"text": ["an answer"], "answer_start": [12]}'


class AnswerTokenizer(TextTokenizer):
    """Flags the answer's first and last token. Flags pass through windows and padding as ids do."""

    def needs_offsets(self) -> bool:
        return True

    def tokenize(self, passage: Passage) -> Texts:
        texts, rows = super().tokenize(passage), np.arange(len(passage.texts[1]))
        start, stop = (to_numpy(passage.notes[name]) for name in ("start", "stop"))
        if self.recipe.offset_unit == "byte":
            start, stop = (byte_offsets(passage.texts[1], rows, each) for each in (start, stop))
        # The second texts' tokens lie back to back, after all those of the first texts.
        row_of_token = np.repeat(rows, texts.lengths[1])
        offsets = texts.per_token["offset_mapping"][texts.starts[1, 0] :].view(np.int32)
        overlaps = (offsets[0::2] < stop[row_of_token]) & (offsets[1::2] > start[row_of_token])
        tokens, row_of_token = texts.starts[1, 0] + np.flatnonzero(overlaps), row_of_token[overlaps]
        is_first = np.diff(row_of_token, prepend=-1) > 0
        is_last = np.diff(row_of_token, append=len(rows)) > 0
        for name, is_end in zip(ANSWER_COLUMNS, (is_first, is_last), strict=True):
            texts.per_token[name] = np.zeros(len(texts.per_token["input_ids"]), np.int8)
            texts.per_token[name][tokens[is_end]] = 1
        for row in np.setdiff1d(rows[start < stop], row_of_token).tolist():
            texts.failures.setdefault(row, "the tokenizer makes no token of the answer")
        return texts


class Answers(Pair):
    name = "answers"
    chosen_by = ("answer_column",)
    takes = ("pair_column", "overflow", *Text.chosen_by)
    text_tokenizer = AnswerTokenizer

    def __init__(self, options: RowOptions) -> None:
        refuse(
            options.pair_column is None,
            "--answer-column needs --pair-column, the text that holds the answer. Add that.",
        )
        refuse_without_own_rows("--answer-column", options)
        strategy = options.truncation_strategy or "only-second"  # Each window needs the question.
        super().__init__(msgspec.structs.replace(options, truncation_strategy=strategy))

    def reads(self) -> list[Wanted]:
        name = self.options.answer_column or ""
        return [*super().reads(), Wanted(name, "--answer-column", "any", "every file", False)]

    def added_columns(self) -> tuple[str, ...]:
        return ANSWER_COLUMNS

    def compose(self, rows: InputRows, tally: Tally, on_bad_row: OnBadRow) -> Rows:
        name = self.options.answer_column or ""
        # Among the kept columns, the answers stay with their rows if `--text-format` drops some.
        rows = replace(rows, kept=rows.kept | {_CARRIED: rows.columns[name]})
        composed = super().compose(rows, tally, on_bad_row)
        answers, contexts = composed.kept.pop(_CARRIED), composed.passage.texts[1].to_pylist()
        spans, faults = np.zeros((2, len(composed)), np.int64), {}
        for index, value in enumerate(answers.to_pylist()):
            try:
                spans[:, index] = _span(value, contexts[index] or "")
            except ValueError as error:
                faults[index] = f"{name!r} {error}"
        composed.passage.notes.update(start=to_arrow(spans[0]), stop=to_arrow(spans[1]))
        return composed.without_bad(faults, on_bad_row)

    def finished(self, block: Block) -> Block:
        """Turns the flags into positions. A row that lacks either points at its first token."""
        starts, ends = (_first_flagged(block, name) for name in ANSWER_COLUMNS)
        is_padded = "attention_mask" in block.per_token
        first_token = _first_flagged(block, "attention_mask").clip(0) if is_padded else 0
        has_answer = (starts >= 0) & (ends >= 0)
        positions = {
            name: to_arrow(np.where(has_answer, each, first_token).astype(np.int32))
            for name, each in zip(ANSWER_COLUMNS, (starts, ends), strict=True)
        }
        return replace(block, per_row=block.per_row | positions)


def _first_flagged(block: Block, name: str) -> Integers:
    """The position in each row of its first token that is not 0 in this column, or -1."""
    flagged = np.append(np.flatnonzero(block.per_token[name]), block.starts[-1])
    first = flagged[flagged.searchsorted(block.starts[:-1])]
    return np.where(first < block.starts[1:], first - block.starts[:-1], -1)


def _span(value: Any, context: str) -> tuple[int, int]:
    """The characters of a row's first answer, without the spaces around it. None gives (0, 0)."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = parse_spelled(value)
    if isinstance(value, list):  # SQuAD's own files have an object for each answer.
        value = value[0] if value else {"text": [], "answer_start": []}
    if not isinstance(value, dict) or not {"text", "answer_start"} <= value.keys():
        raise ValueError(_NOT_AN_ANSWER)
    text, start = value["text"], value["answer_start"]
    if isinstance(text, list) and isinstance(start, list) and len(text) == len(start):
        text, start = (text[0], start[0]) if text else ("", 0)
    if not isinstance(text, str) or type(start) not in (int, float) or start % 1:
        raise ValueError(_NOT_AN_ANSWER)
    if not text.strip():
        return 0, 0
    start = int(start)
    if start < 0 or not context.startswith(text, min(start, len(context))):
        found = context[max(start, 0) :][: len(text)]
        raise ValueError(
            f"has {text!r:.60} at character {start:,}, where the second text has {found!r:.60}"
        )
    return start + len(text) - len(text.lstrip()), start + len(text.rstrip())
