"""Notices when a template leaves out some of a conversation, as many do without a word."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tokshard.examples.chat.conversations import Conversation
from tokshard.examples.chat.sandbox import Message, Rendering

_WORD = re.compile(r"\w+")
_TAG = re.compile(r"<[^<>\s]+>")


def dropped_content(conversation: Conversation, rendering: Rendering) -> str | None:
    """Describes the first thing that the text lacks, if there is any."""
    text = rendering.text
    for index, message in enumerate(conversation.messages):
        own = text
        if message["role"] == "assistant" and index in rendering.stretches:
            own = "".join(text[start:stop] for start, stop in rendering.stretches[index])
        for what, content in _contents(message):
            if not _is_in(content, own):
                return f"{what} of {described(index, message['role'])}"
        names = [_function_of(call).get("name") for call in _listed(message.get("tool_calls"))]
        if any(own.count(name) < names.count(name) for name in names if isinstance(name, str)):
            return f"a tool call of {described(index, message['role'])}"
    for function in map(_function_of, conversation.tools or ()):
        if not all(_is_in(function.get(key), text) for key in ("name", "description")):
            return "the tools"
    return None


def described(index: int, role: str) -> str:
    return f"message {index + 1} ({role[:20]})"


def _contents(message: Message) -> Iterator[tuple[str, Any]]:
    yield "the text", message.get("content")
    for part in _listed(message.get("content")):
        yield "the text", part.get("text")
    for key in ("reasoning_content", "thinking", "reasoning"):
        yield "the reasoning", message.get(key)


def _is_in(content: Any, text: str) -> bool:
    """A template may trim a text, quote it as JSON, or take it apart at tags such as <think>."""
    if not isinstance(content, str) or (content := content.strip()) in text:
        return True
    if any(json.dumps(content, ensure_ascii=each)[1:-1] in text for each in (False, True)):
        return True
    words = set(_WORD.findall(_TAG.sub(" ", content)))
    return words <= set(_WORD.findall(text)) and (bool(words) or bool(_TAG.search(content)))


def _listed(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _function_of(holder: dict[str, Any]) -> dict[str, Any]:
    function = holder.get("function")
    return function if isinstance(function, dict) else holder
