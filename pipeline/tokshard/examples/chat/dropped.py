"""Notices when a template leaves out some of a conversation, as many do without a word."""

import html
import json
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from tokshard.examples.chat.conversations import Conversation
from tokshard.examples.chat.messages import Message, is_text_part, only_describes
from tokshard.examples.chat.outlines import Mark
from tokshard.examples.chat.renderer import TAG, describe_other_part
from tokshard.examples.chat.trace import Rendering
from tokshard.examples.chat.values import Object, is_blank, texts_in

_THROUGH_REASONING = re.compile(r"(?is).*(?:</[\w:]*(?:think|thought|reason)\w*>|<channel\|>)")
_FIELDS = {
    "text": "the text",
    "reasoning": "the reasoning",
    "call": "a tool call",
    "arguments": "a tool call's arguments",
}


class Dropped(NamedTuple):
    what: str
    is_convention: bool = False
    """Models that reason are made to forget the reasoning of their earlier turns."""


class DropFinder:
    def __init__(self, jinja: str, separators: Collection[str]) -> None:
        """`separators` are the texts that the template takes out of contents, such as /think."""
        self._keys_read = set(re.findall(r"""[.'"](\w+)""", jinja))
        named = sorted(filter(str.strip, separators), key=len, reverse=True)
        self._separator = re.compile("|".join([*map(re.escape, named), TAG]))

    def find(
        self, conversation: Conversation, rendering: Rendering, unwritten: Collection[Mark]
    ) -> Dropped | None:
        """The first real loss, else the first conventional one.

        `unwritten` is what the template leaves out of any conversation with this outline.
        """
        first = None
        for dropped in self._all(conversation, rendering, unwritten):
            if not dropped.is_convention:
                return dropped
            first = first or dropped
        return first

    def _all(
        self, conversation: Conversation, rendering: Rendering, unwritten: Collection[Mark]
    ) -> Iterator[Dropped]:
        messages, text = conversation.messages, rendering.text
        speakers = [i for i, each in enumerate(messages) if each.role in ("user", "assistant")]

        def dropped(what: str, index: int) -> Dropped:
            role = messages[index].role
            is_thought = what == _FIELDS["reasoning"] and role == "assistant"
            is_convention = is_thought and index in speakers[:-1]
            return Dropped(f"{what} of {described(index, role)}", is_convention)

        for mark in unwritten:
            yield dropped(_FIELDS[mark.field], mark.message)
        for index, message in enumerate(messages):
            stretches = rendering.stretches.get(index, ())
            own = "".join([text[start:stop] for start, stop in stretches])
            searched = own if own and message.role == "assistant" else text
            if not message.is_result and _has_other_part(message):
                yield dropped(describe_other_part(message.content), index)
            for what, content in _texts(message):
                if content in own or self._is_in(content, searched):
                    continue
                thought = _THROUGH_REASONING.match(content) if what == _FIELDS["text"] else None
                if thought and self._is_in(content[thought.end() :], searched):
                    what = _FIELDS["reasoning"] if message.role == "assistant" else what
                yield dropped(what, index)
            # Beside a text, a number is a score or the like. Elsewhere it is what the message says.
            numbered = _other_keys if message.says_nothing else _other_keys_of_calls
            for key, _ in numbered(message):
                if key not in self._keys_read and str(key) not in re.findall(r"\w+", own):
                    yield dropped(f"the key {key!r:.40}", index)
        for tool in conversation.tools or ():
            if not all(self._is_in(each, text) for each in _about(tool)):
                yield Dropped("the tools")

    def _is_in(self, content: str, text: str) -> bool:
        """A template may trim, quote or indent a text, or take it apart at tags such as <think>."""
        if content.strip() in text:
            return True
        squeezed = _squeezed(text)
        return all(
            any(_squeezed(spelling) in squeezed for spelling in _spellings(piece.strip()))
            for piece in self._separator.split(content)
        )


def described(index: int, role: str) -> str:
    return f"message {index + 1} ({role[:20]})"


def _has_other_part(message: Message) -> bool:
    return isinstance(message.content, list) and not all(map(is_text_part, message.content))


def _texts(message: Message) -> Iterator[tuple[str, str]]:
    """Each with what it is."""
    if isinstance(message.content, str):
        yield _FIELDS["text"], message.content
    else:
        parts = message.content if isinstance(message.content, list) else [message.content]
        for text in texts_in([part["text"] if is_text_part(part) else part for part in parts]):
            yield _FIELDS["text"], text
    if message.reasoning:
        yield _FIELDS["reasoning"], message.reasoning
    for call in message.calls:
        for text in texts_in([call["function"]["name"], call["function"]["arguments"]]):
            yield _FIELDS["call"], text
    for key, value in _other_keys(message):
        for text in texts_in(value):
            yield f"the key {key!r:.40}", text


def _other_keys(message: Message) -> Iterator[tuple[str, Any]]:
    """Those of a message and its calls that were not understood, each with its value."""
    yield from _other_keys_of_calls(message)
    for key, value in message.given.items():
        is_read = key in ("role", "content", "tool_calls") or value == message.reasoning
        if not (is_read or is_blank(value) or only_describes(key)):
            yield key, value


def _other_keys_of_calls(message: Message) -> Iterator[tuple[str, Any]]:
    for call in message.calls:
        for key, value in (call | call["function"]).items():
            if not (key in ("function", "arguments") or is_blank(value) or only_describes(key)):
                yield key, value


def _about(tool: Object) -> Iterator[str]:
    """Its name, its description and the names of its parameters."""
    function = tool["function"] if isinstance(tool.get("function"), dict) else tool
    yield from texts_in([function.get("name"), function.get("description")])
    for schema in function.values():
        if isinstance(schema, dict) and isinstance(schema.get("properties"), dict):
            yield from map(str, schema["properties"])


def _spellings(text: str) -> Iterator[str]:
    yield text
    yield json.dumps(text, ensure_ascii=False)[1:-1]
    yield json.dumps(text)[1:-1]
    yield repr(text)[1:-1]
    yield repr(f"{text}\"'")[1:-4]
    yield html.escape(text, quote=False).replace('"', "&#34;").replace("'", "&#39;")


def _squeezed(text: str) -> str:
    return "".join(text.split()).lower()
