"""Learns a template's habits by rendering made-up conversations, whose texts are easy to find."""

import json
import os
from collections.abc import Iterator
from typing import Any

from tokshard.examples.chat.conversations import with_arguments_as, with_content_as
from tokshard.examples.chat.limits import OverLimitError
from tokshard.examples.chat.sandbox import Message, Rendering, Sandbox

_FUNCTION = {
    "name": "probe_function",
    "description": "A probe.",
    "parameters": {
        "type": "object",
        "properties": {"probe_key": {"type": "string", "description": "A key."}},
        "required": ["probe_key"],
    },
}
_TOOLS = [{"type": "function", "function": _FUNCTION}]
_ARGUMENTS = {"probe_key": "ProbeValue"}
_ROLES = {"s": "system", "u": "user", "a": "assistant", "c": "assistant", "t": "tool"}
"""A conversation is written as a letter for each message. "c" is an assistant's call."""
_CONVERSATIONS = ("ua", "uaua", "uauaua", "sua", "suaua", "uau", "uc", "ucta", "uctctaua", "ucttau")


def text_of(index: int) -> str:
    return f"Probe{index}Text"


class Probes:
    """Raises what the template raises for a user's message and its answer."""

    def __init__(self, sandbox: Sandbox, *, needs_tools: bool) -> None:
        self._sandbox = sandbox
        self._needs_tools = needs_tools
        self.content_form: type | None = None
        """What every content must be converted to. None if the template takes both forms."""
        self.arguments_form: type | None = None
        """The same for a call's arguments."""
        self._call_has_content = True

        takes = {form: self._takes_content(form) for form in (str, list)}
        self.content_form = None if all(takes.values()) else list if takes[list] else str
        self.exchange = self._render("ua")
        for self._call_has_content in (True, False):
            if forms := [form for form in (str, dict) if self._takes_arguments(form)]:
                break
        self._call_has_content |= not forms
        self.arguments_form = forms[0] if len(forms) == 1 else None

    def renderings(self) -> Iterator[tuple[list[Message], Rendering]]:
        """Of those conversations that the template accepts."""
        for letters in _CONVERSATIONS:
            if rendering := self.try_render(letters):
                yield self._messages(letters), rendering

    def header_after(self, letters: str) -> str | None:
        """What the generation prompt adds after these messages, and an answer's turn also has.

        None if the template does not write the last of them.
        """
        prompted = self.try_render(letters, add_generation_prompt=True)
        answered, last = self.try_render(letters + "a"), text_of(len(letters) - 1)
        if not prompted or not answered or not (stretches := answered.stretches.get(len(letters))):
            return None
        before_answer = answered.text[: stretches[0][0]]
        if last not in prompted.text or last not in before_answer:
            return None
        with_prompt, without = (text.rpartition(last)[2] for text in (prompted.text, before_answer))
        return with_prompt.removeprefix(os.path.commonprefix([with_prompt, without]))

    def try_render(self, letters: str, **variables: Any) -> Rendering | None:
        try:
            return self._render(letters, **variables)
        except OverLimitError:
            raise
        except Exception:  # A template may reject any conversation, and in any way.
            return None

    def _render(self, letters: str, **variables: Any) -> Rendering:
        tools = _TOOLS if self._needs_tools or "c" in letters else None
        return self._sandbox.render(self._messages(letters), tools, **variables)

    def _messages(self, letters: str) -> list[Message]:
        messages = []
        for index, letter in enumerate(letters):
            message: Message = {"role": _ROLES[letter], "content": text_of(index)}
            if letter == "c":
                function = {"name": _FUNCTION["name"], "arguments": _ARGUMENTS}
                call = {"id": "call00001", "type": "function", "function": function}
                message = {"role": "assistant", "content": "", "tool_calls": [call]}
                message = with_arguments_as(self.arguments_form or dict, message)
                if not self._call_has_content:
                    del message["content"]
            elif letter == "t":
                message |= {"tool_call_id": "call00001", "name": _FUNCTION["name"]}
            messages.append(with_content_as(self.content_form or str, message))
        return messages

    def _takes_content(self, form: type) -> bool:
        """A template that is made for text may still print a list, as Python or JSON would."""
        self.content_form = form
        text = rendering.text if (rendering := self.try_render("ua")) else ""
        printed = (f"text{quote}: {quote}Probe" in text for quote in "'\"")
        return text_of(0) in text and text_of(1) in text and not any(printed)

    def _takes_arguments(self, form: type) -> bool:
        self.arguments_form = form
        text = rendering.text if (rendering := self.try_render("uc")) else ""
        garbled = repr(_ARGUMENTS) if form is dict else json.dumps(json.dumps(_ARGUMENTS))[1:-1]
        return _ARGUMENTS["probe_key"] in text and garbled not in text
