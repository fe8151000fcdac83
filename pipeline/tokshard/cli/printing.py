"""Writes a command's result to stdout."""

import io
import json
import re
import sys
from collections.abc import Iterable

import click
import msgspec

from tokshard.base import logs
from tokshard.base.wording import UNPRINTABLE
from tokshard.errors import DataError


def print_report(report: msgspec.Struct, as_json: bool) -> None:
    if as_json:
        print_json(report)
    else:
        echo(logs.safe(str(report)))


def print_json(value: object) -> None:
    # `json` escapes all but ASCII, which is safe in any locale and on any terminal.
    echo(json.dumps(msgspec.to_builtins(value)))


def print_json_lines(values: Iterable[object]) -> None:
    """As UTF-8 in any locale, so that the text can be read and searched. It streams."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    for value in values:
        line = UNPRINTABLE.sub(_escaped_for_json, json.dumps(value, ensure_ascii=False))
        if not echo(line):
            return


def _escaped_for_json(found: re.Match[str]) -> str:
    return f"\\u{ord(found[0]):04x}"


def echo(text: str, color: bool | None = None) -> bool:
    """Returns False if the reader, such as `head`, has all that it wants."""
    try:
        click.echo(text, color=color)
    except BrokenPipeError:
        return False
    except OSError as error:
        raise DataError(f"cannot write to stdout: {error.strerror}.") from None
    return True
