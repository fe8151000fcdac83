"""Finds control tokens that are spelled inside messages, and can hide them from a template."""

import os
import re
from collections.abc import Callable, Collection
from itertools import accumulate, groupby, pairwise
from typing import Any

from tokshard.examples.chat.messages import REASONING_KEYS, is_text_part
from tokshard.examples.chat.renderer import TemplateInput
from tokshard.examples.chat.values import Object, texts_in

_FIRST_STAND_IN = 0xD800
_STAND_IN = re.compile("[\ud800-\udfff]")


class ControlTokens:
    """To hide a token, its first character becomes a lone surrogate, which no valid text has.

    That survives whatever the template does, and then shows where the token has landed.
    """

    def __init__(self, tokens: Collection[str], of_answers: Collection[str] = ()) -> None:
        """`of_answers` are tokens that the assistant's own text may have, such as <think>."""
        self.patterns = _patterns(tokens)
        self._in_answers = _patterns({*tokens} - {*of_answers})
        firsts = sorted({token[0] for token in tokens if token})
        self._stand_ins = {first: chr(_FIRST_STAND_IN + n) for n, first in enumerate(firsts)}
        self._originals = str.maketrans({stand_in: c for c, stand_in in self._stand_ins.items()})

    def first_in(self, given: TemplateInput) -> str | None:
        joined = (_joined_parts(each.get("content")) for each in given.messages)
        text = "\0".join([*texts_in(given, with_keys=True), *joined])
        first = self.first_in_text(text)
        return first if first is not None and self.hidden_in(given) != given else None

    def first_in_text(self, text: str) -> str | None:
        return next((found[0] for each in self.patterns if (found := each.search(text))), None)

    def count_in(self, text: str) -> int:
        return sum(len(pattern.findall(text)) for pattern in self.patterns)

    def hidden_in(self, given: TemplateInput) -> TemplateInput:
        messages = list(map(self._hidden_in_message, given.messages))
        return TemplateInput(messages, *_changed([*given[1:]], self.hidden_in_text))

    def shown_in(self, given: TemplateInput) -> TemplateInput:
        return TemplateInput(*_changed([*given], lambda text: text.translate(self._originals)))

    def hidden_in_text(self, text: str, *, is_answer: bool = False) -> str:
        for pattern in self._in_answers if is_answer else self.patterns:
            while pattern.search(text):  # One token may stand inside another.
                text = pattern.sub(lambda found: self._stand_ins[found[0][0]] + found[0][1:], text)
        return text

    def restored(self, text: str) -> tuple[str, list[int]]:
        """The text with the hidden tokens spelled again, and a start and an end inside each."""
        places = [place for found in _STAND_IN.finditer(text) for place in found.span()]
        return text.translate(self._originals), places

    def is_escaped_in(self, text: str) -> bool:
        """Python's `repr`, and JSON in ASCII, write a stand-in as its number."""
        return any(f"\\u{ord(stand_in):x}" in text for stand_in in self._stand_ins.values())

    def _hidden_in_message(self, message: Object) -> Object:
        hidden: Object = _changed(message, self.hidden_in_text)
        is_answer = message["role"] == "assistant"
        for key in ("content", *REASONING_KEYS):
            if isinstance(message.get(key), str):
                hidden[key] = self.hidden_in_text(message[key], is_answer=is_answer)
        if joined := _joined_parts(message.get("content")):  # A token may lie across two parts.
            whole = self.hidden_in_text(joined, is_answer=is_answer)
            texts = [part["text"] for part in message["content"]]
            borders = pairwise(accumulate((len(text.strip()) for text in texts), initial=0))
            for part, text, (start, stop) in zip(hidden["content"], texts, borders, strict=True):
                part["text"] = text.replace(text.strip(), whole[start:stop], 1)
        return hidden


def _joined_parts(content: Any) -> str:
    has_parts = isinstance(content, list) and all(map(is_text_part, content))
    return "".join(part["text"].strip() for part in content) if has_parts else ""


def _changed(value: Any, change: Callable[[str], str]) -> Any:
    """A copy, with a change to every string and key."""
    if isinstance(value, dict):
        return {_changed(key, change): _changed(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_changed(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def _patterns(tokens: Collection[str]) -> list[re.Pattern[str]]:
    """A search for a pattern that starts with fixed text is many times as fast as any other."""
    by_first = groupby(sorted(filter(str.strip, tokens), reverse=True), lambda token: token[0])
    return [re.compile(_any_of(list(group))) for _, group in by_first]


def _any_of(tokens: list[str]) -> str:
    start = os.path.commonprefix(tokens)
    return f"{re.escape(start)}(?:{'|'.join(re.escape(token[len(start) :]) for token in tokens)})"
