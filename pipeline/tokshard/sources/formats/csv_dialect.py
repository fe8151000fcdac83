"""Works out how a CSV file is written, from its first lines and the name of the text column."""

import csv
import re
from dataclasses import dataclass
from typing import Any

from tokshard.errors import UsageError
from tokshard.job import Job
from tokshard.sources import columns

_DELIMITERS = (",", ";", "\t", "|")
_LINES_SEARCHED = 30


@dataclass(frozen=True)
class Dialect:
    header: list[str]
    lines_above: int
    """The lines before the header."""
    options: dict[str, Any]
    """For `csv.reader`."""


def sniff(sample: list[str], job: Job, *, tabs: bool) -> Dialect:
    """`sample` is the file's first lines, and `tabs` says whether its name suggests tabs."""
    delimiters: tuple[str, ...] = ("\t", *_DELIMITERS) if tabs else _DELIMITERS
    first = next(index for index, line in enumerate(sample) if line.strip())
    if declared := re.fullmatch(r'"?sep=(.)"?[\r\n]*', sample[first], re.IGNORECASE):
        delimiters, first = (declared[1],), first + 1
    if job.delimiter is not None:
        delimiters = (_asked_delimiter(job.delimiter),)

    above, delimiter = _find_header(sample, first, delimiters, job.text_column)
    options: dict[str, Any] = {"delimiter": delimiter, "strict": True}
    if job.quoting == "none" or (not job.quoting and delimiter == "\t" and _bare(sample[above:])):
        options["quoting"] = csv.QUOTE_NONE
    options["skipinitialspace"] = _spaced(sample[above:], delimiter)
    return Dialect(_fields(sample, above, delimiter), above, options)


def _asked_delimiter(written: str) -> str:
    delimiter = "\t" if written.lower() in ("tab", "\\t") else written
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise UsageError(f"--delimiter cannot be {written!r}: give one character, or 'tab'.")
    return delimiter


def _fields(sample: list[str], index: int, delimiter: str) -> list[str]:
    lines = sample[index : index + _LINES_SEARCHED]
    return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " "), [])


def _find_header(
    sample: list[str], first: int, delimiters: tuple[str, ...], text_column: str
) -> tuple[int, str]:
    """The header's line and delimiter. With none that names the text column, the likeliest."""

    def width(index: int, delimiter: str) -> int:
        return sum(bool(field.strip()) for field in _fields(sample, index, delimiter))

    candidates = range(first, min(len(sample), first + _LINES_SEARCHED))
    titles = [index for index in candidates if not sample[index].startswith("#")]
    for index in candidates:
        for delimiter in sorted(delimiters, key=lambda each: -len(_fields(sample, index, each))):
            if columns.matches(text_column, _fields(sample, index, delimiter)):
                # A title is narrower than the header. Under a line as wide, the word is data.
                widest = max(width(index, delimiter) - 1, 1)
                if all(width(title, delimiter) <= widest for title in titles if title < index):
                    return index, delimiter
    guesses = [(index, delimiter) for index in titles[:5] or [first] for delimiter in delimiters]
    return max(guesses, key=lambda guess: min(width(*guess), 2))


def _bare(lines: list[str]) -> bool:
    """Whether a TSV file's quotes are ordinary text. Both conventions are common."""
    rest, enclosed = re.subn(r'(?<![^\t\r\n])"(?:[^"]++|"")*+"(?![^\t\r\n])', "", "".join(lines))
    stray = sum('"' in line for line in rest.split("\n"))
    return stray > 0 and stray >= enclosed


def _spaced(lines: list[str], delimiter: str) -> bool:
    """Whether a space follows the delimiter in the header, and before every unquoted field."""
    if delimiter in " \t":
        return False
    plain = re.sub(r'"[^"]*(?:"|$)', '"', "".join(lines[:_LINES_SEARCHED]))
    spaced_header = f"{delimiter} " in re.split("[\r\n]", plain)[0]
    return spaced_header and not re.search(rf'{re.escape(delimiter)}[^ "\r\n]', plain)
