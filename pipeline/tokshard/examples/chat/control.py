"""Finds control tokens that are spelled inside messages, and can hide them from a template."""

import os
import re
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import Any

_FIRST_STAND_IN = 0xD800
_STAND_IN = re.compile("[\ud800-\udfff]")


class ControlTokens:
    """To hide a token, its first character becomes a lone surrogate, which no valid text has.

    That survives whatever the template does, and then shows where the token has landed.
    """

    def __init__(self, tokens: Collection[str]) -> None:
        by_first = groupby(sorted(filter(str.strip, tokens), reverse=True), lambda token: token[0])
        groups = {first: list(group) for first, group in by_first}
        # A search for a pattern that starts with fixed text is many times as fast as any other.
        self.patterns = [re.compile(_any_of(group)) for group in groups.values()]
        self._stand_ins = {first: chr(_FIRST_STAND_IN + n) for n, first in enumerate(groups)}
        self._originals = str.maketrans({stand_in: c for c, stand_in in self._stand_ins.items()})

    def first_in(self, value: Any) -> str | None:
        text = "\0".join(_texts(value))
        return next((found[0] for each in self.patterns if (found := each.search(text))), None)

    def hidden_in(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.hidden_in(key): self.hidden_in(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self.hidden_in, value))
        for pattern in self.patterns if isinstance(value, str) else ():
            while pattern.search(value):  # One token may stand inside another.
                value = pattern.sub(
                    lambda found: self._stand_ins[found[0][0]] + found[0][1:], value
                )
        return value

    def restored(self, text: str) -> tuple[str, list[int]]:
        """The text with the hidden tokens spelled again, and a start and an end inside each."""
        places = [place for found in _STAND_IN.finditer(text) for place in found.span()]
        return text.translate(self._originals), places


def _any_of(tokens: list[str]) -> str:
    start = os.path.commonprefix(tokens)
    return f"{re.escape(start)}(?:{'|'.join(re.escape(token[len(start) :]) for token in tokens)})"


def _texts(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        each = waiting.pop()
        if isinstance(each, str):
            yield each
        elif isinstance(each, dict | list):
            waiting += reversed([*each, *each.values()] if isinstance(each, dict) else each)
