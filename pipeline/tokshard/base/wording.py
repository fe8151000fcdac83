"""Puts numbers and other people's text into messages."""

import re
from collections.abc import Sequence

from tokshard.base.secrets import redact

# C0 and C1 controls but LF, the separators and bidirectional controls, and undecodable bytes.
UNPRINTABLE = re.compile("[\0-\t\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Escapes what could steer a terminal, or could not be encoded."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def describe(error: BaseException) -> str:
    """One line about a library's error, with no secret in it."""
    lines = redact(str(error)).strip().splitlines()
    return lines[0].rstrip(". ") if lines else type(error).__name__


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str], shown: int = 3) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def byte_size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"
