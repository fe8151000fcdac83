"""Compiles the patterns of Split and Replace, which mean what they mean in Oniguruma.

parser -> tree -> nfa -> dfa -> minimize -> automaton, which the kernel runs
               -> backtracking, for what no automaton can express

`fancy` first translates the patterns of tiktoken and of tokenizers 1.0.
"""

from contextlib import suppress
from functools import lru_cache

from tokshard.engine.patterns.automaton import Automaton as Automaton
from tokshard.engine.patterns.automaton import build_automaton
from tokshard.engine.patterns.backtracking import Backtracker
from tokshard.engine.patterns.nfa import Inexpressible
from tokshard.engine.patterns.parser import parse_regex as parse_regex
from tokshard.engine.patterns.tree import Chars, Repeat, char, choice, concat
from tokshard.engine.patterns.tree import PatternError as PatternError
from tokshard.engine.unicode import CharSet


@lru_cache(maxsize=32)
def compile_regex(pattern: str) -> Automaton | Backtracker:
    """An automaton if one within the limits can match the pattern. Raises PatternError."""
    with suppress(Inexpressible, RecursionError):
        return build_automaton(parse_regex(pattern))
    return backtracker(pattern)


@lru_cache(maxsize=32)
def backtracker(pattern: str) -> Backtracker:
    """A matcher that runs in Python, for any pattern. Raises PatternError."""
    return Backtracker(pattern)


def literal(text: str) -> Automaton:
    """Matches `text`. Raises PatternError if that takes too many states."""
    try:
        return build_automaton(concat(*map(char, text)))
    except Inexpressible:
        raise PatternError(f"a literal pattern of {len(text):,} characters is too long") from None


def one_of(chars: CharSet) -> Automaton:
    """Matches one character out of `chars`."""
    return build_automaton(Chars(chars))


def runs_of(*sets: CharSet) -> Automaton:
    """Matches as `[a]+|[b]+` does."""
    return build_automaton(choice(*(Repeat(Chars(chars), 1, None) for chars in sets)))
