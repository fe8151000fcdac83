"""Lowers pre-tokenizers to the kernel's splits and rewrites."""

from collections.abc import Iterator
from typing import assert_never

from tokshard.engine import patterns, program, spec, unicode
from tokshard.engine.compiler.matching import automaton, compile_pattern
from tokshard.engine.compiler.normalizers import replace
from tokshard.engine.compiler.tables import char_table
from tokshard.engine.unicode import CharSet, charset

_GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LONGER_THAN_ANY_TEXT = 1 << 32


def lower_pre_tokenizer(
    pre_tokenizer: spec.PreTokenizer, version: spec.Version
) -> Iterator[program.Operation]:
    match pre_tokenizer:
        case spec.PreTokenizerSequence(members):
            for member in members:
                yield from lower_pre_tokenizer(member, version)
        case spec.ByteLevel(add_prefix_space, _, use_regex):
            if add_prefix_space:
                yield program.Prepend(" ", unless=" ")
            if use_regex:
                yield program.Split(compile_pattern(spec.Pattern(regex=_GPT2_WORDS)), "Isolated")
            yield program.ByteMap()
        case spec.Metaspace(any_whitespace=True):
            yield from _marks_between_words(pre_tokenizer)
        case spec.Metaspace():
            yield from _metaspace(pre_tokenizer, version)
        case spec.Split(pattern, "Isolated", _) if not (pattern.regex or pattern.string):
            # The same pieces, from a pattern that the text can be cut by.
            yield _at_each(~CharSet(), "Isolated")
        case spec.Split(pattern, behavior, invert):
            yield program.Split(compile_pattern(pattern), behavior, invert)
        case spec.Whitespace():
            word, space = charset("rust_word", version), charset("rust_space", version)
            runs = automaton(patterns.runs_of(word, ~(word | space)))
            yield program.Split(runs, "Removed", invert=True)
        case spec.WhitespaceSplit():
            yield _at_each(charset("whitespace", version), "Removed")
        case spec.BertPreTokenizer():
            yield _at_each(charset("whitespace", version), "Removed")
            yield _at_each(charset("punctuation", version), "Isolated")
        case spec.Punctuation("Removed" | "Isolated" as behavior):
            yield _at_each(charset("punctuation", version), behavior)
        case spec.Punctuation(behavior):
            yield _at_each(charset("merging_punctuation", version), behavior)
        case spec.Digits(individual):
            yield _at_each(charset("numeric", version), "Isolated" if individual else "Contiguous")
        case spec.CharDelimiterSplit(delimiter):
            yield _at_each(CharSet.of(delimiter), "Removed")
        case spec.FixedLength(length):
            yield program.FixedLength(min(length, _LONGER_THAN_ANY_TEXT))
        case spec.UnicodeScripts():
            numbered = enumerate(unicode.scripts(version), start=1)
            yield program.ScriptSplit(char_table((chars, number) for number, chars in numbered))
        case _:
            assert_never(pre_tokenizer)


def _metaspace(metaspace: spec.Metaspace, version: spec.Version) -> Iterator[program.Operation]:
    """The reference replaces spaces, prepends the mark, and splits before each mark.

    Another order gives the same, if spaces count as marks: only the first piece can lack a mark.
    The split comes as early as it can, so that the cache can come before the rewrites.
    """
    mark, scheme = metaspace.replacement, metaspace.prepend_scheme
    marks = f"{mark} "
    if scheme == "first":
        yield program.Prepend(mark, marks, "row start" if version == "1.0" else "before any token")
    if metaspace.split:
        yield _at_each(CharSet.of(marks), "MergedWithNext")
    if scheme == "always" and not metaspace.split:
        yield program.Prepend(mark, unless=marks)
    if mark != " ":
        yield replace(spec.Pattern(string=" "), mark)
    if scheme == "always" and metaspace.split:
        yield program.Prepend(mark, unless=mark)


def _marks_between_words(metaspace: spec.Metaspace) -> Iterator[program.Operation]:
    mark, scheme = metaspace.replacement, metaspace.prepend_scheme
    yield program.Strip(left=True, right=True)
    yield replace(spec.Pattern(regex=rf"\s+\x{{{ord(mark):x}}}?"), mark)
    if scheme != "never":
        yield program.Prepend(mark, mark, "before any token" if scheme == "first" else "anywhere")
    if metaspace.split:
        yield _at_each(CharSet.of(mark), "MergedWithNext")


def _at_each(chars: CharSet, behavior: spec.Behavior) -> program.Split:
    return program.Split(automaton(patterns.one_of(chars)), behavior)
