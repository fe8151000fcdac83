"""Turns a batch of conversations into texts, with the ranges that have loss."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokshard.base.arrays import array_of, to_arrow, to_strings
from tokshard.base.chat_settings import ChatSettings
from tokshard.base.counts import Tally
from tokshard.base.rows import InputRows, OnBadRow, Passage, Rows
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import DataError
from tokshard.examples.chat.control import ControlTokens
from tokshard.examples.chat.conversations import BadConversationError, Conversation, conversations
from tokshard.examples.chat.dropped import dropped_content
from tokshard.examples.chat.limits import OverLimitError
from tokshard.examples.chat.simple import SimpleRows
from tokshard.examples.chat.splicing import Spliced, Splicer
from tokshard.examples.chat.template import ChatTemplate
from tokshard.inputs.wanted import json_key, tools_column
from tokshard.options.job import RowOptions
from tokshard.shaping.kind import Composer

SPLICES = True
"""Tests switch the fast layer off. That changes no token and no label."""
_RANGES = pa.list_(pa.int64())


class _Composed(NamedTuple):
    text: str
    loss: list[int]
    plain: list[int]
    dropped: str | None = None
    control_token: str | None = None


class ChatComposer(Composer):
    def __init__(self, options: RowOptions, tokenizer: Tokenizer, settings: ChatSettings) -> None:
        self._options = options
        self._templates = {
            name: ChatTemplate(name, settings, options, tokenizer.added_tokens)
            for name in settings.templates
        }
        default = self._templates.get("default")
        turn_markers = default.turn_markers if default else []
        self._control = ControlTokens({*tokenizer.special_tokens, *turn_markers})
        self._splicer = None
        if SPLICES and default and default.takes_text:
            self._splicer = Splicer(default, self._control.patterns)

    def warnings(self) -> Iterator[str]:
        default = self._templates.get("default")
        if default and "eos_token" in default.source and "eos_token" not in default.variables:
            yield "the chat template writes eos_token, and no config names one. Give it with --eos."
        elif default and not default.ends_turns and self._options.loss_on != "all":
            yield (
                "the chat template ends the assistant's turn with no token of its own, so no token "
                "with loss teaches a model to stop."
            )

    def compose(self, rows: InputRows, tally: Tally, on_bad_row: OnBadRow) -> Rows:
        spliced, others = self._splice(rows)
        composed, faults = self._compose_each(rows, others)
        dropped = {index: each.dropped for index, each in composed.items() if each.dropped}
        dropped |= spliced.dropped if spliced else {}
        control = {
            i: repr(each.control_token) for i, each in composed.items() if each.control_token
        }
        for name, found in (
            ("rows_with_dropped_content", dropped),
            ("rows_with_control_tokens", control),
        ):
            tally.count_rows(name, rows, sorted(found), found[min(found)] if found else "")

        indexes = [*composed, *faults]
        listed = [*composed.values(), *[_Composed("", [], [])] * len(faults)]
        text = to_strings([each.text for each in listed])
        loss = array_of([each.loss for each in listed], _RANGES) if listed else None
        order = np.array(indexes, np.int64)
        if spliced:
            text = pa.concat_arrays([text, spliced.text]) if listed else spliced.text
            loss = pa.concat_arrays([loss, spliced.loss]) if listed else spliced.loss
            order = np.concatenate([order, spliced.rows])
        assert loss is not None
        if (np.diff(order) < 0).any():
            places = to_arrow(order.argsort())
            text, loss = text.take(places), loss.take(places)
        notes = {"loss": loss}
        if any(each.plain for each in listed):
            ranges = [composed[i].plain if i in composed else [] for i in range(len(rows))]
            notes["plain"] = array_of(ranges, _RANGES)
        return rows.as_rows(Passage([text], notes)).without_bad(faults, on_bad_row)

    def conversation_of(self, row: InputRows) -> Conversation:
        """Of one good row, as the template gets it."""
        (conversation,) = conversations(row, self._options)
        assert isinstance(conversation, Conversation)
        return (
            self._template_for(conversation).fitted(conversation)
            if self._templates
            else conversation
        )

    def _template_for(self, conversation: Conversation) -> ChatTemplate:
        has_own = conversation.tools is not None and "tool_use" in self._templates
        return self._templates["tool_use" if has_own else "default"]

    def _splice(self, rows: InputRows) -> tuple[Spliced | None, dict[int, Conversation | str]]:
        """Also gives the rows that are left, by their indexes."""
        options, simple, spliced = self._options, None, None
        if self._splicer and options.chat:
            columns = (rows.columns[json_key(n)] for n in (options.chat, tools_column(options)))
            simple = SimpleRows.of_arrow(*columns)
        read = None if simple else list(conversations(rows, options))
        if self._splicer:
            spliced = self._splicer.splice(simple or SimpleRows.of_conversations(read or []))
        left = np.delete(np.arange(len(rows)), spliced.rows if spliced else [])
        if read is None:
            return spliced, dict(
                zip(left.tolist(), conversations(rows.take(left), options), strict=True)
            )
        return spliced, {index: read[index] for index in left.tolist()}

    def _compose_each(
        self, rows: InputRows, read: dict[int, Conversation | str]
    ) -> tuple[dict[int, _Composed], dict[int, str]]:
        composed, faults = {}, {}
        for index, conversation in read.items():
            try:
                if isinstance(conversation, str):
                    raise BadConversationError(conversation)
                composed[index] = self._compose(conversation)
            except (BadConversationError, RecursionError) as error:
                faults[index] = str(error)
            except OverLimitError as error:  # Not a bad row, as the next row may take as long.
                place = rows.bad_row(index, f"the chat template {error}")
                raise DataError(f"{place}. Give another with --chat-template.") from None
        return composed, faults

    def _compose(self, conversation: Conversation) -> _Composed:
        if not self._templates:
            return self._joined(conversation)
        template = self._template_for(conversation)
        conversation = template.fitted(conversation)
        token = self._control.first_in([conversation.messages, conversation.tools])
        hides = token is not None and self._options.special_text == "plain"
        if hides:
            conversation = Conversation(*map(self._control.hidden_in, conversation))
        rendering = template.render(conversation)
        loss = [at for turn in template.turns(conversation, rendering) for at in turn[:2]]
        text, plain = self._control.restored(rendering.text) if hides else (rendering.text, [])
        try:
            text.encode()
        except UnicodeError:
            raise BadConversationError("the template writes a lone surrogate") from None
        return _Composed(text, loss, plain, dropped_content(conversation, rendering), token)

    def _joined(self, conversation: Conversation) -> _Composed:
        """For `--chat-template none`."""
        contents = [message.get("content") for message in conversation.messages]
        match contents:
            case [str(prompt), str(completion)]:
                text = prompt + completion
            case _:
                raise BadConversationError(
                    "--chat-template none takes texts, not lists of messages"
                )
        start = 0 if self._options.loss_on == "all" else len(prompt)
        hides = self._options.special_text == "plain"
        _, plain = self._control.restored(self._control.hidden_in(text)) if hides else (text, [])
        return _Composed(text, [start, len(text)], plain, None, self._control.first_in(text))
