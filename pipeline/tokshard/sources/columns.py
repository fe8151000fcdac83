"""Finds the columns that a job names among those that a file has."""

import os
from collections.abc import Iterable, Sequence

import pyarrow as pa

from tokshard.errors import UsageError
from tokshard.messages.wording import some
from tokshard.options.job import RowOptions

_MOST_LISTED = 30


def text_names(options: RowOptions) -> list[str]:
    return list(
        dict.fromkeys(n for n in (options.text_column, options.pair_column) if n is not None)
    )


def wanted_names(options: RowOptions) -> list[str]:
    return list(dict.fromkeys([*text_names(options), *options.keep]))


def matches(wanted: str, present: Iterable[str]) -> list[str]:
    """The names that equal `wanted`, or else those that differ only in case or outer spaces."""
    loose = [name for name in present if _fold(name) == _fold(wanted)]
    return [name for name in loose if name == wanted] or loose


def _fold(name: str) -> str:
    return name.lstrip("\ufeff").strip().casefold()


def locate(options: RowOptions, present: Sequence[str], file: str) -> dict[str, str]:
    """Maps each column that the job names to the file's spelling of it."""
    located = {}
    for wanted in wanted_names(options):
        found = matches(wanted, present)
        if not found:
            raise UsageError(no_such_column(wanted, options, present, file))
        if len(found) > 1:
            raise UsageError(
                f"{file} has several columns that {wanted!r} could mean: {_listed(found)}. "
                f"Give {_flag(wanted, options)} the exact name, or rename one of them."
            )
        located[wanted] = found[0]
    return located


def locate_typed(options: RowOptions, schema: pa.Schema, file: str) -> dict[str, str]:
    """Does what `locate` does, and checks that the text columns hold text."""
    located = locate(options, schema.names, file)
    for wanted in text_names(options):
        kind = schema.field(located[wanted]).type
        if not is_text(kind) and kind != pa.null():
            others = [field.name for field in schema if is_text(field.type)]
            raise UsageError(
                f"{file}: the column {located[wanted]!r} holds {kind}, not text. "
                f"Its text columns: {_listed(others)}. Name one with {_flag(wanted, options)}."
            )
    return located


def of_plain_text(options: RowOptions, file: str) -> dict[str, pa.DataType]:
    """Checks a job against a file that is nothing but text, and gives the kept types."""
    locate(options, [options.text_column], file)
    return dict.fromkeys(options.keep, pa.string())


def is_text(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.JsonType):
        kind = kind.storage_type
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return pa.types.is_fixed_size_binary(kind) or kind in (
        pa.string(),
        pa.large_string(),
        pa.string_view(),
        pa.binary(),
        pa.large_binary(),
        pa.binary_view(),
    )


def no_such_column(wanted: str, options: RowOptions, present: Sequence[str], file: str) -> str:
    remedy = f"Name one of them with {_flag(wanted, options)}."
    if f"/{wanted}=" in file:
        remedy += f" Folder names such as {wanted}=... are not columns; --columns has source_file."
    elif "." in wanted and matches(wanted.partition(".")[0], present):
        remedy += " A field inside a column cannot be named."
    if file not in (os.path.abspath(item) for item in options.inputs if isinstance(item, str)):
        remedy += " If this file holds no rows, leave it out by a pattern such as 'corpus/*.jsonl'."
    return f"{file} has no column {wanted!r}. Its columns: {_listed(present)}. {remedy}"


def _flag(wanted: str, options: RowOptions) -> str:
    if wanted == options.text_column:
        return "--text-column"
    return "--pair-column" if wanted == options.pair_column else "--keep"


def _listed(names: Sequence[str]) -> str:
    return some([repr(name[:60]) for name in names], _MOST_LISTED) or "none"
