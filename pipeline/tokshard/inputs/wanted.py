"""Which columns a job reads, and what it needs of each."""

from typing import Literal, NamedTuple

import pyarrow as pa

from tokshard.options.expression import parse_expression
from tokshard.options.job import RowOptions
from tokshard.options.text_format import parse_text_format

JSON_TEXT = pa.struct({"spelled as JSON": pa.string()})
"""The type of a conversation from a JSON file. A struct would give messages each other's keys."""


class Wanted(NamedTuple):
    name: str
    flag: str
    """The option that names it."""
    form: Literal["text", "kept", "any as text", "any", "json"]
    """What must be in it, which decides the type that a JSON file's values get."""
    needed_in: Literal["every file", "some file", "no file"] = "some file"
    """A key that no row of one JSON file has is null there, if some other file has it."""
    is_tokenized: bool = True

    @property
    def key(self) -> str:
        """Its name in a batch."""
        return json_key(self.name) if self.form == "json" else self.name


def json_key(name: str) -> str:
    """A conversation may be kept or filtered by too, and then a batch has it in two forms."""
    return f"{name} as JSON"


def tools_column(options: RowOptions) -> str:
    return options.tools_column or "tools"


def wanted_columns(options: RowOptions) -> list[Wanted]:
    """Each key once. The first is the column that a file is most sure to have."""
    named = _tokenized(options)
    if options.pair_column is not None:
        named.append(Wanted(options.pair_column, "--pair-column", "text", "every file"))
    if options.target_column is not None:
        named.append(Wanted(options.target_column, "--target-column", "text", "every file"))
    others = [Wanted(name, "--keep", "kept") for name in options.keep]
    if name := options.grouping_column():
        others.append(Wanted(name, "--by", "any as text"))
    if options.word_labels is not None:
        others.append(Wanted(options.word_labels, "--word-labels", "any", "every file"))
    if options.where is not None:
        names = parse_expression(options.where).columns.values()
        others += [Wanted(name, "--where", "any") for name in names]

    wanted: dict[str, Wanted] = {}
    for each in (*named, *(other._replace(is_tokenized=False) for other in others)):
        first = wanted.setdefault(each.key, each)
        if each.form in ("text", "kept") and first.form != "text":
            wanted[each.key] = first._replace(form=each.form)
    return list(wanted.values())


def _tokenized(options: RowOptions) -> list[Wanted]:
    if options.words_column is not None:
        return [Wanted(options.words_column, "--words-column", "any", "every file")]
    if options.text_format is not None:
        names = (name for _, name in parse_text_format(options.text_format) if name)
        return [Wanted(name, "--text-format", "any as text") for name in names]
    if not options.is_chat:
        return [Wanted(options.text_column, "--text-column", "text", "every file")]
    if options.chat is not None:
        wanted = [Wanted(options.chat, "--chat", "json", "every file")]
    else:
        wanted = [
            Wanted(options.completion_column or "", "--completion-column", "json", "every file")
        ]
        wanted += [Wanted(name, "--prompt-columns", "json") for name in options.prompt_columns]
    tools = Wanted(tools_column(options), "--tools-column", "json")
    return [*wanted, tools if options.tools_column else tools._replace(needed_in="no file")]
