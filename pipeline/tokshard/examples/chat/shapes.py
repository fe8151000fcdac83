"""Takes a conversation apart into its *shape*, which many rows share, and its texts.

The shape is all that a template can know without looking into a text: who speaks, and which keys
are there. A tool's description and a call's arguments are not taken apart. They can only be written
whole, as JSON.
"""

import re
from collections.abc import Hashable
from itertools import count
from typing import Any

from tokshard.examples.chat.conversations import Conversation
from tokshard.examples.chat.messages import REASONING_KEYS, Message, is_text_part
from tokshard.examples.chat.renderer import TemplateInput
from tokshard.examples.chat.symbols import Path, Proof, SymbolicDict, SymbolicJson
from tokshard.examples.chat.values import Object

THOUGHT = "<think>{}</think>{}"
"""An answer in this form is two texts."""
_THOUGHT = re.compile(THOUGHT.format("(.*?)", "(.*)"), re.DOTALL)
_READ_KEYS = {"role", "content", "tool_calls", *REASONING_KEYS}
"""Their values are in the fields of a `Message`."""
_OTHER_KEYS = {"tool_call_id", "name", "weight"}
_CALL_KEYS, _FUNCTION_KEYS = {"id", "type", "function"}, {"name", "arguments"}
# What a shape has in the place of a value. Any other value is there as its `repr`.
_TEXT, _TWO_TEXTS, _ONE_PART, _OBJECT = range(4)

_TEXTS, _CALLS, _TOOLS = range(3)
"""A `Path` starts with one of these indexes into `json_originals`."""


class NoShapeError(Exception):
    """The template may drop something of this conversation that a made-up one would not show."""


def is_thought(content: Any) -> bool:
    return isinstance(content, str) and _THOUGHT.match(content) is not None


def taken_apart(conversation: Conversation, *, has_parts: bool) -> tuple[Hashable, list[str]]:
    """The shape of a fitted conversation, and its texts in the order that `with_symbols` follows.

    `has_parts` says that the template takes each content as a list of parts.
    """
    if conversation.variables or conversation.is_text:
        raise NoShapeError
    shape: list[Hashable] = []
    texts: list[str] = []
    for message in conversation.messages:
        content, given = message.content, message.given
        if type(content) is str and content and not content.startswith("<think>"):
            texts.append(content)
            shape += message.role, message.has_loss, _TEXT
        else:
            shape += message.role, message.has_loss, _shape_of_content(message, texts, has_parts)
        is_plain = len(given) == 2 and "content" in given and "role" in given
        if not is_plain or message.calls or message.reasoning is not None:
            shape.append(_shape_of_the_rest(message, texts))
    return (*shape, *map(_is_wrapped, conversation.tools or ())), texts


def _shape_of_value(value: Any, texts: list[str]) -> Hashable:
    if type(value) is str and value:
        texts.append(value)
        return _TEXT
    if isinstance(value, list | dict) and value:
        raise NoShapeError
    return repr(value)


def _shape_of_content(message: Message, texts: list[str], has_parts: bool) -> Hashable:
    content = message.content
    if has_parts and type(content) is list and len(content) == 1:
        if not is_text_part(content[0]) or len(content[0]) > 2:
            raise NoShapeError
        return _ONE_PART, _shape_of_value(content[0]["text"], texts)
    if message.role == "assistant" and type(content) is str and (found := _THOUGHT.match(content)):
        texts += found.groups()
        return _TWO_TEXTS
    if not isinstance(content, str | None):
        raise NoShapeError
    return _shape_of_value(content, texts)


def _shape_of_the_rest(message: Message, texts: list[str]) -> Hashable:
    shape: list[Hashable] = [*message.given, _shape_of_value(message.reasoning, texts)]
    for key, value in message.given.items():
        if key in _OTHER_KEYS:
            shape.append(_shape_of_value(value, texts))
        elif key not in _READ_KEYS or (key in REASONING_KEYS and value != message.reasoning):
            raise NoShapeError
    for call in message.calls:
        function = call["function"]
        if not call.keys() <= _CALL_KEYS or function.keys() != _FUNCTION_KEYS:
            raise NoShapeError
        arguments = function["arguments"]
        shape += (
            tuple(call),
            repr(call.get("type")),
            _shape_of_value(call.get("id"), texts),
            _shape_of_value(function["name"], texts),
            _OBJECT if type(arguments) is dict and arguments else _shape_of_value(arguments, texts),
        )
    return tuple(shape)


def _is_wrapped(tool: Object) -> bool:
    """Whether it is a function in OpenAI's wrapping."""
    function = tool.get("function")
    is_wrapped = len(tool) == 2 and tool.get("type") == "function" and type(function) is dict
    return is_wrapped and bool(function)


def json_originals(conversation: Conversation, texts: list[str]) -> tuple[Any, ...]:
    """All that a template may write as JSON."""
    return texts, [each.calls for each in conversation.messages], conversation.tools


def with_symbols(example: Conversation, proof: Proof) -> TemplateInput:
    """What stands for every conversation that has the shape of the example."""
    numbers = count()

    def text(value: Any) -> Any:
        if type(value) is not str or not value:
            return value
        number = next(numbers)
        return proof.found_at((_TEXTS, number), proof.symbol("{}", number))

    def content_of(message: Message) -> Any:
        if type(message.content) is list:
            return [SymbolicDict(type="text", text=text(message.content[0]["text"]))]
        if message.role == "assistant" and is_thought(message.content):
            return proof.symbol(THOUGHT, next(numbers), next(numbers))
        return text(message.content)

    def call(given: Object, path: Path) -> Any:
        fields = given | {"id": text(given["id"])} if "id" in given else given
        name, arguments = text(given["function"]["name"]), text(given["function"]["arguments"])
        if type(arguments) is dict and arguments:
            arguments = proof.found_at((*path, "function", "arguments"), SymbolicJson())
        function = proof.found_at((*path, "function"), SymbolicDict(name=name, arguments=arguments))
        return proof.found_at(path, SymbolicDict(fields, function=function))

    def message(index: int, real: Message) -> Object:
        content, reasoning = content_of(real), text(real.reasoning)
        given = {key: reasoning for key in REASONING_KEYS if key in real.given}
        given |= {key: text(value) for key, value in real.given.items() if key in _OTHER_KEYS}
        calls = [call(each, (_CALLS, index, n)) for n, each in enumerate(real.calls)]
        proof.found_at((_CALLS, index), calls)
        symbolic = Message(real.role, content, reasoning, calls, given=given)
        return SymbolicDict(symbolic.for_template())

    def tool(given: Object, path: Path) -> Any:
        if not _is_wrapped(given):
            return proof.found_at(path, SymbolicJson())
        function = proof.found_at((*path, "function"), SymbolicJson())
        return proof.found_at(path, SymbolicDict(type="function", function=function))

    messages = [message(index, each) for index, each in enumerate(example.messages)]
    tools = [tool(each, (_TOOLS, n)) for n, each in enumerate(example.tools or ())]
    proof.texts = next(numbers)
    return TemplateInput(messages, proof.found_at((_TOOLS,), tools) or None, {})
