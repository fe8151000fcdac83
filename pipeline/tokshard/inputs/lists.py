"""Reads a list that was saved as text, as in a CSV file: by JSON, by Python or by NumPy.

pandas writes `['a', 'b']` for a list, and `['a' 'b']` for one that it read from Parquet.
`ast.literal_eval` would take the second for `['ab']`, so the text is parsed here.
"""

import ast
import contextlib
import math
import re
import warnings
from typing import Any

import msgspec

_TOKEN = re.compile(
    r"""(?sx)[\s,:]*+(?:
      (?P<text>'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+")
    | (?P<opening>[\[{(])
    | (?P<closing>[\]})])
    | (?P<call>(?:array|list|np\.\w+)\()
    | (?P<dtype>dtype=(?:\w+|'[^']*'))
    | (?P<word>[-+.\w]++)
    )"""
)
_WHOLE_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)")
_FRACTION = re.compile(r"-?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?|inf)")
_WORDS: dict[str, Any] = {"True": True, "False": False, "None": None, "nan": None}
_WORDS |= {"true": True, "false": False, "null": None, "NaN": None}
_WORDS |= {"Infinity": math.inf, "-Infinity": -math.inf}
_CLOSING = {"[": "]", "{": "}"}
_MOST_DEPTH = 100


class ShortenedListError(ValueError):
    """NumPy prints only the ends of a list of over 1,000 items."""

    def __init__(self) -> None:
        super().__init__(
            "a list that NumPy shortened with '...' (save the table as Parquet or JSON Lines)"
        )


def parse_spelled(text: str) -> Any:
    """The list, object or single value that `text` spells. Raises ValueError if it spells none."""
    # Most of Python's lists differ from JSON only in their quotes.
    as_json = text if '"' in text or "\\" in text else text.replace("'", '"')
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(as_json)
    text = text.strip()
    unclosed: list[tuple[str, list[Any]]] = [("", [])]
    """The opening and the items of each bracket around the position, outermost first."""
    position, is_shortened = 0, False
    while position < len(text):
        token = _TOKEN.match(text, position)
        if not token or len(unclosed) > _MOST_DEPTH:
            raise ValueError(f"it cannot be read from character {position + 1:,}")
        kind, position = token.lastgroup or "", token.end()
        if kind in ("opening", "call"):
            unclosed.append((token[kind], []))
        elif kind == "closing" and len(unclosed) > 1:
            closed = _closed(*unclosed.pop(), token[kind])
            unclosed[-1][1].append(closed)
        elif token[kind] == "..." and len(unclosed[-1][1]) == 3:
            is_shortened = True
        elif kind != "dtype":
            unclosed[-1][1].append(_text(token[kind]) if kind == "text" else _word(token[kind]))
    if len(unclosed) > 1 or len(unclosed[0][1]) != 1:
        raise ValueError("it is not one whole value")
    if is_shortened:
        raise ShortenedListError
    return unclosed[0][1][0]


def _closed(opening: str, items: list[Any], closing: str) -> Any:
    if closing != _CLOSING.get(opening, ")"):
        raise ValueError(f"{closing!r} closes {opening!r}")
    if opening in ("[", "("):
        return items
    if opening != "{":  # a call such as array([1, 2]) or np.int64(1)
        (value,) = items
        return value
    if not all(isinstance(key, str | int) for key in items[::2]):
        raise ValueError("a key is neither text nor a number")
    return dict(zip(map(str, items[::2]), items[1::2], strict=True))


def _text(quoted: str) -> str:
    if "\\" not in quoted:
        return quoted[1:-1]
    try:
        with warnings.catch_warnings(action="ignore"):
            text: str = ast.literal_eval(quoted)
    except SyntaxError:
        raise ValueError("a text has a broken escape") from None
    # JSON spells an emoji as two surrogates. A lone one raises a ValueError.
    return text.encode("utf-16", "surrogatepass").decode("utf-16")


def _word(word: str) -> Any:
    if word in _WORDS:
        return _WORDS[word]
    if _WHOLE_NUMBER.fullmatch(word):
        return int(word)
    if _FRACTION.fullmatch(word):
        return float(word)
    raise ValueError(f"{word[:40]!r} is not in quotes")
