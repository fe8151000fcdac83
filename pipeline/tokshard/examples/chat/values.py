"""The JSON values that conversations are made of, and the error for a row that is not right."""

from collections.abc import Iterator
from typing import Any

import msgspec

from tokshard.inputs.lists import ShortenedListError, parse_spelled

Object = dict[str, Any]


class BadConversationError(Exception):
    """Says why one row is bad."""


def parse_json(text: str, what: str) -> Any:
    """Also takes Python's spelling, in which pandas writes a list to a CSV file."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError) as error:
        why = str(error)
    try:
        if text.lstrip().startswith(("[", "{")):
            return parse_spelled(text)
    except ShortenedListError as error:
        why = f"it has {error}"
    except ValueError:
        pass
    raise BadConversationError(f"{what} is not valid JSON ({why})")


def as_list(value: Any, what: str) -> list[Any]:
    """The items of a list, which may be spelled as JSON text. A lone object is one item."""
    if isinstance(value, str):
        value = parse_json(value, what) if value.strip() else None
    if isinstance(value, dict):
        return [value] if value else []
    if value is not None and not isinstance(value, list):
        raise BadConversationError(f"{what} is not a list")
    return value or []


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value in ([], {})


def texts_in(value: Any, *, with_keys: bool = False) -> Iterator[str]:
    """Every string at any depth, in order."""
    waiting = [value]
    while waiting:
        each = waiting.pop()
        if isinstance(each, str):
            yield each
        elif isinstance(each, dict):
            waiting += reversed([*each, *each.values()] if with_keys else each.values())
        elif isinstance(each, list | tuple):
            waiting += reversed(each)
