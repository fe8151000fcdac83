"""Hands conversations to a template in the forms that it takes, which made-up ones show."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from tokshard.base.wording import describe
from tokshard.examples.chat.calls import with_arguments_as
from tokshard.examples.chat.conversations import Conversation
from tokshard.examples.chat.limits import OverLimitError
from tokshard.examples.chat.messages import ROLES, Message, is_text_part
from tokshard.examples.chat.outlines import TOOLS, Mark, made_up, spelled_outline
from tokshard.examples.chat.sandbox import Sandbox
from tokshard.examples.chat.trace import Rendering, Stretch
from tokshard.examples.chat.values import BadConversationError, Object

TAG = r"<[^<>\s]+>"
"""What looks like a marker, whether or not the tokenizer has it as one token."""
_USUAL_ROLES = frozenset(ROLES.values())
_NEAREST_ROLES = {"developer": "system", "ipython": "tool", "environment": "tool"}
"""For a template that does not know these."""
_MOST_MESSAGES_BY_PREFIXES = 500


class TemplateInput(NamedTuple):
    """The arguments of `apply_chat_template`."""

    messages: list[Object]
    tools: list[Object] | None
    variables: Object

    @classmethod
    def of(cls, conversation: Conversation) -> "TemplateInput":
        messages = [each.for_template() for each in conversation.messages]
        return cls(messages, conversation.tools, conversation.variables)


class Renderer:
    """Raises BadConversationError if the template rejects even a question and its answer."""

    def __init__(self, jinja: str, variables: Mapping[str, Any], date: str | None) -> None:
        self.sandbox = Sandbox(jinja, variables, date)
        self._own_roles = {
            role
            for line in re.findall(r"role\b.{0,200}", jinja)
            for role in re.findall(r"""['"]([\w-]+)(?=['"])""", line)
        }
        self.content_form: type | None = None
        """What every content must be converted to. None if the template takes both forms."""
        self._arguments_form: type | None = None
        self._calls_exclude_content = False
        self._takes_json_results = True
        self._tools_of_probes: list[Object] | None = None
        self.compares_prefixes = False
        """Set for a template whose loops do not show which message is being written."""
        self._learn_content()
        self._learn_calls()

    def fitted(self, conversation: Conversation) -> Conversation:
        takes_text = self.content_form is not list
        messages = [
            each if takes_text and _is_plain(each) else self._fitted(each, number)
            for number, each in enumerate(conversation.messages, 1)
        ]
        return Conversation(messages, *conversation[1:])

    def render(self, given: TemplateInput) -> tuple[TemplateInput, Rendering]:
        """Also gives the input that the template took: a missing content is retried as empty.

        Raises BadConversationError and OverLimitError.
        """
        try:
            rendering = self._render(given)
        except BadConversationError:
            if all("content" in each for each in given.messages):
                raise
            filled = [each | {"content": each.get("content", "")} for each in given.messages]
            given = given._replace(messages=filled)
            rendering = self._render(given)
        if self.compares_prefixes:
            stretches = self._stretches_by_prefixes(given, rendering.text)
            rendering = Rendering(rendering.text, stretches)
        return given, rendering

    def probe(self, letters: str, **variables: Any) -> Rendering | None:
        """Of a made-up conversation. None if the template rejects it."""
        try:
            return self._probe(made_up(spelled_outline(letters)), variables)
        except BadConversationError:
            return None

    def _probe(self, messages: list[Message], variables: Object) -> Rendering:
        has_calls = any(each.calls for each in messages)
        tools = TOOLS if has_calls and self._tools_of_probes is None else self._tools_of_probes
        fitted = self.fitted(Conversation(messages, tools, variables))
        return self.render(TemplateInput.of(fitted))[1]

    def _render(self, given: TemplateInput) -> Rendering:
        try:
            return self.sandbox.render(given.messages, given.tools, **given.variables)
        except OverLimitError:
            raise
        except Exception as error:  # A template may reject any conversation, and in any way.
            why = f"the template rejects the conversation: {describe(error)[:300]}"
            raise BadConversationError(why) from error

    def _fitted(self, message: Message, number: int) -> Message:
        if message.role not in _USUAL_ROLES and message.role not in self._own_roles:
            role = _NEAREST_ROLES.get(message.role.strip().lower())
            if role is None:
                raise BadConversationError(
                    f"message {number} has the role {message.role!r:.40}, which is none of system, "
                    "user, assistant and tool, nor one that the template knows"
                )
            message = replace(message, role=role)
        if message.calls:
            if form := self._arguments_form:
                calls = [with_arguments_as(form, call) for call in message.calls]
                message = replace(message, calls=calls)
            if self._calls_exclude_content and message.content == "":
                message = replace(message, content=None)
        content = self._content(message, number)
        return message if content is message.content else replace(message, content=content)

    def _content(self, message: Message, number: int) -> Any:
        content = message.content
        if isinstance(content, list) and content and all(map(is_text_part, content)):
            is_joined = self.content_form is str
            return "".join(part["text"] for part in content) if is_joined else content
        if content is not None and not isinstance(content, str):
            if message.is_result and not self._takes_json_results:
                content = json.dumps(content, ensure_ascii=False)
            elif not message.is_result and self.content_form is str:
                raise BadConversationError(
                    f"{describe_other_part(content)} of message {number} is not text, and the "
                    "template takes only text"
                )
        if self.content_form is list and isinstance(content, str):
            return [{"type": "text", "text": content}]
        return content

    def _learn_content(self) -> None:
        for tools in (None, TOOLS, []):  # A template for tools may fail without any.
            self._tools_of_probes = tools
            if forms := [form for form in (str, list) if self._takes_content(form)]:
                self.content_form = forms[0] if len(forms) == 1 else None
                return
        self._tools_of_probes, self.content_form = None, str
        self._probe(made_up(spelled_outline("ua")), {})

    def _takes_content(self, form: type) -> bool:
        """A template that is made for text may still print a list, as Python or JSON would."""
        self.content_form = form
        text = self._text_of("ua")
        printed = (f"text{quote}: {quote}Probe" in text for quote in "'\"")
        return str(Mark(0)) in text and str(Mark(1)) in text and not any(printed)

    def _learn_calls(self) -> None:
        forms = self._forms_of_arguments()
        if not forms:
            self._calls_exclude_content = True
            forms = self._forms_of_arguments()
            self._calls_exclude_content = bool(forms)
        self._arguments_form = forms[0] if len(forms) == 1 else None
        *called, result = made_up(spelled_outline("uct"))
        result.content = {"probe_key": result.content}
        try:
            self._takes_json_results = str(Mark(2)) in self._probe([*called, result], {}).text
        except BadConversationError:
            self._takes_json_results = False

    def _forms_of_arguments(self) -> list[type]:
        arguments = {"probe_key": str(Mark(1, "arguments"))}
        garbled = {str: json.dumps(json.dumps(arguments))[1:-1], dict: repr(arguments)}
        forms: list[type] = []
        for form, wrong in garbled.items():
            self._arguments_form = form
            text = self._text_of("uc")
            if arguments["probe_key"] in text and wrong not in text:
                forms.append(form)
        return forms

    def _text_of(self, letters: str) -> str:
        return rendering.text if (rendering := self.probe(letters)) else ""

    def _stretches_by_prefixes(self, given: TemplateInput, text: str) -> dict[int, list[Stretch]]:
        """An answer's stretch is what it adds to the text of the messages before it."""
        if len(given.messages) > _MOST_MESSAGES_BY_PREFIXES:
            raise BadConversationError(
                "this template must be run again for each message, and so takes at most "
                f"{_MOST_MESSAGES_BY_PREFIXES} of them"
            )

        def end_of(count: int) -> int:
            head = self._render(given._replace(messages=given.messages[:count])).text
            end = len(os.path.commonprefix([head, text]))
            for tag in re.finditer(TAG, head):
                end = tag.start() if tag.start() < end < tag.end() else end
            if re.sub(TAG, "", head[end:]).strip() not in ("", "assistant"):
                raise BadConversationError(
                    f"the template writes message {count} in another way once more follow, so it "
                    "is not certain which tokens have loss"
                )
            return end

        return {
            index: [(end_of(index) if index else 0, end_of(index + 1))]
            for index, message in enumerate(given.messages)
            if message["role"] == "assistant"
        }


def _is_plain(message: Message) -> bool:
    return type(message.content) is str and not message.calls and message.role in _USUAL_ROLES


def describe_other_part(parts: list[Any]) -> str:
    part = next(part for part in parts if not is_text_part(part))
    return f"the part {str(part.get('type') or next(iter(part), ''))!r:.40}"
