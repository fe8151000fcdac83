"""How an option is declared, and how the values that people write become typed ones."""

import difflib
import functools
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from tokshard.errors import UsageError

SECTIONS = ("Input", "Choosing", "Tokens", "Labels", "Output", "Checks", "Running")
INPUT, CHOOSING, TOKENS, LABELS, OUTPUT, CHECKS, RUNNING = SECTIONS

_SURROGATE = re.compile("[\ud800-\udfff]")
"""Python reads a byte of a command line that is not UTF-8 as such a character."""


@dataclass(frozen=True)
class Option:
    """What a `Job` field's type does not say. It goes in the field's `Annotated`."""

    section: str
    """Its heading in `--help`, and in the manual."""
    help: str
    shapes: bool = False
    """The value shapes the parts' bytes, so an output holds one value for good."""
    metavar: str | None = None
    short: str | None = None
    parse: Callable[[Any], Any] | None = None
    """Turns a written value into the field's type, or raises ValueError with what it expected."""
    choices: tuple[str, ...] = ()
    """For a choice among names that are declared elsewhere, and so have no `Literal`."""
    least: float | None = None
    most: float | None = None


@dataclass(frozen=True)
class Field:
    """One option of a job, with its name, type and default."""

    name: str
    type: Any
    default: Any
    option: Option

    @property
    def flag(self) -> str:
        return flag_of(self.name)

    @property
    def required(self) -> bool:
        return self.default is msgspec.NODEFAULT

    @property
    def many(self) -> bool:
        return get_origin(self.type) is tuple

    @property
    def choices(self) -> tuple[str, ...]:
        item = get_args(self.type)[0] if self.many else self.type
        return get_args(item) if get_origin(item) is Literal else self.option.choices

    def convert(self, value: Any) -> Any:
        """Returns `value` as this field's type."""
        try:
            return value if self.default == "" == value else self._convert(value)
        except ValueError as error:
            raise UsageError(f"{self.flag} cannot be {_shown(value)}: {error}.") from None

    def _convert(self, value: Any) -> Any:
        option = self.option
        if option.parse:
            value = option.parse(value)
        elif self.many:
            value = tuple(dict.fromkeys(self._choose(name) for name in _names(value)))
        elif self.choices:
            value = self._choose(value)
        else:
            value = _scalar(value, self.type)
        texts = value if isinstance(value, tuple) else [value]
        if option.shapes and any(isinstance(t, str) and _SURROGATE.search(t) for t in texts):
            raise ValueError("it is not valid UTF-8")
        # Written as negations so that NaN is refused too.
        if option.least is not None and not value >= option.least:
            raise ValueError(f"the least is {option.least}")
        if option.most is not None and not value <= option.most:
            raise ValueError(f"the most is {option.most}")
        return value

    def _choose(self, value: Any) -> Any:
        if not self.choices:
            return value
        for choice in self.choices:
            if _key(choice) == _key(str(value)):
                return choice
        raise ValueError(f"choose from {', '.join(self.choices)}")


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def _shown(value: Any) -> str:
    text = repr(value)
    return f"a {type(value).__name__}" if "\n" in text or len(text) > 200 else text


class Checked(msgspec.StructMeta):
    """Makes a class of options accept what a job file accepts, and refuse in the same words."""

    def __call__(cls, *unnamed: Any, **written: Any) -> Any:
        if unnamed:
            raise UsageError(f"name each option: {cls.__name__}(output=..., ...).")
        values = convert(written, declared(cls))
        for field in declared(cls).values():
            if field.required and field.name not in values:
                name = f"its {field.name}" if field.many else field.flag
                raise UsageError(f"the job lacks {name}: {field.option.help}")
        return super().__call__(**values)


@functools.cache
def declared(struct: Any) -> dict[str, Field]:
    """Reads the options that `struct` declares."""
    fields = {}
    for field in msgspec.structs.fields(struct):
        assert get_origin(field.type) is Annotated
        kind, option = get_args(field.type)
        if get_origin(kind) in (Union, UnionType):
            (kind,) = (member for member in get_args(kind) if member is not NoneType)
        fields[field.name] = Field(field.name, kind, field.default, option)
    return fields


def convert(written: Mapping[str, Any], fields: Mapping[str, Field]) -> dict[str, Any]:
    """Gives each written option its field's name and type. None means "not given"."""
    values: dict[str, Any] = {}
    for key, value in written.items():
        field, negated = _find(key, fields)
        if value is None:
            continue
        if field.name in values:
            raise UsageError(f"{field.flag} is given twice, under two spellings. Keep one.")
        value = field.convert(value)
        values[field.name] = not value if negated else value
    return values


def _find(key: str, fields: Mapping[str, Field]) -> tuple[Field, bool]:
    name = _key(key)
    if name in fields:
        return fields[name], False
    positive = fields.get(name.removeprefix("no_"))
    if positive and positive.type is bool:
        return positive, True
    raise UsageError(f"there is no option {key!r}. {suggest(name, fields)}")


def suggest(name: str, known: Collection[str]) -> str:
    nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"The options: {', '.join(known)}."


def _key(text: str) -> str:
    return text.strip().lstrip("-").lower().replace("-", "_")


def _names(value: Any) -> list[str]:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
        return list(value)
    raise ValueError("give a list of names, or names with commas between them")


_EXPECTED = {int: "a whole number", float: "a number", bool: "true or false", str: "a string"}


def _scalar(value: Any, kind: type) -> Any:
    if hasattr(value, "item"):  # a NumPy scalar
        value = value.item()
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        raise ValueError(f"give {_EXPECTED[kind]}") from None
