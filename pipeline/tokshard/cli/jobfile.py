"""Reads a job's options from a TOML file."""

import contextlib
import glob
import json
import os
import tomllib
from collections.abc import Mapping
from typing import Any

from tokshard.errors import UsageError
from tokshard.options.declaring import Field, convert
from tokshard.options.job import FIELDS
from tokshard.options.mix import MIX_FIELDS


def read_job_file(path: str, fields: Mapping[str, Field] = FIELDS) -> dict[str, Any]:
    """The file's options, checked and typed, with its paths made relative to its folder."""
    try:
        table = _parse(path)
        if ("sources" in table and "sources" not in fields) or (
            "inputs" in table and "inputs" not in fields
        ):
            raise UsageError(
                f"this is a job for `tokshard {'mix' if 'sources' in table else 'run'}`."
            )
        values = convert(table, fields)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    folder = os.path.dirname(path)
    if "inputs" in values:
        values["inputs"] = tuple(_input(folder, written) for written in values["inputs"])
    if "sources" in values:
        values["sources"] = tuple((_beside(folder, p), weight) for p, weight in values["sources"])
    if "sources" in fields and "exclude" in values:
        values["exclude"] = tuple(_beside(folder, path) for path in values["exclude"])
    if "tokenizer" in values:
        values["tokenizer"] = _tokenizer(folder, values["tokenizer"])
    for name in values.keys() & {"output", "log_file", "chat_template"}:
        if (name, values[name]) != ("chat_template", "none"):
            values[name] = _beside(folder, values[name])
    return values


def is_mix_file(path: str) -> bool:
    with contextlib.suppress(UsageError):  # Reading it as a job will say what is wrong.
        return "sources" in _parse(path)
    return False


def _parse(path: str) -> dict[str, Any]:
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
        table = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"this is not valid TOML: {error}. {_remedy(text)}") from None
    for key, value in table.items():
        if isinstance(value, dict) and key.replace("-", "_") not in ("sources", "chat_variables"):
            raise UsageError(f"a job file has no such table. Remove the line [{key}].")
    sources = table.get("sources")
    for key in sources.keys() & MIX_FIELDS.keys() if isinstance(sources, dict) else ():
        if not os.path.exists(os.path.join(os.path.dirname(path), key)):
            raise UsageError(f"{key} stands under [sources]. Move it above that line.")
    return table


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
