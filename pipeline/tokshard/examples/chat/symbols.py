"""Proves that a template only pastes the texts of a conversation into fixed text.

The template is run once on a `Symbol` in the place of each text. A symbol can be joined,
stripped and written. Asked whether it holds some text, or is empty, it says no, and notes a *guard*
that each real conversation must pass. Any other use of it ends the proof.

For example, `{{ "Q: " + content.strip() if "</think>" not in content }}` gives "Q: " and a slot
with a strip, under the guard that the content has no "</think>". A value that the template writes
with `tojson` becomes a further text, which is made for each real conversation.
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


Path = tuple[int | str, ...]
"""The indexes and keys that lead to a value of a conversation, from its `json_sources`."""


class UnprovableError(BaseException):
    """It is no Exception, so that no filter can take it for a value that does not convert."""


class Slot(NamedTuple):
    text: int
    """Its number among the texts of a conversation."""
    strips: Strips = ()

    @property
    def cuts_text(self) -> bool:
        return any(characters and not characters.isspace() for _, characters in self.strips)


@dataclass
class Proof:
    slots: list[Slot] = field(default_factory=list)
    absent: set[tuple[int, str]] = field(default_factory=set)
    """Guards: the number of a text, and what must not occur in that text."""
    filled: set[tuple[Slot, str]] = field(default_factory=set)
    """Guards: a slot that must not be empty, and maybe a character that it must not begin with."""
    texts: int = 0
    """How many a conversation has before those of `as_json`."""
    as_json: list[tuple[Path, dict[str, Any]]] = field(default_factory=list)
    """The values that are written as JSON, each with the arguments of `tojson`."""
    _paths: dict[int, tuple[Path, Any]] = field(default_factory=dict)

    def symbol(self, form: str, *texts: int) -> "Symbol":
        return Symbol(self, form.format(*(self.character_for(Slot(each)) for each in texts)))

    def found_at(self, path: Path, value: Any) -> Any:
        self._paths[id(value)] = path, value  # The value is kept so that its id is not used again.
        return value

    def json_of(self, value: Any, style: dict[str, Any]) -> "Symbol | None":
        if id(value) not in self._paths:
            return None
        wanted = self._paths[id(value)][0], style
        if wanted not in self.as_json:
            self.as_json.append(wanted)
        return self.symbol("{}", self.texts + self.as_json.index(wanted))

    def spell_every_object(self) -> None:
        for _, value in self._paths.values():
            if isinstance(value, SymbolicJson):
                self.json_of(value, {})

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
        return not self if _literal(other) == "" else self._edge(other) == other

    def __contains__(self, other: Any) -> bool:
        return other in self._only_fixed(other)

    def startswith(self, other: Any) -> bool:
        return any(self._edge(each).startswith(each) for each in _options(other))

    def endswith(self, other: Any) -> bool:
        return any(self._edge(each).endswith(each) for each in _options(other))

    def split(self, separator: Any = None, maxsplit: int = -1) -> list[Any]:
        pieces = self._only_fixed(separator).split(separator, maxsplit)
        return [Symbol(self._proof, each) if SLOT.search(each) else each for each in pieces]

    def replace(self, old: Any, new: Any) -> "Symbol":
        return Symbol(self._proof, self._only_fixed(old).replace(old, _literal(new)))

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
        slot = Slot(slot.text, (*slot.strips, (method, characters)))
        if len(text) > 1:  # Were nothing left of the slot, the strip would go on past it.
            self._proof.filled.add((slot, ""))
        return self._proof.character_for(slot)

    def _edge(self, wanted: Any) -> str:
        """For a search at either end, which an empty slot there would change."""
        for slot in map(self._proof.slot_of, (self._text[0], self._text[-1])):
            if slot and len(self._text) > 1:
                self._proof.filled.add((slot, ""))
        return self._only_fixed(wanted)

    def _only_fixed(self, wanted: Any) -> str:
        """The symbol's text, under guards by which `wanted` can occur only in its fixed parts."""
        if not _literal(wanted):
            raise UnprovableError
        pieces = SLOT.split(self._text)
        fixed, last = pieces[::2], len(pieces) // 2
        for number, each in enumerate(fixed):
            cuts = range(1, len(wanted))
            runs_on = number < last and any(each.endswith(wanted[:cut]) for cut in cuts)
            runs_in = number > 0 and any(each.startswith(wanted[cut:]) for cut in cuts)
            if runs_on or runs_in or (0 < number < last and each in wanted[1:-1]):
                raise UnprovableError
        slots = filter(None, map(self._proof.slot_of, pieces[1::2]))
        self._proof.absent.update((slot.text, wanted) for slot in slots)
        return self._text


class SymbolicJson:
    """An object that is not empty, and that can only be written with `tojson`."""

    __str__ = __repr__ = __format__ = __hash__ = __len__ = __iter__ = _unprovable
    __getitem__ = __getattr__ = __contains__ = _unprovable

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return False if type(other) is str else _unprovable()


def _options(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _literal(value: Any) -> str:
    return value if type(value) is str else _unprovable()


def _text_of(value: Any) -> str:
    return value._text if isinstance(value, Symbol) else _literal(value)


class SymbolicDict(dict[str, Any]):
    """Real objects may have their keys in any order."""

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

    def as_value(self, text: str) -> Any:
        return self._joined([super().as_value(text)])

    def guarded(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        usual = super().guarded(name, function)

        @functools.wraps(function)
        def filter(*values: Any, **named: Any) -> Any:
            if name == "trim" and isinstance(values[0], Symbol):
                return values[0].strip(*values[1:], **named)
            is_json = name == "tojson" and len(values) == 1
            if is_json and (as_json := self.proof.json_of(values[0], named)) is not None:
                return as_json
            if name == "string" and isinstance(values[0], Symbol):
                return values[0]
            if name == "join" and len(values) <= 3 and not named and _is_list_of_symbols(values[1]):
                separator = _literal(values[2]) if len(values) == 3 else ""
                return self._joined([separator.join(map(_text_of, values[1]))])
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
        like = "" if isinstance(values[0], Symbol) else {}
        return test(like) if name in _TESTS_OF_TYPE else _unprovable()

    return guarded


def _is_list_of_symbols(value: Any) -> bool:
    return type(value) is list and _has_symbol(value)


def _has_symbol(values: Iterable[Any]) -> bool:
    return any(isinstance(value, Symbol | SymbolicJson) for value in values)
