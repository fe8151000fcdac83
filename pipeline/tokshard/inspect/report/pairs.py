"""Removed documents beside their matches, with the words that the two share marked."""

import re
from collections.abc import Iterator
from itertools import groupby, islice
from typing import NamedTuple

from tokshard.inspect.removals import RemovalReport, sample_removals
from tokshard.output.output import Output

_PAIRS_A_REASON = 3
_WORDS_COMPARED, _WORDS_SHOWN, _WORDS_BEFORE = 50_000, 80, 20
_SHARED_RUN = 3
"""A word is marked if it is in a run of this many that the other text has too."""
# In Chinese, Japanese and Thai a character counts as a word, since they have no spaces.
_SPACELESS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"([{_SPACELESS}]|[^\W{_SPACELESS}]{{1,40}}|\W)\W{{0,40}}")


class Stretch(NamedTuple):
    text: str
    is_shared: bool


class Pair(NamedTuple):
    removal: RemovalReport
    removed: list[Stretch] | None
    match: list[Stretch] | None
    """An excerpt is None if its source is gone."""


def removed_pairs(output: Output) -> list[Pair]:
    removals = sample_removals(output, _PAIRS_A_REASON) if output.manifest.removed else []
    return [
        Pair(
            each,
            _excerpt(each.text, each.match_text, each.reason),
            _excerpt(each.match_text, each.text, each.reason),
        )
        for each in removals
    ]


def _excerpt(text: str | None, other: str | None, reason: str) -> list[Stretch] | None:
    """It shows where two copies differ most, or where a document holds a test question."""
    if text is None:
        return None
    words, theirs = _words(text), _words(other or "")
    length = max(min(_SHARED_RUN, len(words), len(theirs)), 1)
    their_runs = set(_runs(theirs, length))
    is_shared = [False] * len(words)
    for at, run in enumerate(_runs(words, length)):
        if run in their_runs:
            is_shared[at : at + length] = [True] * length
    first = _start_of_longest(is_shared, reason == "excluded")
    start = max(min(first - _WORDS_BEFORE, len(words) - _WORDS_SHOWN), 0)
    shown = range(start, min(start + _WORDS_SHOWN, len(words)))
    stretches = [
        Stretch("".join(words[at][0] for at in places), shared)
        for shared, places in groupby(shown, is_shared.__getitem__)
    ]
    gap = [Stretch(" … ", False)]
    goes_on = bool(shown) and words[shown[-1]].end() < len(text)
    return gap * (start > 0) + stretches + gap * goes_on


def _start_of_longest(flags: list[bool], wanted: bool) -> int:
    """Of the runs of flags that have the value `wanted`. It is 0 if there are none."""
    runs = groupby(range(len(flags)), flags.__getitem__)
    return max((list(places) for flag, places in runs if flag == wanted), key=len, default=[0])[0]


def _words(text: str) -> list[re.Match[str]]:
    """Each match is a word, as its group 1, and the spacing and punctuation after it."""
    return list(islice(_WORD.finditer(text), _WORDS_COMPARED))


def _runs(words: list[re.Match[str]], length: int) -> Iterator[tuple[str, ...]]:
    folded = [word[1].casefold() for word in words]
    return zip(*(folded[skipped:] for skipped in range(length)), strict=False)
