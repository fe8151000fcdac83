"""Turns a batch of preference pairs into three texts each: the prompt, and it with each answer."""

import os
from typing import Any, NamedTuple

import numpy as np

from tokshard.base.arrays import to_arrow
from tokshard.base.chat_settings import ChatSettings
from tokshard.base.counts import Tally
from tokshard.base.rows import InputRows, OnBadRow, Passage, Rows
from tokshard.engine.tokenizer import Tokenizer
from tokshard.examples.chat.composer import TemplateComposer
from tokshard.examples.chat.context import Context, usual_prompt_column
from tokshard.examples.chat.conversations import (
    Conversation,
    answered,
    in_context,
    prompt_messages,
    read_each,
    spoken_by,
)
from tokshard.examples.chat.messages import Message, read_messages
from tokshard.examples.chat.template import Written
from tokshard.examples.chat.values import BadConversationError, is_blank
from tokshard.examples.chat.writer import Writer, WrittenBatch
from tokshard.options.job import RowOptions

_NAME_THE_PROMPT = "Name the prompt's columns with --prompt-columns"


class Pair(NamedTuple):
    prompt: Conversation
    chosen: Conversation
    rejected: Conversation


class PairComposer(TemplateComposer):
    def __init__(self, options: RowOptions, tokenizer: Tokenizer, settings: ChatSettings) -> None:
        self._options, self._has_template = options, bool(settings.templates)
        of_answers = Writer(options, tokenizer, settings, "ranking")
        self._writers = Writer(options, tokenizer, settings, "prompting"), of_answers, of_answers

    def compose(self, rows: InputRows, tally: Tally, on_bad_row: OnBadRow) -> Rows:
        pairs = self._pairs(rows)
        prompt, chosen, rejected = (
            writer.write(rows, [each if isinstance(each, str) else each[side] for each in pairs])
            for side, writer in enumerate(self._writers)
        )
        both = WrittenBatch(
            chosen.passage,
            prompt.faults | rejected.faults | chosen.faults,
            rejected.dropped | chosen.dropped,
            rejected.control_tokens | chosen.control_tokens,
        )
        both.add_to_counts(rows, tally)
        is_text = [
            isinstance(each, Pair) and (each.chosen.is_text or not self._has_template)
            for each in pairs
        ]
        is_wrapped = np.array(is_text, np.int8) * self._options.special_tokens
        wrapped = {"is wrapped": to_arrow(is_wrapped)}
        of_prompt = {f"prompt {name}": each for name, each in prompt.passage.notes.items()}
        of_prompt["prompt"] = prompt.passage.texts[0]
        composed = rows.as_rows(
            Passage(chosen.passage.texts, chosen.passage.notes | wrapped | of_prompt),
            rejected_ids=Passage(rejected.passage.texts, rejected.passage.notes | wrapped),
        )
        return composed.without_bad(both.faults, on_bad_row)

    def write_alone(self, row: InputRows) -> list[Written]:
        (pair,) = self._pairs(row)
        assert isinstance(pair, Pair)
        return [writer.write_one(each) for writer, each in zip(self._writers, pair, strict=True)]

    def _pairs(self, rows: InputRows) -> list[Pair | str]:
        options = self._options
        prompts = [*options.prompt_columns, usual_prompt_column(options)]
        names = filter(None, [options.chosen_column, options.rejected_column, *prompts])
        return list(read_each(rows, options, list(names), _pair))


def _pair(context: Context, chosen: Any, rejected: Any, *prompts: Any) -> Pair:
    sides = {"the chosen answer": chosen, "the rejected answer": rejected}
    for what, value in sides.items():
        if is_blank(value):
            raise BadConversationError(f"{what} is empty or missing")
    given = [] if all(map(is_blank, prompts)) else prompt_messages(prompts)
    if not given and isinstance(chosen, str) and isinstance(rejected, str):
        return _pair_of_whole_texts(context, chosen, rejected)
    answers = [spoken_by("assistant", value, what) for what, value in sides.items()]
    whole = [answered(given, each) if given else read_messages(each) for each in answers]
    is_as_given = given and all(len(w) > len(a) for w, a in zip(whole, answers, strict=True))
    shared = len(read_messages(given)) if is_as_given else _shared_messages(*whole)
    if not shared:
        raise BadConversationError(f"the two answers share no prompt. {_NAME_THE_PROMPT}")
    for messages in whole:
        for index, message in enumerate(messages):
            message.has_loss = index >= shared
    form = given or answers[0]
    return Pair(*(in_context(context, each, form) for each in (whole[0][:shared], *whole)))


def _shared_messages(chosen: list[Message], rejected: list[Message]) -> int:
    """Each side keeps at least its last message."""
    gists = (
        [(m.role, m.content, m.reasoning, m.calls) for m in e[:-1]] for e in (chosen, rejected)
    )
    pairs = list(zip(*gists, strict=False))
    return next((index for index, (one, other) in enumerate(pairs) if one != other), len(pairs))


def _pair_of_whole_texts(context: Context, chosen: str, rejected: str) -> Pair:
    """No template can be applied to these. As in TRL, a space before the answers is theirs."""
    prompt = os.path.commonprefix([chosen, rejected])
    prompt = prompt[:-1] if prompt in (chosen, rejected) else prompt.removesuffix(" ")
    if is_blank(prompt):
        raise BadConversationError(f"the two texts share no prompt. {_NAME_THE_PROMPT}")
    asked = Message("user", prompt)
    sides = [[asked, Message("assistant", each[len(prompt) :])] for each in (chosen, rejected)]
    return Pair(*(in_context(context, e, [{}])._replace(is_text=True) for e in ([asked], *sides)))
