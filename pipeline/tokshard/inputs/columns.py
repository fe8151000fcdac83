"""Finds the columns that a job names: in a file, inside one of its columns, or in its path."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from tokshard.base.wording import some
from tokshard.errors import UsageError
from tokshard.inputs.wanted import Wanted
from tokshard.options.job import RowOptions

Partition = Mapping[str, str | None]
"""Values that a file has from its folders, such as "en" for `lang` under lang=en/."""

_MOST_LISTED = 30
_MOST_DOTS = 32
"""Only so many dots of a name are tried as the border between a column and its field."""
_CHAT_COLUMNS = ("messages", "conversations")
_WORDS_COLUMNS = ("words", "tokens")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Found(NamedTuple):
    path: tuple[str, ...]
    """A column's name as the file spells it, and maybe those of fields inside."""
    type: pa.DataType

    def values(self, batch: pa.RecordBatch) -> pa.Array:
        array = batch.column(self.path[0])
        for name in self.path[1:]:
            array = array.flatten()[array.type.get_field_index(name)]
        return array


class Columns:
    """The columns that a job reads from one file."""

    def __init__(
        self,
        options: RowOptions,
        wanted: list[Wanted],
        file: str,
        partition: Partition | None = None,
    ) -> None:
        """`partition` is the one that the file's survey has found."""
        self._options, self.file = options, file
        self.wanted = wanted
        self.partition = dict(self._from_folders() if partition is None else partition)
        """Values from the folders, by the job's names. `find` drops those that the file has too."""

    @property
    def main_name(self) -> str:
        """The column whose name shows which line of a file is its header."""
        return next((w for w in self.wanted if w.name not in self.partition), self.wanted[0]).name

    @property
    def list_name(self) -> str | None:
        """The column that a row stands for, if the row is a bare list."""
        first = self.wanted[0]
        return first.name if first.flag in ("--chat", "--words-column") else None

    def find(self, schema: pa.Schema) -> dict[Wanted, Found]:
        """The wanted columns that the file has. Raises UsageError if it lacks one that it needs."""
        found = {}
        for wanted in self.wanted:
            candidates = list(_candidates(wanted.name, list(schema)))
            if len(candidates) > 1:
                names = _listed([".".join(each.path) for each in candidates])
                raise UsageError(
                    f"{self.file} has several columns that {wanted.name!r} could mean: {names}. "
                    f"Give {wanted.flag} the exact name, or rename one of them."
                )
            if candidates:
                found[wanted] = self._checked(wanted, candidates[0], schema)
                self.partition.pop(wanted.name, None)
            elif wanted.name not in self.partition and wanted.needed_in != "no file":
                raise UsageError(self.no_such_column(wanted, [name for name, _ in _leaves(schema)]))
        return found

    def find_in_header(self, names: Sequence[str]) -> dict[str, int]:
        """For a format that has only text: each column's place among the `names`, by its key."""
        found = self.find(pa.schema([(name, pa.string()) for name in names]))
        return {wanted.key: names.index(each.path[0]) for wanted, each in found.items()}

    def of_plain_text(self) -> list[str]:
        """The keys that stand for the text, in a file that is nothing else."""
        first = self.wanted[0]
        name = first.name if first.needed_in == "every file" else self._options.text_column
        if not self.partition and all(each.name == name for each in self.wanted):
            return [each.key for each in self.wanted]  # Such files come in their thousands.
        return list(self.find_in_header([name]))

    def no_such_column(self, wanted: Wanted, present: Sequence[str]) -> str:
        remedy = f"Name one of them with {wanted.flag}."
        if wanted.flag == "--where":
            expression = self._options.where or ""
            place = expression.find(wanted.name.partition(".")[0]) + 1
            remedy = f"Name one of them in --where, at character {place}, or put text in quotes."
        elif wanted.flag == "--text-column" and (chat := {*present} & {*_CHAT_COLUMNS}):
            remedy += f" For conversations, pass --chat {min(chat)}."
        elif wanted.flag == "--text-column" and (words := {*present} & {*_WORDS_COLUMNS}):
            remedy += f" For lists of words, pass --words-column {min(words)}."
        inputs = (item for item in self._options.inputs if isinstance(item, str))
        if os.path.isabs(self.file) and self.file not in map(os.path.abspath, inputs):
            remedy += (
                " If this file holds no rows, leave it out by a pattern such as 'corpus/*.jsonl'."
            )
        columns = _listed([*present, *_folder_values(self.file)])
        return f"{self.file} has no column {wanted.name!r}. Its columns: {columns}. {remedy}"

    def _from_folders(self) -> Iterator[tuple[str, str | None]]:
        values = _folder_values(self.file)
        for wanted in self.wanted if values else ():
            if names := matches(wanted.name, values):
                yield wanted.name, values[names[0]]

    def _checked(self, wanted: Wanted, found: Found, schema: pa.Schema) -> Found:
        if wanted.form == "text" and not is_text(found.type) and found.type != pa.null():
            others = [name for name, kind in _leaves(schema) if is_text(kind)]
            remedy = f"Its text columns: {_listed(others)}. Name one with {wanted.flag}."
            if wanted.flag == "--text-column" and hasattr(found.type, "value_type"):
                remedy += " For a list of messages use --chat, and for one of words --words-column."
            name = ".".join(found.path)
            raise UsageError(
                f"{self.file}: the column {name!r} holds {found.type}, not text. {remedy}"
            )
        return found


def matches(wanted: str, present: Iterable[str]) -> list[str]:
    """The names that equal `wanted`, or else those that differ only in case or outer spaces."""
    loose = [name for name in present if _fold(name) == _fold(wanted)]
    return [name for name in loose if name == wanted] or loose


def _fold(name: str) -> str:
    return name.lstrip("\ufeff").strip().casefold()


def divisions(name: str) -> Iterator[tuple[str, str]]:
    """The ways to read a name as a column and something inside it, the longest column first."""
    dots = [dot.start() for dot in islice(re.finditer(r"\.", name), _MOST_DOTS)]
    return ((name[:dot], name[dot + 1 :]) for dot in reversed(dots))


def _candidates(name: str, fields: list[pa.Field]) -> Iterator[Found]:
    names = [field.name for field in fields]
    if whole := matches(name, names):
        yield from (Found((field.name,), field.type) for field in fields if field.name in whole)
        return
    for outer, inner in divisions(name):
        spellings = matches(outer, names)
        structs = [f for f in fields if f.name in spellings and pa.types.is_struct(f.type)]
        if inside := [(f.name, each) for f in structs for each in _candidates(inner, list(f.type))]:
            yield from (Found((column, *each.path), each.type) for column, each in inside)
            return


def _leaves(fields: Iterable[pa.Field], prefix: str = "") -> Iterator[tuple[str, pa.DataType]]:
    """The columns, with a struct's fields in its place."""
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field.type


def _folder_values(file: str) -> dict[str, str | None]:
    folders = (folder.partition("=") for folder in file.split("/")[:-1] if "=" in folder)
    return {
        unquote(name): None if value == _NULL_PARTITION else unquote(value)
        for name, _, value in folders
    }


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


def _listed(names: Sequence[str]) -> str:
    return some([repr(name[:60]) for name in names], _MOST_LISTED) or "none"
