"""Proves that a template only pastes the contents of some messages into fixed text.

The template is run once on a `Symbol` in the place of each content. A symbol can be joined,
stripped and written. Asked whether it holds some text, or is empty, it says no, and notes a *guard*
that each real conversation must pass. Any other use of it ends the proof.

For example, `{{ "Q: " + content.strip() if "</think>" not in content }}` gives "Q: " and a slot
with a strip, under the guard that the content has no "</think>".
"""

import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from tokshard.examples.chat.sandbox import Sandbox

SLOT = re.compile("([\ud800-\udfff])")
"""In a symbol's text, and in the rendering, a lone surrogate stands for a slot."""
_FIRST_SLOT, _MOST_SLOTS = 0xD800, 0x800
_TESTS_OF_TYPE = {
    *("string", "mapping", "iterable", "sequence", "callable", "number", "integer", "float"),
    *("boolean", "true", "false", "none", "defined", "undefined", "escaped"),
}
_TESTS_BY_OPERATOR = {"==", "eq", "equalto", "!=", "ne", "in"}

Strips = tuple[tuple[str, str | None], ...]
"""In order: "lstrip" or "rstrip", each with its characters."""


class UnprovableError(BaseException):
    """It is no Exception, so that no filter can take it for a value that does not convert."""


class Slot(NamedTuple):
    message: int
    strips: Strips = ()


@dataclass
class Proof:
    slots: list[Slot] = field(default_factory=list)
    absent: set[tuple[int, str]] = field(default_factory=set)
    """Guards: a message, and a text that must not occur in it."""
    filled: set[tuple[Slot, str]] = field(default_factory=set)
    """Guards: a slot that must not be empty, and maybe a character that it must not begin with."""

    def character_for(self, slot: Slot) -> str:
        if len(self.slots) == _MOST_SLOTS:
            raise UnprovableError
        self.slots.append(slot)
        return chr(_FIRST_SLOT + len(self.slots) - 1)

    def slot_of(self, text: str) -> Slot | None:
        """If the text is one slot and nothing else."""
        return self.slots[ord(text) - _FIRST_SLOT] if SLOT.fullmatch(text) else None


def _unprovable(*_: Any) -> NoReturn:
    raise UnprovableError


class Symbol:
    """Not a `str`, so that nothing can look at it without asking it."""

    def __init__(self, proof: Proof, text: str) -> None:
        self._proof, self._text = proof, text

    __str__ = __repr__ = __format__ = __hash__ = __len__ = __iter__ = _unprovable

    def __getitem__(self, key: Any) -> NoReturn:
        raise TypeError if isinstance(key, str) else UnprovableError  # as for `content.text`

    def __getattr__(self, name: str) -> NoReturn:
        raise UnprovableError if hasattr("", name) else AttributeError(name)

    def __add__(self, other: Any) -> "Symbol":
        return Symbol(self._proof, self._text + _text_of(other))

    def __radd__(self, other: Any) -> "Symbol":
        return Symbol(self._proof, _text_of(other) + self._text)

    def __bool__(self) -> bool:
        if slot := self._proof.slot_of(self._text[0]):
            self._proof.filled.add((slot, ""))
        return True

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, str | Symbol):
            return False
        return not self if _literal(other) == "" else self._holds(other)

    def __contains__(self, other: Any) -> bool:
        return self._holds(other)

    def startswith(self, other: Any) -> bool:
        return any(map(self._holds, other if isinstance(other, tuple) else [other]))

    endswith = startswith  # The guard is the same: the text occurs nowhere.

    def split(self, separator: Any = None, maxsplit: int = -1) -> list["Symbol"]:
        self._holds(separator)
        return [self]

    def replace(self, old: Any, new: Any) -> "Symbol":
        self._holds(old)
        _literal(new)
        return self

    def strip(self, characters: str | None = None) -> "Symbol":
        return self.lstrip(characters).rstrip(characters)

    def lstrip(self, characters: str | None = None) -> "Symbol":
        text = self._text.lstrip(characters)
        return Symbol(self._proof, self._stripped(text[0], "lstrip", characters, text) + text[1:])

    def rstrip(self, characters: str | None = None) -> "Symbol":
        text = self._text.rstrip(characters)
        return Symbol(self._proof, text[:-1] + self._stripped(text[-1], "rstrip", characters, text))

    def _stripped(self, edge: str, method: str, characters: str | None, text: str) -> str:
        slot = self._proof.slot_of(edge)
        if slot is None:
            return edge
        slot = Slot(slot.message, (*slot.strips, (method, characters)))
        if len(text) > 1:  # Were nothing left of the slot, the strip would go on past it.
            self._proof.filled.add((slot, ""))
        return self._proof.character_for(slot)

    def _holds(self, other: Any) -> bool:
        slot = self._proof.slot_of(self._text)
        if slot is None or not _literal(other):
            raise UnprovableError
        self._proof.absent.add((slot.message, other))
        return False


def _literal(value: Any) -> str:
    return value if type(value) is str else _unprovable()


def _text_of(value: Any) -> str:
    return value._text if isinstance(value, Symbol) else _literal(value)


class SymbolicMessage(dict[str, Any]):
    """Real messages may have their keys in any order."""

    __iter__ = __repr__ = __reversed__ = items = keys = values = copy = _unprovable


class ProvingSandbox(Sandbox):
    """One thread may use it at a time, and sets `proof` before each rendering."""

    proof: Proof

    def __init__(self, *arguments: Any) -> None:
        self.concat = self._joined  # type: ignore[method-assign]
        super().__init__(*arguments)
        self.tests = {name: _guarded_test(name, test) for name, test in self.tests.items()}

    def as_text(self, value: Any) -> str:
        return value._text if isinstance(value, Symbol) else super().as_text(value)

    def guarded(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        usual = super().guarded(name, function)

        @functools.wraps(function)
        def filter(*values: Any, **named: Any) -> Any:
            if name == "trim" and isinstance(values[0], Symbol):
                return values[0].strip(*values[1:], **named)
            if name == "string" and isinstance(values[0], Symbol):
                return values[0]
            if name not in ("default", "d") and _has_symbol([*values, *named.values()]):
                raise UnprovableError
            return usual(*values, **named)

        return filter

    def _joined(self, texts: Iterable[Any]) -> Any:
        """What a macro or a block has written is a symbol again."""
        text = "".join(map(_text_of, texts))
        return Symbol(self.proof, text) if SLOT.search(text) else text


def _guarded_test(name: str, test: Any) -> Callable[..., Any]:
    @functools.wraps(test)
    def guarded(*values: Any) -> Any:
        if name in _TESTS_BY_OPERATOR or not _has_symbol(values):
            return test(*values)
        return test("") if name in _TESTS_OF_TYPE else _unprovable()

    return guarded


def _has_symbol(values: Iterable[Any]) -> bool:
    return any(isinstance(value, Symbol) for value in values)
