"""Puts a row's conversation together from its columns."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tokshard.base.rows import InputRows
from tokshard.examples.chat.calls import read_tools
from tokshard.examples.chat.context import Context, context_columns
from tokshard.examples.chat.messages import Message, has_role, is_text_part, read_messages
from tokshard.examples.chat.stored import values_of
from tokshard.examples.chat.values import BadConversationError, Object, as_list, is_blank
from tokshard.inputs.wanted import json_key
from tokshard.options.job import RowOptions


class Conversation(NamedTuple):
    messages: list[Message]
    tools: list[Object] | None = None
    variables: Object = {}
    """For the template, besides those of the job."""
    is_text: bool = False
    """The messages are the pieces of one text, which no template is applied to."""


def read_each(
    rows: InputRows, options: RowOptions, names: Sequence[str], build: Callable[..., Any]
) -> Iterator[Any]:
    """For each row, `build(context, *values)` of the columns with these names, or why it is bad."""
    columns = [
        name and rows.columns[json_key(name)] for name in (*context_columns(options), *names)
    ]
    try:
        values = [values_of(each) if each else [None] * len(rows) for each in columns]
    except (BadConversationError, RecursionError) as error:
        if len(rows) == 1:
            yield _why_bad(error)
        else:  # Each half is tried apart, until the bad row is alone.
            for half in np.array_split(np.arange(len(rows)), 2):
                yield from read_each(rows.take(half), options, names, build)
        return
    width = len(Context._fields)
    for row in zip(map(Context, *values[:width]), *values[width:], strict=True):
        try:
            yield build(*row)
        except (BadConversationError, RecursionError) as error:
            yield _why_bad(error)


def _why_bad(error: Exception) -> str:
    is_too_deep = isinstance(error, RecursionError)
    return "the conversation is nested too deeply" if is_too_deep else str(error)


def conversations(rows: InputRows, options: RowOptions) -> Iterator[Conversation | str]:
    """Each row's conversation, or why it is a bad row."""
    if options.chat:
        return read_each(rows, options, [options.chat], from_messages)
    names = [options.completion_column or "", *options.prompt_columns]
    return read_each(rows, options, names, from_exchange)


def from_messages(context: Context, value: Any) -> Conversation:
    if isinstance(value, dict) and all(isinstance(each, list) for each in value.values()):
        value = _transposed(value)
    listed = as_list(value, "the conversation")
    if not listed:
        raise BadConversationError("the conversation is empty or missing")
    return in_context(context, read_messages(listed), listed)


def from_exchange(context: Context, completion: Any, *prompts: Any) -> Conversation:
    if completion is None:
        raise BadConversationError("the completion is null or missing")
    prompt = prompt_messages(prompts)
    messages = answered(prompt, spoken_by("assistant", completion, "the completion"))
    if context.history:  # Its exchanges must not stand in for the row's own.
        check_answer(messages)
    return in_context(context, messages, prompt)


def prompts(rows: InputRows, options: RowOptions) -> Iterator[Conversation | str]:
    """Like `conversations`, but each without a last turn of the assistant."""
    if options.chat is None and options.completion_column is None:
        return read_each(rows, options, options.prompt_columns, _from_prompt)
    if options.chat is None:
        names = [options.completion_column or "", *options.prompt_columns]
        return read_each(rows, options, names, _from_unanswered_exchange)
    return read_each(rows, options, [options.chat], lambda *row: _unanswered(from_messages(*row)))


def _from_prompt(context: Context, *values: Any) -> Conversation:
    prompt = prompt_messages(values)
    check_prompt(messages := read_messages(prompt))
    return _unanswered(in_context(context, messages, prompt))


def _from_unanswered_exchange(context: Context, completion: Any, *values: Any) -> Conversation:
    if isinstance(completion, list):  # It may have further messages before its last answer.
        return _unanswered(from_exchange(context, completion, *values))
    return _from_prompt(context, *values)


def _unanswered(conversation: Conversation) -> Conversation:
    while conversation.messages and conversation.messages[-1].role == "assistant":
        conversation.messages.pop()
    return conversation


def prompt_messages(prompts: Sequence[Any]) -> list[Any]:
    """The messages among the values of `--prompt-columns`, and then one of all their texts."""
    listed: list[Any] = []
    texts = []
    for prompt in prompts:
        if isinstance(prompt, list | dict):
            listed += spoken_by("user", prompt, "a prompt")
        elif prompt is not None and prompt != "":
            texts.append(_as_text(prompt, "a prompt"))
    if texts or not listed:
        listed.append({"role": "user", "content": "\n".join(texts)})
    return listed


def spoken_by(role: str, value: Any, what: str) -> list[Any]:
    """The messages of a value that is a text, its parts, one message or a list of them."""
    if not isinstance(value, list | dict):
        return [{"role": role, "content": _as_text(value, what)}]
    if value and isinstance(value, list) and all(map(_is_only_a_part, value)):
        return [{"role": role, "content": value}]
    if not all(map(has_role, as_list(value, what))):
        keys = ", ".join(map(str, value)) if isinstance(value, dict) else None
        hint = "" if keys is None else f". Its keys are: {keys:.200}"
        raise BadConversationError(f"{what} is neither text nor messages that have roles{hint}")
    return as_list(value, what)


def _is_only_a_part(value: Any) -> bool:
    return is_text_part(value) and not has_role(value)


def answered(prompt: list[Any], completion: list[Any]) -> list[Message]:
    """The messages of both, with no loss on the prompt's. A completion may repeat the prompt."""
    asked, messages = read_messages(prompt), read_messages(completion)
    end = _end_of_repeat(asked, messages)
    if end is None:
        if messages and asked[-1].role == "user" and messages[0].role in ("system", "user"):
            raise BadConversationError("the answer begins with a prompt that is not the row's own")
        end = len(asked)
        is_plain = all(each.role != "tool" and not each.calls for each in messages)
        messages = asked + messages if is_plain else read_messages(prompt + completion)
    for message in messages[:end]:
        message.has_loss = False
    return messages


def _end_of_repeat(prompt: list[Message], messages: list[Message]) -> int | None:
    """Where the prompt ends, if the messages hold all of it."""
    if len(messages) <= len(prompt):
        return None
    wanted, said = (list(map(_gist, each)) for each in (prompt, messages))
    starts = range(len(said) - len(wanted)) if messages[0].role != "assistant" else [0]
    for start in starts:
        if said[start] == wanted[0] and said[start : start + len(wanted)] == wanted:
            return start + len(wanted)
    return None


def _gist(message: Message) -> tuple[str, Any]:
    content = message.content
    return message.role, content.strip() if isinstance(content, str) else content


def in_context(context: Context, messages: list[Message], given: list[Any]) -> Conversation:
    """Adds the system prompt, history and tools. `given` shows the form that the row is in."""
    if not any(context):
        return Conversation(messages)
    if context.history is not None:
        messages = _with_history(messages, context.history)
    if not is_blank(context.system):
        messages = _with_system(messages, context.system)
    is_sharegpt = isinstance(given[0], dict) and given[0].get("role") is None
    tools = read_tools(context.tools, are_functions=is_sharegpt)
    if context.functions is not None:
        tools += [e for e in read_tools(context.functions, are_functions=True) if e not in tools]
    variables = {} if context.variables is None else _variables(context.variables)
    return Conversation(messages, tools or None, variables)


def _with_history(messages: list[Message], value: Any) -> list[Message]:
    try:
        history = read_messages(as_list(value, "the value"))
    except BadConversationError as error:
        raise BadConversationError(
            f"in the history, {error}. If that column holds no exchanges, pass --history-column ''"
        ) from None
    if not history or _end_of_repeat(history, messages) is not None:
        return messages
    start = int(messages[0].role == "system")
    return messages[:start] + history + messages[start:]


def _with_system(messages: list[Message], value: Any) -> list[Message]:
    system = read_messages(spoken_by("system", value, "the system prompt"))
    if messages[0].role != "system" or messages[0].says_nothing:
        return system + messages[messages[0].role == "system" :]
    if _end_of_repeat(system, messages) is None:
        raise BadConversationError(
            "the row has two system prompts: one in a column, and another in its messages. "
            "To use only that of the messages, pass --system-column ''"
        )
    return messages


def _variables(value: Any) -> Object:
    first, *others = as_list(value, "chat_template_kwargs") or [{}]
    if others or not isinstance(first, dict):
        raise BadConversationError("chat_template_kwargs is not an object")
    return first


def check_prompt(messages: list[Message]) -> None:
    """Raises BadConversationError unless a user says something, or else a system prompt."""
    asking = [each for each in messages if each.role == "user"]
    asking = asking or [each for each in messages if each.role != "assistant"]
    if all(each.says_nothing for each in asking):
        raise BadConversationError(f"the row has no prompt{_keys_of(asking)}")


def check_answer(messages: list[Message]) -> None:
    """Raises BadConversationError unless the assistant answers a prompt."""
    check_prompt(messages)
    first = next(index for index, each in enumerate(messages) if each.role != "assistant")
    answers = [each for each in messages[first:] if each.role == "assistant"]
    # An empty completion is no answer, whatever the assistant says inside the prompt.
    answers = [each for each in answers if each.has_loss] or answers
    if all(each.says_nothing for each in answers):
        hint = _keys_of(answers) if answers else ". For prompts alone, pass --generation-prompt"
        raise BadConversationError(f"the row has no answer of the assistant{hint}")


def _keys_of(silent: list[Message]) -> str:
    keys = {str(key) for each in silent for key in each.given} - {"role", "content"}
    return f": the text is empty, beside the keys {', '.join(sorted(keys)):.200}" if keys else ""


def _as_text(value: Any, what: str) -> str:
    if not isinstance(value, str | int | float):
        raise BadConversationError(f"{what} is neither text nor messages")
    return str(value)


def _transposed(lists: Object) -> list[Object]:
    """`datasets` stores a sequence of objects as an object of lists."""
    if len(set(map(len, lists.values()))) > 1:
        raise BadConversationError("the conversation is an object of lists of unequal lengths")
    return [dict(zip(lists, each, strict=True)) for each in zip(*lists.values(), strict=True)]
