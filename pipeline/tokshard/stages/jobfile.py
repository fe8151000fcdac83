"""Reads a job's options from a TOML file."""

import contextlib
import glob
import json
import os
import tomllib
from collections.abc import Callable, Mapping
from typing import Any

from tokshard.errors import UsageError
from tokshard.options.declaring import Field, convert
from tokshard.options.expression import all_of
from tokshard.options.job import FIELDS
from tokshard.options.mix import MIX_FIELDS

STEP_KINDS = ("run", "mix")
"""The tables of a build file."""


def read_job_file(path: str, fields: Mapping[str, Field] = FIELDS) -> dict[str, Any]:
    """The file's options, checked and typed, with its paths made relative to its folder."""
    try:
        table = read_toml(path)
        command = _command_for(table)
        if command and command != ("mix" if "sources" in fields else "run"):
            raise UsageError(f"this is a job for `tokshard {command}`.")
        _check_tables(table, os.path.dirname(path))
        values = convert(table, fields)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return with_paths_from(os.path.dirname(path), values)


def overridden(values: Mapping[str, Any], by: Mapping[str, Any]) -> dict[str, Any]:
    """Of converted options. A filter is never replaced: both hold."""
    filters = [each["where"] for each in (values, by) if each.get("where")]
    return {**values, **by, **({"where": all_of(filters)} if filters else {})}


def with_paths_from(
    folder: str, values: Mapping[str, Any], steps: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """Makes the paths among converted options relative to `folder`.

    `steps` has the outputs that a mix may give by name, as in a build file.
    """

    def output(written: str) -> str:
        return (steps or {}).get(written) or _beside(folder, written)

    resolvers: dict[str, Callable[[Any], Any]] = {
        "inputs": lambda inputs: tuple(_input(folder, each) for each in inputs),
        "tokenizer": lambda name: _tokenizer(folder, name),
        "chat_template": lambda path: path if path == "none" else _beside(folder, path),
        "output": lambda path: _beside(folder, path),
        "log_file": lambda path: _beside(folder, path),
        "sources": lambda sources: tuple((output(path), weight) for path, weight in sources),
        "exclude": lambda paths: tuple(map(output, paths)),
        "after": output,
    }
    return {
        name: resolvers[name](value) if name in resolvers else value
        for name, value in values.items()
    }


def command_for(path: str) -> str | None:
    """The command that the file is written for, if its keys show that."""
    with contextlib.suppress(UsageError):  # Reading it as a job will say what is wrong.
        return _command_for(read_toml(path))
    return None


def _command_for(table: dict[str, Any]) -> str | None:
    groups = [table[kind] for kind in STEP_KINDS if isinstance(table.get(kind), dict)]
    if any(isinstance(step, dict) for group in groups for step in group.values()):
        return "build"
    return "mix" if "sources" in table else "run" if "inputs" in table else None


def read_toml(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            content = file.read()
        # JSON's rule for telling UTF-8, -16 and -32 apart fits any text that starts in ASCII.
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise UsageError(f"cannot read the job file: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError("the job file is not Unicode text. Save it as UTF-8.") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"this is not valid TOML: {error}. {_remedy(text)}") from None


def _check_tables(table: dict[str, Any], folder: str) -> None:
    for key, value in table.items():
        if isinstance(value, dict) and key.replace("-", "_") not in ("sources", "chat_variables"):
            raise UsageError(f"a job file has no such table. Remove the line [{key}].")
    sources = table.get("sources")
    for key in sources.keys() & MIX_FIELDS.keys() if isinstance(sources, dict) else ():
        if not os.path.exists(os.path.join(folder, key)):
            raise UsageError(f"{key} stands under [sources]. Move it above that line.")


def _remedy(text: str) -> str:
    if any(quote in text for quote in "“”‘’"):
        return "Replace the curly quotes with straight ones."
    if "\xa0" in text:
        return "Replace the no-break spaces, as pasting from a web page leaves, with plain ones."
    if "```" in text:
        return "Remove the code fence."
    if "\\" in text:
        return "A path with backslashes goes in 'single quotes'."
    return 'Each line is a comment after #, or reads like: shard_size = "64MB"'


def _beside(folder: str, written: str) -> str:
    return written if "://" in written else os.path.join(folder, written)


def _input(folder: str, written: str) -> str:
    path = _beside(folder, written)
    if path != written and glob.has_magic(folder) and not os.path.exists(path):
        # The folder's own brackets are no pattern, and a glob cannot go up out of a match.
        return os.path.normpath(os.path.join(glob.escape(folder), written))
    return path


def _tokenizer(folder: str, written: str) -> str:
    from tokshard.engine.files import is_hub_name
    from tokshard.engine.loading import split_library

    library, name = split_library(written)
    path = _beside(folder, name)
    if library == "tiktoken" or (is_hub_name(name) and not os.path.lexists(path)):
        return written
    return f"{library}:{path}" if library else path
