"""Which columns a job reads, and what it needs of each."""

from typing import Literal, NamedTuple

import pyarrow as pa

from tokshard.options.expression import parse_expression
from tokshard.options.job import RowOptions

JSON_TEXT = pa.struct({"spelled as JSON": pa.string()})
"""The type of a conversation from a JSON file. A struct would give messages each other's keys."""


class Wanted(NamedTuple):
    name: str
    flag: str
    """The option that names it."""
    form: Literal["text", "kept", "any as text", "any", "json", "filtered"]
    """What must be in it, which decides the type that a JSON file's values get."""
    needed_in: Literal["every file", "some file", "no file"] = "some file"
    """A key that no row of one JSON file has is null there, if some other file has it."""
    is_tokenized: bool = True
    may_be_null: bool = True
    """If false, a null makes a bad row, and so does an empty CSV field."""
    holds_classes: bool = False
    """Whether the names of a ClassLabel are read with it."""

    @classmethod
    def classes(cls, name: str, flag: str) -> "Wanted":
        return cls(name, flag, "any", "every file", is_tokenized=False, holds_classes=True)

    @property
    def key(self) -> str:
        """Its name in a batch."""
        if self.form == "filtered":
            return filter_key(self.name)
        return json_key(self.name) if self.form == "json" else self.name


def json_key(name: str) -> str:
    """A conversation may be kept or filtered by too, and then a batch has it in two forms."""
    return f"{name} as JSON"


def filter_key(name: str) -> str:
    """A filter sees a column's own values, and not those of the type in which it is kept."""
    return f"{name} for --where"


def wanted_columns(of_examples: list[Wanted], options: RowOptions) -> list[Wanted]:
    """Adds the columns that are kept, counted by or filtered by. Gives each key once."""
    others = [Wanted(name, "--keep", "kept") for name in options.keep]
    if name := options.grouping_column():
        others.append(Wanted(name, "--by", "any as text"))
    if options.where is not None:
        names = parse_expression(options.where).columns.values()
        texts = {each.name for each in of_examples if each.form == "text"}
        others += [Wanted(name, "--where", "filtered") for name in names if name not in texts]

    wanted: dict[str, Wanted] = {}
    for each in (*of_examples, *(other._replace(is_tokenized=False) for other in others)):
        first = wanted.setdefault(each.key, each)
        if each.form in ("text", "kept") and first.form != "text":
            wanted[each.key] = first._replace(form=each.form)
    return list(wanted.values())
