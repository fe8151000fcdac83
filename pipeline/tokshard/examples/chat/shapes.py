"""Takes a conversation apart into its *shape*, which many rows share, and its texts.

The shape is all that a template can know without looking into a text: who speaks, and which keys
are there. A tool's description and a call's arguments are not taken apart. They can only be written
whole, as JSON.
"""

import enum
import re
from collections.abc import Hashable
from itertools import count
from typing import Any

from tokshard.examples.chat.conversations import Conversation
from tokshard.examples.chat.messages import REASONING_KEYS, Message
from tokshard.examples.chat.renderer import TemplateInput
from tokshard.examples.chat.symbols import Path, Proof, SymbolicDict, SymbolicJson
from tokshard.examples.chat.values import Object

THOUGHT = "<think>{}</think>{}"
"""An answer in this form is two texts."""
_THOUGHT = re.compile(THOUGHT.format("(.*?)", "(.*)"), re.DOTALL)
_FIXED_KEYS = {"role", "type"}
_MESSAGE_KEYS = {"role", "content", "tool_calls", "tool_call_id", "name", "weight", *REASONING_KEYS}
_CALL_KEYS, _FUNCTION_KEYS = {"id", "type", "function"}, {"name", "arguments"}


class _Hole(enum.IntEnum):
    TEXT, THOUGHT, JSON = range(3)


def is_thought(content: Any) -> bool:
    return isinstance(content, str) and _THOUGHT.match(content) is not None


def may_be_spliced(conversation: Conversation) -> bool:
    """Whether a made-up conversation with the same outline shows all that may be dropped."""
    is_usual = not conversation.variables and not conversation.is_text
    return is_usual and all(map(_has_usual_keys, conversation.messages))


def _has_usual_keys(message: Message) -> bool:
    given = message.given
    if type(message.content) is str and len(given) == 2 and "content" in given and "role" in given:
        return not message.calls or all(map(_is_usual_call, message.calls))
    return (
        isinstance(message.content, str | None)
        and given.keys() <= _MESSAGE_KEYS
        and all(given[key] == message.reasoning for key in REASONING_KEYS if key in given)
        and all(map(_is_usual_call, message.calls))
    )


def _is_usual_call(call: Object) -> bool:
    return call.keys() <= _CALL_KEYS and call["function"].keys() == _FUNCTION_KEYS


def taken_apart(given: TemplateInput) -> tuple[Hashable, list[str]]:
    """The shape, and the texts in the order in which `with_symbols` numbers them."""
    texts: list[str] = []
    messages = tuple([_shape(each, texts, each["role"] == "assistant") for each in given.messages])
    return (messages, tuple(map(_shape_of_tool, given.tools or ()))), texts


def _shape(fields: Object, texts: list[str], is_answer: bool) -> Hashable:
    shape: list[tuple[str, Any]] = []
    for key, value in fields.items():
        kind = type(value)
        if kind is str and value and key not in _FIXED_KEYS:
            if is_answer and key == "content" and (thought := _THOUGHT.match(value)):
                texts += thought.groups()
                shape.append((key, _Hole.THOUGHT))
            else:
                texts.append(value)
                shape.append((key, _Hole.TEXT))
        elif key in ("tool_calls", "content") and kind is list:
            shape.append((key, (list, *[_shape(each, texts, False) for each in value])))
        elif key == "function":
            shape.append((key, (dict, _shape(value, texts, False))))
        elif kind is dict and value:
            shape.append((key, _Hole.JSON))
        else:
            shape.append((key, repr(value)))
    return tuple(shape)


def _shape_of_tool(tool: Object) -> bool:
    """Whether it is a function in OpenAI's wrapping."""
    function = tool.get("function")
    is_wrapped = len(tool) == 2 and tool.get("type") == "function" and type(function) is dict
    return is_wrapped and bool(function)


def with_symbols(example: TemplateInput, proof: Proof) -> TemplateInput:
    """What stands for every conversation that has the shape of the example."""
    numbers = count()

    def symbolic(fields: Object, shape: Any, path: Path) -> Object:
        holes = {key: filled(fields[key], each, (*path, key)) for key, each in shape}
        return SymbolicDict(holes)

    def filled(value: Any, shape: Any, path: Path) -> Any:
        if shape is _Hole.TEXT:
            return proof.found_at(path, proof.symbol("{}", next(numbers)))
        if shape is _Hole.THOUGHT:
            return proof.symbol(THOUGHT, next(numbers), next(numbers))
        if shape is _Hole.JSON:
            return proof.found_at(path, SymbolicJson())
        if type(shape) is str:
            return value
        if shape[0] is dict:
            return proof.found_at(path, symbolic(value, shape[1], path))
        items = enumerate(zip(value, shape[1:], strict=True))
        return proof.found_at(path, [filled(v, (dict, s), (*path, n)) for n, (v, s) in items])

    def tool(is_wrapped: bool, path: Path) -> Any:
        if not is_wrapped:
            return proof.found_at(path, SymbolicJson())
        function = proof.found_at((*path, "function"), SymbolicJson())
        return proof.found_at(path, SymbolicDict(type="function", function=function))

    shape: Any
    shape, texts = taken_apart(example)
    proof.texts = len(texts)
    of_messages, of_tools = shape
    messages = [symbolic(each, of_messages[n], (0, n)) for n, each in enumerate(example.messages)]
    tools = proof.found_at((1,), [tool(each, (1, n)) for n, each in enumerate(of_tools)])
    return TemplateInput(messages, tools or None, example.variables)
