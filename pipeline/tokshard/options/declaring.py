"""How an option is declared, and how the values that people write become typed ones."""

import difflib
import functools
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from tokshard.errors import UsageError


@dataclass(frozen=True)
class Option:
    """What a `Job` field's type does not say. It goes in the field's `Annotated`."""

    section: str
    """Its heading in `--help`, and in the manual."""
    help: str
    shapes: bool = False
    """The value shapes the parts' bytes, so an output holds one value for good. An option added
    later must default to the old behaviour: outputs that do not record it are read that way."""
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
        return "--" + self.name.replace("_", "-")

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
            return self._convert(value)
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
                name = "an input" if field.many else field.flag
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


def location(value: Any) -> str:
    """A path or URL."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text or "\0" in text:
        raise ValueError("give a path or URL")
    return os.path.expanduser(text)


def locations(value: Any) -> tuple[Any, ...]:
    """One input or several. Objects of `datasets` pass through, for the sources to judge."""
    if isinstance(value, set | frozenset):
        value = sorted(value)
    several = isinstance(value, list | tuple) or hasattr(value, "__next__")
    items = list(value) if several else [value]
    if any(hasattr(item, "__arrow_c_stream__") and not _is_dataset(item) for item in items):
        raise ValueError("save the table as a Parquet file, or make it a datasets.Dataset")
    inputs = tuple(item if _is_dataset(item) else location(item) for item in items)
    if not inputs:
        raise ValueError("name at least one input")
    return inputs


def _is_dataset(value: Any) -> bool:
    return any(kind.__module__.partition(".")[0] == "datasets" for kind in type(value).__mro__)


_NUMBER = r"(\d+\.?\d*|\.\d+)"


def size(value: Any) -> int:
    """Bytes, from a number or text such as 500kB, 1.5 GB or 64MiB."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if not match:
        raise ValueError("give a size such as 1MB or 256MB")
    number, prefix, binary = match.groups()
    power = " kmgt".index(prefix or " ")
    return round(float(number) * int((1024 if binary else 1000) ** power))


_UNITS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "": 1}


def duration(value: Any) -> float:
    """Seconds, from a number, a timedelta, or text such as 50m, 1h30m or 01:30:00."""
    if type(value) is float and value >= 0:
        return value
    if hasattr(value, "total_seconds"):
        return float(value.total_seconds())
    text = str(value).lower().replace(" ", "")
    if clock := re.fullmatch(r"(\d+):(\d\d):(\d\d)", text):
        text = "{}h{}m{}s".format(*clock.groups())
    terms = re.findall(rf"{_NUMBER}([a-z]*)", text)
    if not text or "".join(map("".join, terms)) != text or any(u not in _UNITS for _, u in terms):
        raise ValueError("give a time such as 90s, 50m or 1h30m")
    return float(sum(float(number) * _UNITS[unit] for number, unit in terms))
