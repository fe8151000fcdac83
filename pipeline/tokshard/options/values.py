"""Turns the values that people write, such as "64MB" or "0.5%", into typed ones.

Each function raises ValueError with what it expected. Given its own result, it returns that again.
"""

import datetime
import json
import os
import re
from fractions import Fraction
from typing import Any


def location(value: Any) -> str:
    """A path or URL."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text or "\0" in text:
        raise ValueError("give a path or URL")
    return os.path.expanduser(text)


def locations(value: Any) -> tuple[Any, ...]:
    """One input or several. A dataset or a table in memory passes through as it is."""
    if isinstance(value, set | frozenset):
        value = sorted(value)
    several = isinstance(value, list | tuple) or (
        hasattr(value, "__next__") and not _holds_rows(value)
    )
    items = list(value) if several else [value]
    inputs = tuple(item if _holds_rows(item) else location(item) for item in items)
    if not inputs:
        raise ValueError("name at least one input")
    return inputs


def _holds_rows(value: Any) -> bool:
    is_table = library_of(value) in ("datasets", "pandas", "polars")
    return is_table or hasattr(value, "__arrow_c_stream__")


def library_of(value: Any) -> str | None:
    """The library that an object's class comes from, if it is one whose objects we take."""
    modules = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    known = ("datasets", "pandas", "polars", "tiktoken", "tokenizers", "transformers")
    return next((module for module in modules if module in known), None)


def tokenizer(value: Any) -> Any:
    """A name or a path, or a tokenizer that is already loaded."""
    is_loaded = library_of(value) in ("tiktoken", "tokenizers", "transformers")
    return value if is_loaded else location(value)


_NUMBER = r"(\d{1,20}+(?:\.\d{0,30}+)?|\.\d{1,30}+)"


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
    terms = re.findall(rf"(?<![\d.]){_NUMBER}([a-z]*)", text)
    if not text or "".join(map("".join, terms)) != text or any(u not in _UNITS for _, u in terms):
        raise ValueError("give a time such as 90s, 50m or 1h30m")
    return float(sum(float(number) * _UNITS[unit] for number, unit in terms))


def token_count(value: Any) -> int:
    """From a number, or text such as 500M, 2B or 1e9."""
    text = str(value).strip().lower().replace("_", "").replace(",", "")
    match = re.fullmatch(rf"({_NUMBER}(?:e\+?\d\d?)?)\s*([kmbgt]?)", text)
    if not match:
        raise ValueError("give a number of tokens, such as 500M or 2B")
    power = " kmbt".index(match[3].replace("g", "b") or " ")
    return round(Fraction(match[1]) * int(1000**power))


def share(value: Any) -> float:
    """From a number up to 1, or text such as 0.5%."""
    # Fraction would work out every digit of 1e999999999.
    number = rf"[-+]?{_NUMBER}(?:e[-+]?\d\d?)?|\d{{1,20}}/[1-9]\d{{0,20}}"
    match = re.fullmatch(rf"(?P<number>{number})\s*(?P<percent>%?)", str(value).strip().lower())
    if not match:
        raise ValueError("give a share such as 0.005 or 0.5%")
    return float(Fraction(match["number"]) / (100 if match["percent"] else 1))


def date(value: Any) -> str:
    try:
        return datetime.date.fromisoformat(str(value)).isoformat()
    except ValueError:
        raise ValueError("give a date such as 2025-01-31") from None


def json_object(value: Any) -> str:
    """JSON text in one spelling, from such text or from a dict."""
    try:
        parsed = json.loads(value) if isinstance(value, str) else value
        if isinstance(parsed, dict):
            return json.dumps(dict(sorted(parsed.items())))
    except (ValueError, TypeError, RecursionError):
        pass
    raise ValueError("""give a JSON object, such as '{"enable_thinking": false}'""")


def unescaped(text: str) -> str:
    r"""A shell passes '\n' on as two characters. This makes a line end of them, and so for \t."""
    return re.sub(r"\\[nrt\\]", lambda found: found[0].encode().decode("unicode_escape"), text)
