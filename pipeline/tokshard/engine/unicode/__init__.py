"""Unicode as tokenizers 0.23.3 sees it, which is a different version in almost every component.

scripts/generate_unicode.py writes the JSON files here by probing the reference. version_2.json has
what tokenizers 1.0.1 sees otherwise. A set is stored as the differences between its successive
bounds. Each table is decoded on first use.
"""

from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from tokshard.engine.files import Version
from tokshard.engine.unicode.charset import CODE_POINTS as CODE_POINTS
from tokshard.engine.unicode.charset import CharSet as CharSet

SetName = Literal[
    "whitespace",  # Strip, WhitespaceSplit, BertPreTokenizer, offset trimming
    "rust_word",  # \w in the Whitespace pre-tokenizer
    "single_word",  # what an added token with that flag may not touch
    "rust_space",  # \s in the Whitespace pre-tokenizer and in `lstrip` and `rstrip`
    "numeric",  # Digits
    "punctuation",  # Punctuation, BertPreTokenizer
    "merging_punctuation",  # Punctuation with a behavior other than Removed and Isolated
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


_SAME_IN_VERSION_1 = {"single_word": "rust_word", "merging_punctuation": "punctuation"}


@cache
def charset(name: SetName, version: Version) -> CharSet:
    return _set(
        _component(_SAME_IN_VERSION_1.get(name, name) if version == "1.0" else name, version)
    )


@cache
def lowercase(version: Version) -> dict[int, tuple[int, ...]]:
    """What Lowercase turns each code point into, if it changes it."""
    return _mapping(_rows("lowercase", version))


@cache
def decompositions(version: Version, *, compatibility: bool) -> dict[int, tuple[int, ...]]:
    """The full NFD, or NFKD, of each code point that has one. Hangul syllables are left out."""
    canonical = _mapping(_rows("canonical", version))
    if not compatibility:
        return canonical
    return dict(sorted((canonical | _mapping(_rows("compatibility", version))).items()))


@cache
def combining_order(version: Version) -> dict[int, int]:
    """For the non-starters of decomposed text, a number from 1 that sorts as their class does."""
    classes = enumerate(_component("combining_classes", version), start=1)
    return dict(sorted((point, order) for order, steps in classes for point in _set(steps)))


@cache
def compositions(version: Version) -> dict[tuple[int, int], int]:
    """The primary composite of each pair that has one. Hangul syllables are left out."""
    return {(a, b): composite for composite, a, b in _rows("compositions", version)}


@cache
def grapheme_classes(version: Version) -> dict[GraphemeClass, CharSet]:
    """The classes of UAX 29 for Precompiled. The last four overlap the others.

    Regional indicators are left out: only clusters under six bytes are looked up whole, and
    pairing these four-byte characters cannot make or break one.
    """
    return {name: _set(steps) for name, steps in _component("graphemes", version).items()}


@cache
def scripts(version: Version) -> list[CharSet]:
    """The scripts that UnicodeScripts tells apart. What is in none goes with any script."""
    return [_set(steps) for steps in _component("scripts", version)]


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


def _component(name: str, version: Version) -> Any:
    differs = version == "2.0" and name in _file("version_2")
    return _table("version_2" if differs else "components", name)


def _rows(name: str, version: Version) -> list[list[int]]:
    return sorted(
        _table("components", name) + (_table("version_2", name) if version == "2.0" else [])
    )


def _set(steps: list[int]) -> CharSet:
    return CharSet(np.cumsum(steps))


def _mapping(rows: list[list[int]]) -> dict[int, tuple[int, ...]]:
    return {row[0]: tuple(row[1:]) for row in rows}
