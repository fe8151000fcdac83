"""Reads a list of messages, in any of the forms that people have, into `Message`s.

Nothing is thrown away here. A key that is not understood stays in `Message.given`, where a template
may read it, and `dropped` notices if none does.
"""

import re
from collections.abc import Iterator
from types import NoneType
from typing import Any

import msgspec

from tokshard.examples.chat.calls import read_calls, read_spelled_calls
from tokshard.examples.chat.values import BadConversationError, Object, is_blank

ROLES = {
    "system": "system",
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bot", "chatbot", "ai"), "assistant"),
    **dict.fromkeys(("tool", "observation", "function", "tool_response", "tool_result"), "tool"),
    **dict.fromkeys(("function_response", "function-response"), "tool"),
}
"""By each spelling, in lower case, the role that templates know."""
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_CALLERS = ("function_call", "function-call", "tool_call", "tool_calls")
"""The roles of an assistant's message whose content is its calls."""
_ROLE_KEYS = ("role", "from", "speaker")
_CONTENT_KEYS = ("content", "value", "text", "parts", "refusal")
_CALL_KEYS = ("tool_calls", "function_call", "function_calls", "tool_call")
_ROLES_IN_PAIRS = ROLES | {
    **dict.fromkeys(("input", "question", "prompt", "query", "instruction"), "user"),
    **dict.fromkeys(("output", "answer", "response", "completion"), "assistant"),
}
_LOSS_KEYS = {
    **dict.fromkeys(("weight", "loss", "loss_mask", "loss_weight", "loss_scale"), True),
    **dict.fromkeys(("train", "trainable", "training", "learn"), True),
    "masked": False,
}
"""By each flag, the value with which a message has loss."""
_LIKE_A_LOSS_KEY = re.compile("(?i:(?:^|[_-])(?:loss|train|mask))|Loss|Train|Mask")
_LIKE_A_LOSS_FLAG = re.compile("(?i)ignor|skip|exclud|supervis|learn|weight|label")
"""These are only suspect if their value is one of `_TRUTHS`."""
_DESCRIBING_KEY = re.compile(
    r"(?i)name|index|logprobs|cache_control|\w*signature|(?:\w*_)?(?:u?u?ids?|time|timestamp|date|"
    r"at|created|lang|language|model|source|type|status|meta|metadata|finish_reason|annotations|"
    r"citations)"
)
_PART_KEYS = ("text", "value", "content", "thinking")
_TRUTHS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}
_PLAIN_KEYS = {"role", "content"}
_OPENAI_KEYS = {*_PLAIN_KEYS, "tool_calls", "tool_call_id", "name", "reasoning_content"}


class Message(msgspec.Struct, gc=False):
    role: str
    """One of the values of `ROLES`, or a role that only some templates know."""
    content: Any = None
    """A text or a list of parts. A tool's result may be any JSON. None if it is missing."""
    reasoning: str | None = None
    calls: list[Object] = []
    has_loss: bool = True
    """Whether the data allows loss on it, if it is the assistant's."""
    given: Object = {}
    """Its keys in their order, but for other spellings of the fields above."""

    @property
    def is_result(self) -> bool:
        """Some templates have a role of their own for a tool."""
        return self.role in ("tool", "ipython", "environment")

    @property
    def has_text(self) -> bool:
        if not isinstance(self.content, list):
            return not is_blank(self.content)
        return not all(is_blank(p["text"] if is_text_part(p) else p) for p in self.content)

    @property
    def says_nothing(self) -> bool:
        return not self.has_text and not self.calls and is_blank(self.reasoning)

    def for_template(self) -> Object:
        """As `transformers` hands it over. Templates know the reasoning by different names."""
        fields = self.given | {"role": self.role, "content": self.content}
        if self.content is None:
            del fields["content"]
        if self.calls:
            fields["tool_calls"] = self.calls
        if self.reasoning is not None:
            fields = {"thinking": self.reasoning} | fields | {"reasoning_content": self.reasoning}
        return fields


def is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and type(part.get("text")) is str


def only_describes(key: Any) -> bool:
    """Whether a key of a message, a part or a call holds an id, a time, a flag or the like."""
    return key in _LOSS_KEYS or _DESCRIBING_KEY.fullmatch(str(key)) is not None


def has_role(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return value.get("role") is not None or any(value.get(key) is not None for key in _ROLE_KEYS)


def is_usual_message(value: Any) -> bool:
    """Tells a message from other JSON that an answer may spell, such as `{"from": "Oslo"}`."""
    if not has_role(value):
        return False
    speaker = str(_take(dict(value), _ROLE_KEYS)).strip().lower()
    return speaker in (*ROLES, *_CALLERS) and any(k in value for k in _CONTENT_KEYS + _CALL_KEYS)


def read_messages(listed: list[Any]) -> list[Message]:
    """Raises BadConversationError."""
    reader = _Reader()
    if type(next(iter(listed), None)) is list and _are_roles_and_texts(listed):
        listed = [{"role": role, "content": content} for role, content in listed]
    for number, item in enumerate(listed, 1):
        if type(item) is dict and item.keys() == _PLAIN_KEYS and _is_plain(item):
            reader.messages.append(Message(item["role"], item["content"], given=item))
        elif type(item) is dict and _is_in_openai_form(item):
            reader.add_in_openai_form(item, number)
        elif has_role(item):
            reader.add(item, number)
        else:
            for fields in _messages_of_pair(item, number):
                reader.add(fields, number)
    return reader.messages


def _are_roles_and_texts(listed: list[Any]) -> bool:
    """Tells `[["user", "Why?"], ["assistant", "Because."]]` from a list of exchanges."""
    if not all(isinstance(each, list) and len(each) == 2 for each in listed):
        return False
    roles = {ROLES.get(str(first).strip().lower()) for first, _ in listed}
    return None not in roles and {"user", "assistant"} <= roles


def _is_plain(message: Object) -> bool:
    """Most messages are, and need no closer look."""
    return message["role"] in ("system", "user", "assistant") and type(message["content"]) is str


def _is_in_openai_form(message: Object) -> bool:
    """Whether it has no other spellings, no flags and no parts. Most calls and results are."""
    return (
        message.keys() <= _OPENAI_KEYS
        and message.get("role") in ("assistant", "tool")
        and type(message.get("content")) in (str, NoneType)
    )


class _Reader:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._calls_read = 0
        self._unanswered: list[Object] = []
        """The latest calls that no result has followed yet."""
        self._made_ids = False

    def add_in_openai_form(self, given: Object, number: int) -> None:
        """Gives what `add` gives, sooner."""
        fields = {key: value for key, value in given.items() if value is not None}
        message = Message(fields["role"], fields.get("content"), given=fields)
        if "reasoning_content" in fields:
            message.reasoning = _reasoning(fields, number)
        if calls := fields.get("tool_calls"):
            message.calls = read_calls(calls, number)
        if not message.calls:
            fields.pop("tool_calls", None)
        self._link(message, is_openai=True)
        self.messages.append(message)

    def add(self, given: Object, number: int) -> None:
        fields = {key: value for key, value in given.items() if value is not None}
        speaker = _take(fields, _ROLE_KEYS)
        if not isinstance(speaker, str):
            raise BadConversationError(f"the role of message {number} is not text")
        spelling = speaker.strip().lower()
        message = Message(ROLES.get(spelling, speaker), _take(fields, _CONTENT_KEYS), given=fields)
        if not fields.keys().isdisjoint(REASONING_KEYS):
            message.reasoning = _reasoning(fields, number)
        if calls := _take(fields, _CALL_KEYS):
            message.calls = read_calls(calls, number)
        if not message.calls:  # Some templates only ask whether the key is there.
            fields.pop("tool_calls", None)
        if spelling in _CALLERS:
            _read_content_as_calls(message, number)
        elif not message.is_result:
            results = _read_content(message, number)
            for result in results:
                self.add(result, number)
            if results and message.says_nothing:
                return
        if message.role == "assistant":
            message.has_loss = _has_loss(fields, number)
        is_openai = given.get("role") == message.role and "function_call" not in given
        self._link(message, is_openai=is_openai)
        if spelling not in _CALLERS or not self._joins_the_last(message):
            self.messages.append(message)

    def _link(self, message: Message, *, is_openai: bool) -> None:
        """Ties results to calls by ids, which only OpenAI's form has, and some templates need."""
        if message.calls:
            self._made_ids = not is_openai
            first, self._calls_read = self._calls_read + 1, self._calls_read + len(message.calls)
            if self._made_ids:  # Some templates take only ids of nine characters.
                numbered = enumerate(message.calls, first)
                message.calls = [{"id": f"call{count:05}"} | call for count, call in numbered]
            self._unanswered = message.calls[::-1]
        elif message.role == "tool" and self._unanswered:
            # One call may have several results.
            call = self._unanswered.pop() if len(self._unanswered) > 1 else self._unanswered[0]
            if "id" in call and (self._made_ids or not is_openai):
                message.given.setdefault("tool_call_id", call["id"])

    def _joins_the_last(self, caller: Message) -> bool:
        """Calls that follow the assistant's text, or each other, are part of the same turn."""
        last = self.messages[-1] if self.messages else None
        if not last or last.role != "assistant" or last.has_loss != caller.has_loss:
            return False
        if caller.reasoning or caller.content or not caller.given.keys() <= _PLAIN_KEYS:
            return False
        last.calls += caller.calls
        self._unanswered = last.calls[::-1]
        return True


def _take(fields: Object, spellings: tuple[str, ...]) -> Any:
    """The first of these keys' values that is not blank. The usual spelling keeps its place."""
    usual = fields.get(spellings[0])
    if (type(usual) is str and not is_blank(usual)) or fields.keys().isdisjoint(spellings):
        return usual
    present = [key for key in spellings if key in fields]
    key = next((key for key in present if not is_blank(fields[key])), present[0])
    return usual if key == spellings[0] else fields.pop(key)


def _messages_of_pair(pair: Any, number: int) -> Iterator[Object]:
    """Of `["Why?", "Because."]`, or `{"human": "Why?", "assistant": "Because."}`."""
    if isinstance(pair, list) and len(pair) == 2 and not any(map(has_role, pair)):
        pair = dict(zip(("user", "assistant"), pair, strict=True))
    if not isinstance(pair, dict):
        raise BadConversationError(f"message {number} is not an object with a role and a content")
    by_role: dict[str, Object] = {}
    others = {}
    for key, value in pair.items():
        role = _ROLES_IN_PAIRS.get(str(key).strip().lower())
        if role and role not in by_role and (value if role == "system" else value is not None):
            by_role[role] = {"role": role, "content": value}
        else:
            others[key] = value
    if not by_role or "tool" in by_role:
        keys = ", ".join(map(str, pair))[:200]
        raise BadConversationError(f"message {number} has no role. Its keys are: {keys}")
    *earlier, last = (by_role[role] for role in ("system", "user", "assistant") if role in by_role)
    yield from earlier
    yield others | last


def _reasoning(fields: Object, number: int) -> str | None:
    for reasoning in map(fields.get, REASONING_KEYS):
        if not is_blank(reasoning):
            if not isinstance(reasoning, str):
                raise BadConversationError(f"the reasoning of message {number} is not text")
            return reasoning
    return "" if "" in map(fields.get, REASONING_KEYS) else None


def _has_loss(fields: Object, number: int) -> bool:
    has_loss = True
    for key, value in fields.items():
        if key in _OPENAI_KEYS or is_blank(value):
            continue
        truth = _TRUTHS.get(str(value).lower())
        if key in _LOSS_KEYS and truth is not None:
            has_loss &= truth == _LOSS_KEYS[key]
        elif (
            key in _LOSS_KEYS
            or _LIKE_A_LOSS_KEY.search(str(key))
            or (truth is not None and _LIKE_A_LOSS_FLAG.search(str(key)))
        ):
            raise BadConversationError(
                f"message {number} has {key!r:.40}: {value!r:.40}, which is not understood. A "
                'whole message has loss or has none, as with "weight": 1 or 0'
            )
    return has_loss


def _read_content_as_calls(message: Message, number: int) -> None:
    if isinstance(message.content, str):
        reasoning, calls = read_spelled_calls(message.content, number)
        _add_reasoning(message, reasoning)
    else:
        calls = read_calls(message.content, number)
    message.role, message.content, message.calls = "assistant", "", message.calls + calls
    if not message.calls:
        raise BadConversationError(f"message {number} has the role of a call, and no call")


def _read_content(message: Message, number: int) -> list[Object]:
    """Moves reasoning and calls out of a list of parts. Gives the tool results among the parts."""
    content = message.content
    if isinstance(content, int | float):
        message.content = str(content)
    if isinstance(message.content, str | None):
        return []
    parts, results = [], []
    for part in content if isinstance(content, list) else [content]:
        fields = {"text": part} if isinstance(part, str) else part
        if not isinstance(fields, dict):
            raise BadConversationError(f"a part of message {number} is neither text nor an object")
        kind = "thinking" if fields.get("thought") is True else fields.get("type") or "text"
        spelled = [fields[key] for key in _PART_KEYS if fields.get(key) is not None]
        value = next((each for each in spelled if not is_blank(each)), next(iter(spelled), None))
        if message.role == "assistant" and not _has_loss(fields, number):
            raise BadConversationError(f"a part of message {number} has a flag for loss of its own")
        if kind in ("text", "input_text", "output_text") and isinstance(value, str):
            _check_only_text(fields, value, number)
            parts.append({"type": "text", "text": value})
        elif kind in ("thinking", "reasoning") and (thought := _one_text(value)) is not None:
            _check_only_text(fields, value, number)
            _add_reasoning(message, thought)
        elif kind in ("tool_use", "tool_call"):
            message.calls += read_calls(value or fields, number)
        elif kind == "tool_result":
            link = {"tool_call_id": fields.get("tool_use_id")}
            results.append({"role": "tool", "content": value} | link)
        else:
            parts.append(fields)
    message.content = parts or ""
    return results


def _one_text(value: Any) -> str | None:
    """Of a text, or of a list of parts that are all text."""
    if isinstance(value, list) and all(map(is_text_part, value)):
        return "".join(part["text"] for part in value)
    return value if isinstance(value, str) else None


def _check_only_text(part: Object, text: Any, number: int) -> None:
    """Only a part's text goes on to the template."""
    for key, value in part.items():
        if not (value == text or is_blank(value) or type(value) is bool or only_describes(key)):
            raise BadConversationError(
                f"a part of message {number} has the key {key!r:.40} beside its text, which is "
                "not understood"
            )


def _add_reasoning(message: Message, reasoning: str | None) -> None:
    if reasoning and reasoning != message.reasoning:
        message.reasoning = "\n".join(filter(None, [message.reasoning, reasoning]))
