"""A chat template: gives a conversation's text, the ranges with loss, and what was left out."""

import functools
import json
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2

from tokshard.base.chat_settings import ChatSettings
from tokshard.base.wording import describe
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import UsageError
from tokshard.examples.chat.control import ControlTokens
from tokshard.examples.chat.conversations import Conversation
from tokshard.examples.chat.dropped import DropFinder, Dropped, described
from tokshard.examples.chat.limits import OverLimitError
from tokshard.examples.chat.messages import Message
from tokshard.examples.chat.outlines import (
    TOOLS,
    Mark,
    Outline,
    made_up,
    marks_in,
    outline_of,
    spelled_outline,
)
from tokshard.examples.chat.renderer import Renderer, TemplateInput
from tokshard.examples.chat.trace import Rendering
from tokshard.examples.chat.turns import Turn, TurnFinder
from tokshard.examples.chat.values import BadConversationError
from tokshard.options.job import RowOptions

MOST_CHARACTERS = 1 << 18
_OUR_VARIABLES = {"messages", "tools", "add_generation_prompt"}
_REMEMBERED_OUTLINES = 4096


class Written(NamedTuple):
    """A conversation as text. A list of ranges has the start and the end of each, in characters."""

    text: str
    loss: list[int]
    plain: list[int]
    """The ranges in which a token's spelling is ordinary text."""
    dropped: Dropped | None = None
    control_token: str | None = None
    """The first that a message spells."""
    given: TemplateInput | None = None
    """What the template was given. None if the text was joined without a template."""


class _Findings(NamedTuple):
    """What the template does with every conversation of one outline."""

    unwritten: list[Mark]
    fault: str | None = None
    """Why the ranges with loss would be wrong."""


class _MissingEos(jinja2.Undefined):
    """A template may ask whether there is an `eos_token`, but not write nothing in its place."""

    __slots__ = ()
    __str__ = jinja2.Undefined._fail_with_undefined_error


class ChatTemplate:
    """Raises UsageError for a template that fails on a plain question and answer."""

    def __init__(
        self,
        name: str,
        settings: ChatSettings,
        options: RowOptions,
        tokenizer: Tokenizer,
        loss_on: str,
        *,
        prompts: bool = False,
    ) -> None:
        """`loss_on` is a value of `--loss-on`, or "none". `prompts` adds the generation prompt."""
        self.jinja, self.date = settings.templates[name], settings.date
        self.variables: dict[str, Any] = {
            "eos_token": _MissingEos("eos_token is undefined: no config names one, nor does --eos"),
            **settings.tokens,
            **json.loads(options.chat_variables or "{}"),
        }
        self._loss_on = loss_on
        self._hides = options.special_text != "match"
        self._label = f"the chat template {options.chat_template or 'of the model'}"
        if reserved := _OUR_VARIABLES & self.variables.keys():
            raise UsageError(f"--chat-variables cannot set {min(reserved)}. Leave it out.")
        try:
            self.renderer = self._compiled()
            self.finder = self._turn_finder(tokenizer, settings.tokens.get("eos_token"))
        except OverLimitError as error:
            raise UsageError(f"{self._label} {error}. Give another with --chat-template.") from None
        self.control = ControlTokens(
            {*tokenizer.special_tokens, *self.finder.turn_markers}, self.finder.thinking_markers
        )
        self.prompts = prompts
        self._drops = DropFinder(self.jinja, self.renderer.sandbox.separators)
        self._findings = functools.lru_cache(_REMEMBERED_OUTLINES)(self._try_outline)

    def write(self, conversation: Conversation) -> Written:
        """Of a conversation that is `fitted`. Raises BadConversationError and OverLimitError."""
        if reserved := _OUR_VARIABLES & conversation.variables.keys():
            raise BadConversationError(f"chat_template_kwargs cannot set {min(reserved)}")
        if self.prompts:
            variables = conversation.variables | {"add_generation_prompt": True}
            conversation = conversation._replace(variables=variables)
        messages, given = conversation.messages, TemplateInput.of(conversation)
        token, plain = self.control.first_in(given), list[int]()
        if token is not None and self._hides:
            given, rendering, plain = self._render_with_plain_tokens(given)
        else:
            given, rendering = self.renderer.render(given)
        findings = self._findings(
            outline_of(messages),
            conversation.tools is not None,
            json.dumps(conversation.variables, default=str),
        )
        if findings.fault:
            raise BadConversationError(
                f"the template {findings.fault}, so it is not certain which tokens have loss"
            )
        loss = [place for turn in self.turns(messages, rendering) for place in turn[:2]]
        dropped = self._drops.find(conversation, rendering, findings.unwritten)
        return Written(rendering.text, loss, plain, dropped, token, given)

    def turns(self, messages: Sequence[Message], rendering: Rendering) -> list[Turn]:
        """The ranges that have loss."""
        if self._loss_on == "all":
            return [Turn(0, len(rendering.text))]
        roles = [each.role for each in messages]
        answers = self.answers_with_loss(messages)
        return [turn for index in answers for turn in self.finder.turns(roles, index, rendering)]

    def answers_with_loss(self, messages: Sequence[Message]) -> list[int]:
        answers = [index for index, each in enumerate(messages) if each.role == "assistant"]
        chosen = {"none": [], "last": answers[-1:]}.get(self._loss_on, answers)
        return [index for index in chosen if messages[index].has_loss]

    def _render_with_plain_tokens(
        self, given: TemplateInput
    ) -> tuple[TemplateInput, Rendering, list[int]]:
        """Also gives the ranges in which the control tokens of the input have landed."""
        hidden, rendering = self.renderer.render(self.control.hidden_in(given))
        text, plain = self.control.restored(rendering.text)
        given = self.control.shown_in(hidden)
        try:
            _, usual = self.renderer.render(given)
        except BadConversationError:  # The template itself refuses a forged marker.
            usual = None
        if usual and usual.text != text:
            if self.control.count_in(usual.text) == self.control.count_in(rendering.text):
                return given, usual, []  # The template has escaped or removed the tokens itself.
            if self.control.is_escaped_in(text):
                raise BadConversationError(
                    f"a message spells {self.control.first_in(given)!r} where the template quotes "
                    "it, and there it cannot be kept as ordinary text"
                )
        return given, rendering._replace(text=text), plain

    def _try_outline(self, outline: Outline, has_tools: bool, variables: str) -> _Findings:
        messages = made_up(outline)
        made = Conversation(messages, TOOLS if has_tools else None, json.loads(variables))
        try:
            _, rendering = self.renderer.render(TemplateInput.of(self.renderer.fitted(made)))
        except BadConversationError:  # It needs something that only the real conversation has.
            return _Findings([])
        written = {mark for mark, _ in marks_in(rendering.text)}
        marks = (mark for index, each in enumerate(outline) for mark in each.marks(index))
        return _Findings([m for m in marks if m not in written], self._fault(messages, rendering))

    def _fault(self, messages: list[Message], rendering: Rendering) -> str | None:
        """For a made-up conversation: what is wrong with its ranges with loss."""
        if self._loss_on in ("all", "none"):
            return None
        try:
            borders = [place for turn in self.turns(messages, rendering) for place in turn[:2]]
        except BadConversationError:
            return "writes an assistant's message in several places"
        if borders != sorted(borders):
            return "writes the assistant's messages in another order"
        answers = set(self.answers_with_loss(messages))
        for mark, place in marks_in(rendering.text):
            has_loss = bisect_right(borders, place) % 2 == 1
            if has_loss == (mark.message in answers) or mark.message >= len(messages):
                continue
            whose = described(mark.message, messages[mark.message].role)
            if has_loss:
                return f"writes {whose} inside a turn of the assistant that has loss"
            if mark.field != "call":  # A tool's result may repeat the name of the call.
                return f"writes {whose} outside its own turn"
        return None

    def _compiled(self) -> Renderer:
        if len(self.jinja) > MOST_CHARACTERS:
            raise OverLimitError(f"is longer than {MOST_CHARACTERS:,} characters, the limit")
        try:
            return Renderer(self.jinja, self.variables, self.date)
        except (jinja2.TemplateSyntaxError, SyntaxError, RecursionError, ValueError) as error:
            place = (
                f", line {error.lineno}," if isinstance(error, jinja2.TemplateSyntaxError) else ""
            )
            raise UsageError(
                f"{self._label}{place} is not valid: {describe(error)}. Mend it."
            ) from None
        except BadConversationError as error:
            raise UsageError(
                f"{self._label} fails on a plain question and answer: "
                f"{describe(error.__cause__ or error)[:300]}. Mend it, or give what it lacks with "
                "--chat-variables."
            ) from None

    def _turn_finder(self, tokenizer: Tokenizer, eos: str | None) -> TurnFinder:
        """Goes by the template's loops if that is right for plain turns, and else by prefixes."""
        exchange = self.renderer.probe("ua")
        if not exchange or Mark(1) not in dict(marks_in(exchange.text)):
            raise UsageError(
                f"{self._label} does not write the assistant's answer. Give a Jinja template "
                "that writes each of the messages."
            )
        self.finder = by_loops = TurnFinder(self.renderer, self.jinja, tokenizer.added_tokens, eos)
        fault = self._probed_fault("ua")
        if not fault and not self._probed_fault("uaua"):
            return by_loops
        self.renderer.compares_prefixes = True
        if self.renderer.probe("uaua" if self.renderer.probe("ua") and not fault else "ua"):
            self.finder = TurnFinder(self.renderer, self.jinja, tokenizer.added_tokens, eos)
            if not self._probed_fault("ua") and (fault or not self._probed_fault("uaua")):
                return self.finder
        self.renderer.compares_prefixes = False
        if not fault:
            return by_loops
        raise UsageError(
            f"{self._label} {fault}, so it is not certain which tokens have loss. Give one "
            "that writes each message once and in order, or pass --loss-on all."
        )

    def _probed_fault(self, letters: str) -> str | None:
        rendering = self.renderer.probe(letters)
        return rendering and self._fault(made_up(spelled_outline(letters)), rendering)
