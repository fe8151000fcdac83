"""Finds the rows in a file that is one JSON object. They stay as the file spells them."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from tokshard.base.wording import some
from tokshard.errors import DataError, UsageError
from tokshard.inputs.columns import matches
from tokshard.inputs.formats import base
from tokshard.inputs.formats.base import OpenInput
from tokshard.inputs.formats.json_rows import WRONG_KIND_REMEDY, lacks
from tokshard.inputs.formats.streams import TextStream

Members = dict[str, Any]

_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw])
_USUAL_KEYS = ("data", "rows", "records", "items", "examples")
_ROWS_SEARCHED = 100
_MOST_DEPTH = 3
_LONGEST_NAME = 200


def whole_text(opened: OpenInput, text: TextStream) -> bytearray:
    whole = bytearray()
    for block in text.blocks():
        whole += block
        if len(whole) > base.MAX_ROW_BYTES:
            raise DataError(
                f"{opened.name} is one JSON object of over {base.MAX_ROW_BYTES / 2**20:g} MiB, "
                "the limit. Save its rows as JSON Lines."
            )
    return whole


def is_row(encoded: Any, opened: OpenInput) -> bool:
    """Whether a file's only object is a row itself: it has all the columns that are tokenized."""
    members = _object(encoded)
    needed = [w for w in opened.columns.wanted if w.is_tokenized and w.needed_in != "no file"]
    return not members or (
        all(_has(encoded, each.name) or each.name in opened.columns.partition for each in needed)
        and not _are_columns(members, opened)
    )


def is_squad(encoded: Any, opened: OpenInput) -> bool:
    articles = _list(_object(encoded).get("data"))[:1]
    return any(
        _has(each, "paragraphs") and not _has(each, opened.columns.main_name) for each in articles
    )


def rows_inside(encoded: Any, opened: OpenInput) -> list[Any] | None:
    members, name = _object(encoded), opened.columns.main_name
    if _are_columns(members, opened):  # pandas' default
        columns = [_object(value) for value in members.values()]
        return _named(members, ([column[index] for column in columns] for index in columns[0]))
    lists = dict(_lists_of_rows(members, name))
    if len(lists) > 1:
        raise UsageError(
            f"{opened.name} is one JSON object, with rows under several keys: {some([*lists])}. "
            f"Save each as a file of its own, as with: jq -c '{next(iter(lists))}[]'"
        )
    if lists:
        return next(iter(lists.values()))
    header = [str(_decoded(each)) for each in _list(members.get("columns"))]
    if matches(name, header) and "data" in members:  # pandas' orient="split"
        return _named(header, map(_list, _list(members["data"])))
    if members and all(_has(value, name) for value in members.values()):  # rows by their ids
        return list(members.values())
    # With these rows, the message about a wrong column lists the right ones.
    usual = (_list(members.get(key)) for key in _USUAL_KEYS)
    return next((rows for rows in usual if rows and _object(rows[0])), None)


def _named(header: Iterable[str], rows: Iterable[list[Any]]) -> list[bytes]:
    """Rows as objects. Each repeats the columns' names, so those are cut to a sane length."""
    names = [name[:_LONGEST_NAME] for name in header]
    return [msgspec.json.encode(dict(zip(names, row, strict=False))) for row in rows]


def _are_columns(members: Members, opened: OpenInput) -> bool:
    """Whether the object is like {"text": {"0": "a", "1": "b"}, "id": {"0": 7, "1": 8}}."""
    is_text = opened.columns.wanted[0].form == "text"
    for key in matches(opened.columns.main_name, members):
        if is_text and _list(members[key]):
            raise UsageError(
                f"{opened.name} has one row, and its {key!r} is a list, not a string.",
                f"{WRONG_KIND_REMEDY} If each item is a row, save a row a line. "
                'In pandas: to_json(orient="records", lines=True)',
            )
        indexes = _object(members[key]).keys()
        are_indexes = all(map(str.isdigit, indexes)) or (is_text and len(members) > 1)
        if indexes and are_indexes:
            return all(_object(value).keys() == indexes for value in members.values())
    return False


def _lists_of_rows(members: Members, name: str, depth: int = 0) -> Iterator[tuple[str, list[Any]]]:
    """The lists whose objects have the column `name`, each with its path as jq spells it."""
    for key, value in members.items():
        path = f".{key}" if key.isidentifier() else f".{json.dumps(key)}"
        rows = _list(value)
        if any(_has(row, name) for row in rows[:_ROWS_SEARCHED]):
            yield path, rows
        elif depth < _MOST_DEPTH and not _has(value, name):
            inner = _lists_of_rows(_object(value), name, depth + 1)
            yield from ((path + rest, rows) for rest, rows in inner)


def _has(encoded: Any, name: str) -> bool:
    members = _object(encoded)
    if "." in name and not matches(name, members):
        members |= {key: _decoded(members[key]) for key in matches(name.partition(".")[0], members)}
    return not lacks(members, name)


def _object(encoded: Any) -> Members:
    """The members of an object. Any other value has none."""
    return dict(_members(encoded)) if encoded and re.match(rb"\s*\{", encoded) else {}


def _list(encoded: Any) -> list[Any]:
    return list(_members(encoded)) if encoded and re.match(rb"\s*\[", encoded) else []


def _members(encoded: Any) -> Any:
    with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return _MEMBERS.decode(encoded)
    value = _decoded(encoded)  # Python writes NaN, which msgspec refuses.
    if isinstance(value, list):
        return list(map(_encoded, value))
    return {key: _encoded(each) for key, each in (value or {}).items()}


def _decoded(encoded: Any) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(bytes(encoded).decode(errors="surrogateescape"))
    return None


def _encoded(value: Any) -> msgspec.Raw:
    return msgspec.Raw(json.dumps(value))
