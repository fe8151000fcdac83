"""Reads tool calls and lists of tools, and gives them OpenAI's form."""

import json
import re
from typing import Any

from tokshard.examples.chat.values import BadConversationError, Object, as_list, parse_json

_ARGUMENTS_KEYS = ("arguments", "parameters", "args", "kwargs", "input")
_LEADING_THOUGHT = re.compile(r"\s*<think>(.*?)</think>", re.DOTALL)
_CALL_TAG = re.compile("</?tool_call>")


def read_calls(value: Any, number: int) -> list[Object]:
    """The calls of the message with this number. Those in OpenAI's form stay as they are."""
    what = f"a call in message {number}"
    return [_read_call(each, what) for each in as_list(value, what)]


def read_spelled_calls(text: str, number: int) -> tuple[str | None, list[Object]]:
    """The reasoning and the calls of a message whose whole text is its calls, as in ShareGPT."""
    thought = _LEADING_THOUGHT.match(text)
    rest = text[thought.end() if thought else 0 :].strip()
    spelled = _CALL_TAG.split(rest) if _CALL_TAG.match(rest) else [rest]
    calls = [call for each in spelled for call in read_calls(each, number)]
    return thought[1].strip("\n") if thought else None, calls


def _read_call(call: Any, what: str) -> Object:
    if isinstance(call, str):
        call = parse_json(call, what)
    function = call.get("function", call) if isinstance(call, dict) else None
    if isinstance(function, str):
        function = parse_json(function, what)
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise BadConversationError(f"{what} is not an object with a name and arguments")
    if "function" not in call:
        function = {key: value for key, value in call.items() if key not in ("id", "type")}
        call = ({"id": call["id"]} if "id" in call else {}) | {"type": "function"}
    if not function.get("arguments"):
        key = next((key for key in _ARGUMENTS_KEYS if function.get(key)), None)
        if key or function.get("arguments") is None:
            function = dict(function)
            function["arguments"] = function.pop(key, {})
    return {**call, "function": function}


def with_arguments_as(form: type, call: Object) -> Object:
    """The call, with its arguments as a `str` of JSON or as a `dict`."""
    arguments = call["function"]["arguments"]
    if form is str and not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    elif form is dict and isinstance(arguments, str):
        arguments = parse_json(arguments.strip() or "{}", "the text of a call's arguments")
    return call | {"function": call["function"] | {"arguments": arguments}}


def read_tools(value: Any, *, are_functions: bool) -> list[Object]:
    """`are_functions` says that the form lists bare functions, which OpenAI's form wraps."""
    listed = as_list(value, "the list of tools")
    tools = [parse_json(tool, "a tool") if isinstance(tool, str) else tool for tool in listed]
    if not all(isinstance(tool, dict) for tool in tools):
        raise BadConversationError("the tools are not a list of objects")
    if are_functions:
        return [e if "function" in e else {"type": "function", "function": e} for e in tools]
    return tools
