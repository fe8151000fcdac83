"""Writes a command's result to stdout."""

import json

import click
import msgspec

from tokshard.base import logs
from tokshard.errors import DataError


def print_report(report: msgspec.Struct, as_json: bool) -> None:
    if as_json:
        print_json(report)
    else:
        echo(logs.safe(str(report)))


def print_json(value: object) -> None:
    # `json` escapes all but ASCII, which is safe in any locale and on any terminal.
    echo(json.dumps(msgspec.to_builtins(value)))


def echo(text: str, color: bool | None = None) -> None:
    try:
        click.echo(text, color=color)
    except BrokenPipeError:
        pass  # The reader, such as `head`, has all that it wants.
    except OSError as error:
        raise DataError(f"cannot write to stdout: {error.strerror}.") from None
