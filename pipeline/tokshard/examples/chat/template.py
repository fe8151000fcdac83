"""A chat template, with what is needed to find the assistant's turns in its text."""

import json
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

import jinja2

from tokshard.base.chat_settings import ChatSettings
from tokshard.base.wording import describe
from tokshard.errors import UsageError
from tokshard.examples.chat.conversations import (
    BadConversationError,
    Conversation,
    with_arguments_as,
    with_content_as,
)
from tokshard.examples.chat.limits import OverLimitError
from tokshard.examples.chat.probes import Probes, text_of
from tokshard.examples.chat.sandbox import Message, Rendering, Sandbox
from tokshard.options.job import RowOptions

MOST_CHARACTERS = 1 << 18
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_OUR_VARIABLES = {"messages", "tools", "add_generation_prompt"}


class Turn(NamedTuple):
    """A range that has loss."""

    start: int
    stop: int
    header_left: str = ""
    """The part of the generation prompt that the text does not have before `start`."""


class ChatTemplate:
    """Raises UsageError for a template that fails, or whose turns cannot be found for sure."""

    def __init__(
        self, name: str, settings: ChatSettings, options: RowOptions, added_tokens: Collection[str]
    ) -> None:
        self.source, self.date = settings.templates[name], settings.date
        self.variables = settings.tokens | json.loads(options.chat_variables or "{}")
        self._options = options
        self._label = f"the chat template {options.chat_template or 'of the model'}"
        if reserved := _OUR_VARIABLES & self.variables.keys():
            raise UsageError(f"--chat-variables cannot set {min(reserved)}. Leave it out.")
        try:
            self._sandbox = self._compiled()
            self._probes = self._probed(needs_tools=name == "tool_use")
            if text_of(1) not in self._probes.exchange.text:
                raise UsageError(
                    f"{self._label} does not write the assistant's answer. Give a Jinja template "
                    "that writes each of the messages."
                )
            self._learn(added_tokens, settings.tokens.get("eos_token"))
            if options.loss_on != "all":
                self._check_turns()
        except OverLimitError as error:
            raise UsageError(f"{self._label} {error}. Give another with --chat-template.") from None

    @property
    def takes_text(self) -> bool:
        return self._probes.content_form is not list

    def fitted(self, conversation: Conversation) -> Conversation:
        """With contents and arguments in the form that the template needs."""
        messages = conversation.messages
        if self._options.empty_content:
            messages = [each if "content" in each else each | {"content": ""} for each in messages]
        if form := self._probes.content_form:
            messages = [with_content_as(form, message) for message in messages]
        if form := self._probes.arguments_form:
            messages = [with_arguments_as(form, message) for message in messages]
        return conversation._replace(messages=messages)

    def render(self, conversation: Conversation) -> Rendering:
        """Raises BadConversationError if the template rejects it, and OverLimitError."""
        messages = list(map(_with_reasoning_aliases, conversation.messages))
        try:
            return self._sandbox.render(messages, conversation.tools)
        except OverLimitError:
            raise
        except Exception as error:
            why = f"the template rejects the conversation: {describe(error)[:300]}"
            if type(error) is not jinja2.TemplateError and any(
                "content" not in m for m in messages
            ):
                why += " (if it needs a content beside tool calls, pass --empty-content)"
            raise BadConversationError(why) from None

    def turns(self, conversation: Conversation, rendering: Rendering) -> Iterator[Turn]:
        """The ranges that have loss."""
        if self._options.loss_on == "all":
            yield Turn(0, len(rendering.text))
            return
        messages = conversation.messages
        answers = [
            index
            for index in range(conversation.prompt_messages, len(messages))
            if messages[index]["role"] == "assistant"
        ]
        for index in answers[-1:] if self._options.loss_on == "last" else answers:
            if messages[index].get("weight") != 0 and (
                turn := self._turn(messages, index, rendering)
            ):
                yield turn

    def _turn(self, messages: list[Message], index: int, rendering: Rendering) -> Turn | None:
        text, stretches = rendering.text, rendering.stretches.get(index, [])
        written = [each for each in stretches if not text[slice(*each)].isspace()] or stretches
        if not written:
            return None
        if len(written) > 1:
            raise BadConversationError(f"the template writes message {index + 1} in several places")
        start, stop = written[0]
        header = self._headers[index > 0 and messages[index - 1]["role"] == "tool"]
        while header and text.startswith(header[0], start, stop):
            start, header = start + len(header[0]), header[1:]
        for ending, surplus in self._endings:
            if text.endswith(ending, start, stop):
                stop -= surplus
                break
        if (bare := text[start:stop].rstrip()).endswith(self.markers):
            stop = start + len(bare)
        return Turn(start, stop, "".join(header))

    def _compiled(self) -> Sandbox:
        if len(self.source) > MOST_CHARACTERS:
            raise OverLimitError(f"is longer than {MOST_CHARACTERS:,} characters, the limit")
        try:
            return Sandbox(self.source, self.variables, self.date)
        except (jinja2.TemplateSyntaxError, SyntaxError, RecursionError, ValueError) as error:
            place = (
                f", line {error.lineno}," if isinstance(error, jinja2.TemplateSyntaxError) else ""
            )
            raise UsageError(
                f"{self._label}{place} is not valid: {describe(error)}. Mend it."
            ) from None

    def _probed(self, *, needs_tools: bool) -> Probes:
        try:
            return Probes(self._sandbox, needs_tools=needs_tools)
        except OverLimitError:
            raise
        except Exception as error:
            raise UsageError(
                f"{self._label} fails on a plain question and answer: {describe(error)[:300]}. "
                "Mend it, or give what it lacks with --chat-variables."
            ) from None

    def _learn(self, added_tokens: Collection[str], eos: str | None) -> None:
        probes, tokens = self._probes, [token for token in added_tokens if token.strip()]
        renderings = [rendering for _, rendering in probes.renderings()]
        written = "\n".join([self.source, *(rendering.text for rendering in renderings)])
        self.markers = tuple(sorted((t for t in tokens if t in written), key=len, reverse=True))
        """The added tokens that the template writes, the longest first."""
        longer = probes.try_render("uaua") or probes.exchange
        first_exchange = longer.text.partition(text_of(2))[0]
        self.turn_markers = [token for token in self.markers if token in first_exchange]
        """Those of them that begin or end a plain turn."""

        # A header is skipped in whole markers and lines, so that a word is never cut in two.
        borders = "|".join([*map(re.escape, self.markers), r"<[^<>\s]+>", r"\n", " +$"])
        after_user = probes.header_after("u") or ""
        after_tool = probes.header_after("uct")
        self._headers = [
            list(filter(None, re.split(f"({borders})", header)))
            for header in (after_user, after_user if after_tool is None else after_tool)
        ]

        # A pass may go on after the end of its turn, and write the next user's header.
        tails = [
            longer.text[start:stop].partition(text_of(index))[2]
            for index in (1, 3)
            for start, stop in longer.stretches.get(index, ())
        ]
        self._endings = [
            (tail, len(tail.partition(eos)[2])) for tail in tails if eos and eos in tail
        ]
        self.ends_turns = any(marker in tail for tail in tails for marker in self.markers)

    def _check_turns(self) -> None:
        for messages, rendering in self._probes.renderings():
            if fault := self._fault(messages, rendering):
                raise UsageError(
                    f"{self._label} {fault}, so it is not certain which tokens have loss. Give "
                    "one that writes each message in its own pass of a loop over the messages, "
                    "outside any macro or {% set %} block, or pass --loss-on all."
                )

    def _fault(self, messages: list[Message], rendering: Rendering) -> str | None:
        text = rendering.text
        answers = [index for index, each in enumerate(messages) if each["role"] == "assistant"]
        try:
            turns = {i: turn for i in answers if (turn := self._turn(messages, i, rendering))}
        except BadConversationError:
            return "writes an assistant's message in several places"
        for index, message in enumerate(messages):
            inside = {i: text.count(text_of(index), t.start, t.stop) for i, t in turns.items()}
            if index not in answers and any(inside.values()):
                return f"writes the text of a {message['role']} message inside the assistant's turn"
            if index in answers and inside.get(index, 0) != text.count(text_of(index)):
                return "writes the assistant's text outside the pass of its message"
        return None


def _with_reasoning_aliases(message: Message) -> Message:
    """Templates know a message's reasoning by different names."""
    for key in _REASONING_KEYS:
        if key in message:
            return {"thinking": message[key]} | message | {"reasoning_content": message[key]}
    return message
