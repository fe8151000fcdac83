"""Works out how a CSV file is written, from its first lines and the name of the text column."""

import csv
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokshard.errors import UsageError
from tokshard.inputs import columns
from tokshard.inputs.formats import base, extension
from tokshard.inputs.formats.base import OpenInput
from tokshard.inputs.formats.streams import LongLine, TextStream

PADDING = ' \t"\xa0\ufeff'
"""What may surround a name in a header that is repeated, or fill a row that is empty."""
_DELIMITERS = (",", ";", "\t", "|")
_LINES_SEARCHED = 30
_SAMPLE_BYTES = 1 << 18


@dataclass(frozen=True)
class Dialect:
    header: list[str]
    lines_above: int
    """The lines before the header."""
    header_lines: int
    delimiter: str
    bare_quotes: bool
    spaced: bool
    """Whether a space follows each delimiter, and is no part of the field."""
    quotes_in_doubt: bool
    """Whether this TSV file's quotes are taken to enclose fields, with no proof that they do."""
    backslashes: bool
    """Whether a quote inside a quoted field is written with a backslash, and not doubled."""

    @cached_property
    def names(self) -> list[str]:
        return [name.strip(PADDING) for name in self.header]

    @cached_property
    def least_fields(self) -> int:
        """A spreadsheet may write unnamed columns at the right of some rows only."""
        return max((index + 1 for index, name in enumerate(self.names) if name), default=1)

    @property
    def options(self) -> dict[str, Any]:
        """For `csv.reader`."""
        return {
            "delimiter": self.delimiter,
            "quoting": csv.QUOTE_NONE if self.bare_quotes else csv.QUOTE_MINIMAL,
            "skipinitialspace": self.spaced,
            "strict": True,
        }


def sniff(opened: OpenInput, text: TextStream, bare_quotes: bool | None = None) -> Dialect | None:
    """None for a blank file. `bare_quotes` is what an earlier call found, and spares a search."""
    # The module's default is 128 kB, and it has only this one setting for the whole process.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * base.MAX_ROW_BYTES))
    options, sample = opened.options, _sample(text)
    first = next((index for index, line in enumerate(sample) if line.strip()), None)
    if first is None:
        return None
    tabs = extension(opened.name) in (".tsv", ".tab")
    delimiters: tuple[str, ...] = ("\t", *_DELIMITERS) if tabs else _DELIMITERS
    if declared := re.fullmatch(r'"?sep=(.)"?[\r\n]*', sample[first], re.IGNORECASE):
        delimiters, first = (declared[1],), first + 1
    if options.delimiter is not None:
        delimiters = (_asked_delimiter(options.delimiter),)

    above, delimiter = _find_header(sample, first, delimiters, opened.columns.main_name)
    header = _fields(sample, above, delimiter)
    header_lines = 1 + len(re.findall("\r\n?|\n", "\0".join(header)))
    if options.quoting or delimiter != "\t":
        bare_quotes = options.quoting == "none"
    elif bare_quotes is None:
        bare_quotes = _bare(_sample(text, b'"', above))
    if len(header) == 1 and len(delimiters) > 1 and not bare_quotes:
        delimiter = _for_one_column(sample[above + header_lines :], delimiter)
    spaced = _spaced(sample[above:], delimiter)
    guessed = delimiter == "\t" and not options.quoting and not bare_quotes and len(header) > 1
    # A program that quotes fields shows it by a quoted header, or by a doubled quote in a field.
    doubled = (re.search(r'[^\t"]""|""[^\t"\r\n]', line) for line in sample)
    in_doubt = guessed and not sample[above].startswith('"') and not any(doubled)
    backslashes = options.quoting == "backslash"
    return Dialect(
        header, above, header_lines, delimiter, bare_quotes, spaced, in_doubt, backslashes
    )


def has_decimal_commas(text: TextStream, delimiter: str) -> bool:
    """By the first fields that show it. Failing those, a semicolon is a sign of decimal commas."""
    head = text.head.decode(errors="replace")

    def has_decimal(mark: str) -> bool:
        inside = rf"[^\r\n{re.escape(delimiter)}]"
        quote = '"' if mark == delimiter else '"?'
        number = rf"-?(0[{mark}]\d+|\d+[{mark}](\d\d?|\d{{4,}}))"
        return re.search(f"(?<!{inside}){quote}{number}{quote}(?!{inside})", head) is not None

    return has_decimal(",") or (delimiter == ";" and not has_decimal("."))


def _sample(text: TextStream, holding: bytes = b"", skipped: int = 0) -> list[str]:
    """Some lines. They start after `skipped` lines, at the first block with the bytes `holding`."""
    sample: list[str] = []
    size = 0
    for block in text.line_blocks():
        if isinstance(block, LongLine):
            sample.append("?\n")
        elif size or skipped or holding in block:
            lines = text.split(block)
            lines, skipped = lines[skipped:], max(skipped - len(lines), 0)
            if size or any(holding in line for line in lines):
                sample += [line.decode("utf-8", "surrogateescape") for line in lines]
                size += len(block.strip())
        if size >= _SAMPLE_BYTES:
            break
    return sample


def _for_one_column(lines: list[str], delimiter: str) -> str:
    """A header of one column shows no delimiter, so this picks one that no unquoted field has."""
    if re.search(f'"{re.escape(delimiter)}"', "".join(lines).replace('""', "")):
        return delimiter
    rows = re.sub(r'(?<![^\r\n])"(?:[^"]++|"")*+(?:"|$)', "-", "".join(lines)).splitlines()
    if all(delimiter in row for row in rows if row):  # The header lacks a name.
        return delimiter
    unquoted = "".join(rows)
    return next((each for each in (delimiter, *_DELIMITERS) if each not in unquoted), "\x1f")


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
    tabs = {line.count("\t") for line in lines if line.strip()}
    whole_rows = len(lines) >= _LINES_SEARCHED and len(tabs) == 1 and 0 not in tabs
    if whole_rows and rest.count("\n") < sum(line.endswith("\n") for line in lines):
        return True  # Quotes that seem to enclose a line break only happen to pair.
    # Spark's fields, with a backslash before each inner quote, are enclosed too.
    rest, escaped = re.subn(r'(?<![^\t\r\n])"(?:[^"\\]++|\\.)*+"(?![^\t\r\n])', "", rest)
    stray = sum('"' in line for line in rest.split("\n"))
    return stray > 0 and stray >= enclosed + escaped


def _spaced(lines: list[str], delimiter: str) -> bool:
    """Whether a space follows the delimiter in the header, and before every unquoted field."""
    if delimiter in " \t":
        return False
    plain = re.sub(r'"[^"]*(?:"|$)', '"', "".join(lines[:_LINES_SEARCHED]))
    spaced_header = f"{delimiter} " in re.split("[\r\n]", plain)[0]
    return spaced_header and not re.search(rf'{re.escape(delimiter)}[^ "\r\n]', plain)
