"""The examples in the README and the manual."""

import re
import shlex
import typing
from itertools import groupby

from support.paths import ROOT
from tokshard.cli.commands import commands

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^( *)```(\w*)([^\n]*)\n(.*?)^\1```", re.M | re.S)


class Example(typing.NamedTuple):
    place: str
    language: str
    code: str
    may_run: bool


def examples():
    for page in PAGES:
        text = page.read_text()
        for found in FENCE.finditer(text):
            indent, language, remark, code = found.groups()
            line = text.count("\n", 0, found.start()) + 1
            code = re.sub(f"(?m)^{indent}", "", code)
            yield Example(f"{page.name}:{line}", language, code, "no-run" not in remark)


def tokshard_commands(script):
    """The arguments of each call of `tokshard`, up to a pipe, a redirection or the line's end."""
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line if "tokshard" in line else "", posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        for _, group in groupby(lexer, lambda word: bool(re.fullmatch("[;&|<>]+", word))):
            words = list(group)
            for at, word in enumerate(words[:-1]):
                called = at == 0 or words[at + 1] in commands.commands
                if called and word.rpartition("/")[2] == "tokshard":
                    yield words[at + 1 :]
