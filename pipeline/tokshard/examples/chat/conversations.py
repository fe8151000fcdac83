"""Reads conversations in the forms that people have, and gives them OpenAI's form."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from tokshard.base.rows import InputRows
from tokshard.examples.chat.sandbox import Message
from tokshard.inputs.wanted import JSON_TEXT, json_key, tools_column
from tokshard.options.job import RowOptions

SHAREGPT_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "tool"), "tool"),
    "system": "system",
}
_USUAL_ROLES = frozenset(SHAREGPT_ROLES.values())


class BadConversationError(Exception):
    """Says why one row is bad."""


class Conversation(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None = None
    prompt_messages: int = 0
    """So many of the first messages have no loss, whatever their roles."""


def conversations(rows: InputRows, options: RowOptions) -> Iterator[Conversation | str]:
    """Each row's conversation, or why it is a bad row."""
    names = [options.chat] if options.chat else [*options.prompt_columns, options.completion_column]
    arrays = [rows.columns[json_key(name or "")] for name in (tools_column(options), *names)]
    readers = [_reader(array.type) for array in arrays]
    build = _from_messages if options.chat else _from_exchange
    for stored in zip(*map(_stored_values, arrays), strict=True):
        try:
            yield build(*[read(value) for read, value in zip(readers, stored, strict=True)])
        except BadConversationError as error:
            yield str(error)
        except RecursionError:
            yield "the conversation is nested too deeply"


def _stored_values(array: pa.Array) -> list[Any]:
    values: list[Any] = (array.flatten()[0] if array.type == JSON_TEXT else array).to_pylist()
    return values


def _reader(kind: pa.DataType) -> Callable[[Any], Any]:
    """Makes of a stored value what JSON would give, without the nulls that a struct has added."""
    if kind == JSON_TEXT or isinstance(kind, pa.JsonType):
        return lambda text: text and parse_json(text, "a value")
    if pa.types.is_struct(kind):
        fields = [(field.name, _reader(field.type)) for field in kind]
        return lambda value: (
            value and {n: read(value[n]) for n, read in fields if value[n] is not None}
        )
    if pa.types.is_map(kind):
        read_item = _reader(kind.item_type)
        return lambda pairs: None if pairs is None else {key: read_item(v) for key, v in pairs}
    if kind.num_fields:
        read_item = _reader(kind.field(0).type)
        return lambda items: items and list(map(read_item, items))
    if pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        return lambda value: None if value is None else str(value)
    return lambda value: value


def parse_json(text: str, what: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError) as error:
        why = "it has Python's single quotes" if text.lstrip("[{ ")[:1] == "'" else error
        raise BadConversationError(f"{what} is not valid JSON ({why})") from None


def _from_messages(tools: Any, value: Any) -> Conversation:
    if isinstance(value, str):
        value = parse_json(value, "the conversation") if value.strip() else None
    if not value:
        raise BadConversationError("the conversation is empty or missing")
    return Conversation(_messages(value), _tools(tools, is_sharegpt=_is_sharegpt(value[0])))


def _from_exchange(tools: Any, *values: Any) -> Conversation:
    *prompts, completion = values
    messages: list[Message] = []
    texts: list[str] = []
    for prompt in prompts:
        if isinstance(prompt, list):
            messages += _messages(prompt)
        elif prompt is not None and prompt != "":
            texts.append(_as_text(prompt, "a prompt"))
    if texts or not messages:
        messages.append({"role": "user", "content": "\n".join(texts)})
    if completion is None:
        raise BadConversationError("the completion is null or missing")
    if not isinstance(completion, list):
        completion = [{"role": "assistant", "content": _as_text(completion, "the completion")}]
    return Conversation(messages + _messages(completion), _tools(tools), len(messages))


def _as_text(value: Any, what: str) -> str:
    if not isinstance(value, str | int | float):
        raise BadConversationError(f"{what} is neither text nor a list of messages")
    return str(value)


def _is_sharegpt(message: Message) -> bool:
    return message.get("role") is None and "from" in message


def _messages(listed: Any) -> list[Message]:
    if not isinstance(listed, list):
        raise BadConversationError("the conversation is not a list of messages")
    messages: list[Message] = []
    for number, each in enumerate(listed, 1):
        if not isinstance(each, dict):
            raise BadConversationError(
                f"message {number} is not an object with a role and a content"
            )
        if None in each.values():
            each = {key: value for key, value in each.items() if value is not None}
        if not isinstance(each.get("role"), str):
            each = _from_sharegpt(each, number, messages)
        elif each["role"] not in _USUAL_ROLES and _plain(each["role"]) in _USUAL_ROLES:
            each = each | {"role": _plain(each["role"])}
        messages.append(each)
    return messages


def _plain(role: object) -> str:
    """A template would take "Assistant" for some other speaker, whose turns have no loss."""
    return str(role).strip().lower()


def _from_sharegpt(turn: Message, number: int, earlier: list[Message]) -> Message:
    speaker, value = _plain(turn.get("from")), turn.get("value")
    role = SHAREGPT_ROLES.get(speaker)
    if role is None or not isinstance(value, str):
        raise BadConversationError(
            f"message {number} has neither a role, nor a value from one of "
            f"{', '.join(SHAREGPT_ROLES)}"
        )
    message: Message = {"role": role, "content": value}
    # ShareGPT has no ids for its calls. Some templates want them, and nine characters long.
    if speaker == "function_call":
        parsed = parse_json(value, f"the call in message {number}")
        first = 1 + sum(len(each.get("tool_calls", ())) for each in earlier)
        calls = [
            {"id": f"call{count:05}", "type": "function", "function": function}
            for count, function in enumerate(
                parsed if isinstance(parsed, list) else [parsed], first
            )
        ]
        message |= {"content": "", "tool_calls": calls}
    elif role == "tool" and earlier and earlier[-1].get("tool_calls"):
        message["tool_call_id"] = earlier[-1]["tool_calls"][0].get("id")
    return message | ({"weight": 0} if turn.get("weight") == 0 else {})


def _tools(value: Any, *, is_sharegpt: bool = False) -> list[Any] | None:
    if isinstance(value, str):
        value = parse_json(value, "the list of tools") if value.strip() else None
    if not value:
        return None
    if isinstance(value, list):
        value = [parse_json(tool, "a tool") if isinstance(tool, str) else tool for tool in value]
    if not isinstance(value, list) or not all(isinstance(tool, dict) for tool in value):
        raise BadConversationError("the tools are not a list of objects")
    if is_sharegpt:
        return [e if "function" in e else {"type": "function", "function": e} for e in value]
    return value


def with_arguments_as(form: type, message: Message) -> Message:
    """The message, with the arguments of its calls as a `str` of JSON or as a `dict`."""

    def converted(holder: Any) -> Any:
        if not isinstance(holder, dict):
            return holder
        if "function" in holder:
            return holder | {"function": converted(holder["function"])}
        arguments = holder.get("arguments")
        if form is str and isinstance(arguments, dict | list):
            return holder | {"arguments": json.dumps(arguments, ensure_ascii=False)}
        if form is dict and isinstance(arguments, str):
            return holder | {
                "arguments": parse_json(arguments.strip() or "{}", "a call's arguments")
            }
        return holder

    calls = message.get("tool_calls")
    return (
        message | {"tool_calls": list(map(converted, calls))}
        if isinstance(calls, list)
        else message
    )


def with_content_as(form: type, message: Message) -> Message:
    """The message, with its content as a `str` or as a `list` of parts."""
    content = message.get("content")
    if form is list and isinstance(content, str):
        return message | {"content": [{"type": "text", "text": content}]}
    if form is not str or not isinstance(content, list):
        return message
    texts = [part.get("text") if isinstance(part, dict) else None for part in content]
    if all(isinstance(text, str) for text in texts):
        return message | {"content": "".join(map(str, texts))}
    if message["role"] == "tool":  # A result may be any JSON.
        return message
    raise BadConversationError("a content part is not text, and the template takes only text")
