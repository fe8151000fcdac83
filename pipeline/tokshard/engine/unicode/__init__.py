"""Unicode as tokenizers 0.23.3 sees it, which is a different version in almost every component.

scripts/generate_unicode.py writes the two JSON files here by probing the reference. A set is
stored as the differences between its successive bounds. Each table is decoded on first use.
"""

from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from tokshard.engine.unicode.charset import CODE_POINTS as CODE_POINTS
from tokshard.engine.unicode.charset import CharSet as CharSet

SetName = Literal[
    "whitespace",  # Strip, WhitespaceSplit, BertPreTokenizer, offset trimming
    "rust_word",  # \w in the Whitespace pre-tokenizer and in `single_word`
    "rust_space",  # \s in the Whitespace pre-tokenizer and in `lstrip` and `rstrip`
    "numeric",  # Digits
    "punctuation",  # Punctuation, BertPreTokenizer
    "bert_removed",
    "bert_spaced",  # what cleaning turns into a space; none of it is removed
    "bert_cjk",
    "bert_accents",  # dropped after NFD
    "marks",  # StripAccents
    "nmt_removed",
    "nmt_spaced",
]

GraphemeClass = Literal[
    "cr", "lf", "control", "prepend", "extend", "zwj", "spacing_mark",
    "l", "v", "t", "lv", "lvt",
    "pictographic", "conjunct_consonant", "conjunct_linker", "conjunct_extend",
]  # fmt: skip


@cache
def charset(name: SetName) -> CharSet:
    return _set(_table("components", name))


@cache
def lowercase() -> dict[int, tuple[int, ...]]:
    """What Lowercase turns each code point into, if it changes it."""
    return _mapping(_table("components", "lowercase"))


@cache
def decompositions(*, compatibility: bool) -> dict[int, tuple[int, ...]]:
    """The full NFD, or NFKD, of each code point that has one. Hangul syllables are left out."""
    canonical = _mapping(_table("components", "canonical"))
    if not compatibility:
        return canonical
    return dict(sorted((canonical | _mapping(_table("components", "compatibility"))).items()))


@cache
def combining_order() -> dict[int, int]:
    """For the non-starters of decomposed text, a number from 1 that sorts as their class does."""
    classes = enumerate(_table("components", "combining_classes"), start=1)
    return dict(sorted((point, order) for order, steps in classes for point in _set(steps)))


@cache
def compositions() -> dict[tuple[int, int], int]:
    """The primary composite of each pair that has one. Hangul syllables are left out."""
    return {(a, b): composite for composite, a, b in _table("components", "compositions")}


@cache
def grapheme_classes() -> dict[GraphemeClass, CharSet]:
    """The classes of UAX 29 for Precompiled. The last four overlap the others.

    Regional indicators are left out: only clusters under six bytes are looked up whole, and
    pairing these four-byte characters cannot make or break one.
    """
    return {name: _set(steps) for name, steps in _table("components", "graphemes").items()}


@cache
def scripts() -> list[CharSet]:
    """The scripts that UnicodeScripts tells apart. What is in none goes with any script."""
    return [_set(steps) for steps in _table("components", "scripts")]


@cache
def regex_property(name: str) -> CharSet | None:
    r"""Oniguruma's \p{name}, for a name in lower case without spaces, hyphens or underscores.

    Two more names, "bare word" and "bracket punct", are \w outside brackets and [[:punct:]].
    """
    entry = _table("oniguruma", name) if name in _file("oniguruma") else None
    if isinstance(entry, str):
        return regex_property(entry)
    return None if entry is None else _set(entry)


@cache
def case_classes() -> dict[int, tuple[int, ...]]:
    """For each code point that Oniguruma's (?i) takes for others, all of them and itself."""
    return {point: tuple(cases) for cases in _table("oniguruma", "case classes") for point in cases}


@cache
def long_case_folds() -> dict[int, tuple[int, ...]]:
    """The code points that fold to several, as ß does to ss."""
    return _mapping(_table("oniguruma", "long case folds"))


@cache
def _file(name: str) -> dict[str, msgspec.Raw]:
    content = Path(__file__).with_name(f"{name}.json").read_bytes()
    return msgspec.json.decode(content, type=dict[str, msgspec.Raw])


def _table(file: str, name: str) -> Any:
    return msgspec.json.decode(_file(file)[name])


def _set(steps: list[int]) -> CharSet:
    return CharSet(np.cumsum(steps))


def _mapping(rows: list[list[int]]) -> dict[int, tuple[int, ...]]:
    return {row[0]: tuple(row[1:]) for row in rows}
