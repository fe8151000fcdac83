"""Parses `--text-format`, such as "{title}\\n\\n{body}"."""

import string

from tokshard.errors import UsageError
from tokshard.options.values import unescaped


def parse_text_format(text: str) -> list[tuple[str, str | None]]:
    """Each stretch of fixed text, with the name of the column that follows it."""
    try:
        items = list(string.Formatter().parse(text))
    except ValueError as error:
        raise _refusal(text, str(error).lower()) from None
    for _, name, style, conversion in items:
        if name == "" or style or conversion:
            raise _refusal(text, "braces hold a column's name, and nothing else")
    if not any(name for _, name, _, _ in items):
        raise _refusal(text, "it names no column")
    return [(unescaped(fixed), name) for fixed, name, _, _ in items]


def _refusal(text: str, why: str) -> UsageError:
    return UsageError(
        f"--text-format cannot be {text!r}: {why}. Write a column as {{title}}, and a brace of the "
        "text itself twice."
    )
