"""Turns a batch of conversations into texts, for training or for generation."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tokshard.base.chat_settings import ChatSettings
from tokshard.base.counts import Tally
from tokshard.base.rows import InputRows, OnBadRow, Rows
from tokshard.engine.tokenizer import Tokenizer
from tokshard.examples.chat.context import context_columns
from tokshard.examples.chat.conversations import Conversation, conversations, prompts
from tokshard.examples.chat.simple import SimpleRows, are_filled
from tokshard.examples.chat.template import Written
from tokshard.examples.chat.writer import Writer
from tokshard.inputs.wanted import json_key
from tokshard.options.job import RowOptions
from tokshard.shaping.kind import Composer


class TemplateComposer(Composer):
    @abstractmethod
    def write_alone(self, row: InputRows) -> list[Written]:
        """Each text of one good row, with what `apply_chat_template` would be given for it."""


class PromptComposer(TemplateComposer):
    def __init__(self, options: RowOptions, tokenizer: Tokenizer, settings: ChatSettings) -> None:
        self._options = options
        self._writer = Writer(options, tokenizer, settings, "prompting")

    def compose(self, rows: InputRows, tally: Tally, on_bad_row: OnBadRow) -> Rows:
        written = self._writer.write(rows, list(prompts(rows, self._options)))
        written.add_to_counts(rows, tally)
        return rows.as_rows(written.passage).without_bad(written.faults, on_bad_row)

    def write_alone(self, row: InputRows) -> list[Written]:
        (prompt,) = prompts(row, self._options)
        assert isinstance(prompt, Conversation)
        return [self._writer.write_one(prompt)]


class ChatComposer(TemplateComposer):
    def __init__(self, options: RowOptions, tokenizer: Tokenizer, settings: ChatSettings) -> None:
        self._options = options
        self._writer = Writer(options, tokenizer, settings, "training")

    def warnings(self) -> Iterator[str]:
        options, template = self._options, self._writer.template
        has_eos = options.eos not in (None, "none") or options.eos_id is not None
        has_eos |= bool(options.joined_by) and options.eos is None
        if template and not template.finder.ends_last_turn and not has_eos:
            yield (
                "the chat template writes no token after the last answer, so only earlier answers "
                "teach a model to stop. --eos adds one, which has loss."
            )

    def compose(self, rows: InputRows, tally: Tally, on_bad_row: OnBadRow) -> Rows:
        options = self._options
        if simple := self._simple(rows):
            written = self._writer.write_lazily(
                rows, simple, lambda some: list(conversations(rows.take(some), options))
            )
        else:
            written = self._writer.write(rows, list(conversations(rows, options)))
        written.add_to_counts(rows, tally)
        return rows.as_rows(written.passage).without_bad(written.faults, on_bad_row)

    def write_alone(self, row: InputRows) -> list[Written]:
        (conversation,) = conversations(row, self._options)
        assert isinstance(conversation, Conversation)
        return [self._writer.write_one(conversation)]

    def _simple(self, rows: InputRows) -> SimpleRows | None:
        """Straight from the columns, for the rows that have only messages and a system prompt."""
        options = self._options

        def column(name: str | None) -> pa.Array:
            return rows.columns[json_key(name or "")]

        names = context_columns(options)
        has_more = np.zeros(len(rows), np.bool_)
        for name in filter(None, names._replace(system=None)):
            if column(name).null_count < len(rows):
                has_more |= are_filled(column(name))
        if has_more.all():
            return None
        simple: SimpleRows | None
        if options.chat is None:
            parts = list(map(column, options.prompt_columns))
            simple = SimpleRows.of_exchanges(parts, column(options.completion_column))
        elif not (simple := SimpleRows.of_arrow(column(options.chat))):
            return None
        if names.system and column(names.system).null_count < len(rows):
            simple = simple.with_system(column(names.system))
        return simple.without(has_more) if has_more.any() else simple
