"""Made-up conversations, whose texts are easy to find in what a template writes.

An *outline* is what a conversation has, without its words: who speaks, and whether with text,
reasoning or calls. What a template does with a real conversation is checked on a made-up one of
the same outline, where no text can be mistaken for another.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from tokshard.examples.chat.messages import Message
from tokshard.examples.chat.values import Object, is_blank

Field = Literal["text", "reasoning", "call", "arguments"]

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "probe_function",
            "description": "A probe.",
            "parameters": {
                "type": "object",
                "properties": {"probe_key": {"type": "string", "description": "A key."}},
                "required": ["probe_key"],
            },
        },
    }
]
_MARK = re.compile(r"(?i)probe(\d+)(text|reasoning|call|arguments)(\d*)x")


class Mark(NamedTuple):
    """Stands for one text of a made-up conversation."""

    message: int
    field: Field = "text"
    call: int = 0

    def __str__(self) -> str:
        return f"Probe{self.message}{self.field}{self.call or ''}x"


class MessageOutline(NamedTuple):
    role: str
    content: bool | None = True
    """Whether it has any text. None if even the key is missing."""
    has_reasoning: bool = False
    calls: int = 0
    has_loss: bool = True

    def marks(self, index: int) -> Iterator[Mark]:
        if self.content:
            yield Mark(index)
        if self.has_reasoning:
            yield Mark(index, "reasoning")
        for call in range(self.calls):
            yield from (Mark(index, "call", call), Mark(index, "arguments", call))


Outline = tuple[MessageOutline, ...]

_BY_LETTER = {
    "s": MessageOutline("system"),
    "u": MessageOutline("user"),
    "a": MessageOutline("assistant"),
    "r": MessageOutline("assistant", has_reasoning=True),
    "c": MessageOutline("assistant", content=False, calls=1),
    "t": MessageOutline("tool"),
}


def spelled_outline(letters: str) -> Outline:
    """A letter for each message's role. "c" is a call, and "r" an answer with reasoning."""
    return tuple(map(_BY_LETTER.__getitem__, letters))


def outline_of(messages: Sequence[Message]) -> Outline:
    return tuple(
        MessageOutline(
            each.role,
            None if each.content is None else each.has_text,
            not is_blank(each.reasoning),
            len(each.calls),
            each.has_loss,
        )
        for each in messages
    )


def made_up(outline: Outline) -> list[Message]:
    messages, calls_made, unanswered = [], 0, list[Object]()
    for index, each in enumerate(outline):
        content = str(Mark(index)) if each.content else None if each.content is None else ""
        reasoning = str(Mark(index, "reasoning")) if each.has_reasoning else None
        calls = [_call(index, call, calls_made + call + 1) for call in range(each.calls)]
        message = Message(each.role, content, reasoning, calls, each.has_loss)
        if calls:
            calls_made, unanswered = calls_made + len(calls), calls[::-1]
        elif each.role == "tool":
            call_id = unanswered.pop()["id"] if unanswered else f"call{calls_made:05}"
            message.given = {"tool_call_id": call_id, "name": "probe_function"}
        messages.append(message)
    return messages


def _call(message: int, call: int, number: int) -> Object:
    arguments = {"probe_key": str(Mark(message, "arguments", call))}
    function = {"name": str(Mark(message, "call", call)), "arguments": arguments}
    return {"id": f"call{number:05}", "type": "function", "function": function}


def marks_in(text: str) -> Iterator[tuple[Mark, int]]:
    """Each with its place."""
    for found in _MARK.finditer(text):
        field: Field = found[2].lower()  # type: ignore[assignment]
        yield Mark(int(found[1]), field, int(found[3] or 0)), found.start()
