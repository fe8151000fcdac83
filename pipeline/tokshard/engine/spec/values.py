"""Reads single JSON values into types, and says where in the file a wrong one stands."""

import json
from collections.abc import Collection
from typing import Any

import msgspec

MAX_NESTING = 127


class Invalid(Exception):
    """A value that cannot be used. `parse` adds the file's name."""

    def __init__(self, path: str, problem: str, remedy: str = "") -> None:
        remedy = remedy or "Correct the file, or export the tokenizer again"
        super().__init__(f"at {path}: {problem}. {remedy}.")


def quote(value: object) -> str:
    """A value from the file, made short and safe to print."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def decode(raw: msgspec.Raw, kind: Any, path: str) -> Any:
    """JSON text as the type `kind`."""
    try:
        return msgspec.json.decode(raw, type=kind)
    except msgspec.ValidationError as error:
        raise _located(error, path) from None


def convert(value: object, kind: Any, path: str) -> Any:
    """A decoded value as the type `kind`."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise _located(error, path) from None


def decode_untyped(raw: msgspec.Raw, path: str, depth: int) -> Any:
    """JSON text that stands inside `depth` objects or arrays, as plain values."""
    value = decode(raw, Any, path)
    level = [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        if depth > MAX_NESTING:
            raise Invalid(path, f"the JSON is nested more than {MAX_NESTING} levels deep")
        level = [x for item in level for x in (item.values() if isinstance(item, dict) else item)]
    return value


def refuse_repeats(raw: msgspec.Raw, fields: Collection[str], path: str) -> None:
    """Refuses an object, at any depth, that gives one of `fields` twice."""

    def check(pairs: list[tuple[str, object]]) -> None:
        seen = set()
        for key, _ in pairs:
            if key in seen and key in fields:
                raise Invalid(path, f"the field {quote(key)} is given twice")
            seen.add(key)

    json.loads(bytes(raw), object_pairs_hook=check)


def _located(error: msgspec.ValidationError, path: str) -> Invalid:
    problem, found, inner = str(error).rpartition(" - at `$")
    if not found:
        problem, inner = inner, ""
    if not problem.isprintable() or len(problem) > 200:
        problem = quote(problem)
    return Invalid(path + inner.rstrip("`"), problem[0].lower() + problem[1:])
