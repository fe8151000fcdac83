"""Both matchers against Oniguruma, as the reference runs it."""

import random
from bisect import bisect_right

import pytest
from tokenizers import Regex, decoders, pre_tokenizers

from support.effort import seeds
from support.hard_text import HARD_STRINGS
from support.regexes import random_regex, random_subject
from tokshard.engine.patterns import (
    Automaton,
    Backtracker,
    PatternError,
    compile_regex,
    literal,
    one_of,
    runs_of,
)
from tokshard.engine.unicode import CharSet

MARK = "\U000f0000"
CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"

# fmt: off
AUTOMATA = [
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|\s*[\r\n]+|\s+(?!\S)|\s+",
    r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+" + CONTRACTIONS + "?",
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+|\s++$|\s",
    r"[\p{L}&&[^\p{Han}]]+", r" ?[^(\s|[.,!?…。])]+", r"([!-/])\1*|\d", r"([ab])([ab])\2\1",
    "", "x*", "|a", "a|", "a*?", "a+?b", "(a|ab)(c|bcd)?", "(?:a*)*b", "(?:|a)+", "(?:a?b?){2,3}",
    "^", "$", "^.", ".$", r"\A.", r".\z", r"\b", r"\B.", r"(?<=a)b", r"(?<![a-z])\d", r"(?=\d)",
    ".", "(?m:.)", r"\O", r"\N", r"\R", r"\R\n", r"\h+", r"\w+", r"[\w]+", r"\W", r"[^\W\d]", r"\s",
    r"\pL", r"\p{^L}", r"\P{^ Lower-case_Letter}", r"\p{Greek}", r"\p{InCJKUnifiedIdeographs}",
    r"\p{Emoji}", r"\p{Punct}", "[[:punct:]]", "[[:^alpha:]]", "[[:word:]]", "(?W)\\w+\\b",
    "(?P)[[:punct:]]", r"(?D)\d", r"(?S)\S",
    "(?i:ss)", "(?i)ß", "(?i)[ß]", "(?i)[^ß]", "(?i)ffi", "(?i)k", "(?i)i", "(?i)İ", "(?i)σ",
    r"(?i)\p{Lu}", r"(?i)[\p{Lu}]", "a(?i)b|c", "(?i)a(?-i:b)", "(?<=a+)b",
    "a{2}", "a{,2}", "a{2}?b", "a{3,1}a", "a{", "a{,}", "a{1,2", "(?:ab){1}+", "a++a", "(?>a*)b",
    "[]a]", "[^]a]", "[a-]", "[-a]", "[a-c-e]", "[!--]", r"[\b]", "[a&&]", "[[a][b]]", "[[:a b:]]",
    r"\x41", r"\xC3\xA9", r"\x{1F600}", r"\x{61 62}", r"\u00e9", r"\101", r"\o{141}", r"\cA", r"\0",
    r"[\x{80}-\x{7fffffff}]", r"\Q", "(?x) a b # comment\n | [ ]", "a(?#comment)+", "(?<name>a)b",
]
BACKTRACKED = [
    r"(?<=ab)c", "(?i)(?<=ss).", r"(?<!\d\d)\d", r"(?<=a|bc).", r"\d{1,3}(?=(?:\d{3})*\b)", r".\Z",
    r"(\w)\1+", r"(?<x>.)\k<x>", r"(.)(.)\k<-2>", r"(?>a|ab)c", r"(?:ab)++a", r"\Ga", r"a\Kb",
    r"(a)?(?(1)b|c)", r"\((?:[^()]|\g<0>)*\)", r"(?<x>\d)\g<x>", r"(?!ab)\w", r"(?=ab)",
    r"(?<=\bab|^\s*).",
]
INVALID = [
    "(", ")", "[", "[]", "[a", "*", "a|+", "{2}", "^*", "(?=a)+", "(?:a|$)?", "\\", "(?s:.)", "(?",
    "(?P<a>b)", "[b-a]", r"[\w-a]", r"[a-\w]", "[[:nope:]]", r"\p{Nope}", r"\p{L", r"\xE9",
    r"\u12", r"\1", r"(a)\2", r"\k<a>", r"(?<a>b)\1", "(?<1>a)", "a{100001}", r"\g<0>", "(?#",
]
# fmt: on
SUBJECTS = [*HARD_STRINGS[1:], "abba abcd aab bc ab", "(a(b)c) ((", "x1234567 11 ]-&{,} a{1,2"]


def automaton_matches(automaton, text):
    """What the kernel does with the tables."""
    starts, ids = automaton.class_starts.tolist(), automaton.class_ids.tolist()
    kinds = [*(ids[bisect_right(starts, ord(char)) - 1] for char in text), -1]
    matches, start = [], 0
    while start <= len(text):
        state, at, end = automaton.starts[kinds[start - 1]], start, None
        while state:
            end = at if automaton.accepts[state, kinds[at]] else end
            state, at = automaton.next[state, kinds[at]], at + 1
        if end is None or (end == start and matches and matches[-1][1] == end):
            start += 1
        else:
            matches.append((start, end))
            start = end
    return matches


def assert_matches_as_reference(pattern, texts):
    matchers = {"backtracker": Backtracker(pattern).find_all}
    if isinstance(automaton := compile_regex(pattern), Automaton):
        matchers["automaton"] = lambda text: automaton_matches(automaton, text)
    # Split shows where the matches are, and Replace shows the empty ones too.
    split = pre_tokenizers.Split(Regex(pattern), "removed", invert=True)
    replace = decoders.Replace(Regex(pattern), MARK)
    for text in texts:
        expected = [match for _, match in split.pre_tokenize_str(text)], replace.decode([text])
        for name, find in matchers.items():
            matches = list(find(text))
            bounds = [0, *(bound for match in matches for bound in match), len(text)]
            gaps = (text[a:b] for a, b in zip(bounds[::2], bounds[1::2], strict=True))
            found = [(a, b) for a, b in matches if a < b], MARK.join(gaps)
            assert found == expected, (name, pattern, text)


@pytest.mark.parametrize("pattern", AUTOMATA + BACKTRACKED)
def test_matches_as_the_reference_does(pattern):
    assert isinstance(compile_regex(pattern), Automaton) == (pattern in AUTOMATA)
    assert_matches_as_reference(pattern, SUBJECTS)


@pytest.mark.parametrize("pattern", INVALID)
def test_refuses_what_the_reference_refuses(pattern):
    with pytest.raises(Exception, match="Oniguruma"):
        Regex(pattern)
    with pytest.raises(PatternError):
        compile_regex(pattern)


def check_random_regex(seed):
    """Whether the seed's pattern was compared. We may refuse one only as unsupported."""
    rng = random.Random(seed)
    pattern = random_regex(rng)
    try:
        Regex(pattern)
    except Exception as error:
        # We do not repeat Oniguruma's limits on what a look-behind or a call may hold.
        if "(?<" not in pattern and "recursion" not in str(error):
            with pytest.raises(PatternError):
                compile_regex(pattern)
        return False
    try:
        assert_matches_as_reference(pattern, [random_subject(rng) for _ in range(12)])
    except PatternError as error:
        assert "not supported" in str(error), pattern
        return False
    except BaseException as error:  # a panic in the reference is no Exception
        if not isinstance(error, TimeoutError) and "retry-limit" not in str(error):
            raise
        return False
    return True


def test_random_regexes():
    compared = [check_random_regex(seed) for seed in seeds(400)]
    assert sum(compared) > len(compared) * 0.7


def test_literal_is_not_a_regex():
    assert automaton_matches(literal("a.é"), "a.éaxéa.é") == [(0, 3), (6, 9)]
    assert automaton_matches(literal(""), "ab") == [(0, 0), (1, 1), (2, 2)]


def test_long_literal():
    text = "".join(map(chr, range(0x4E00, 0x4E40))) * 80
    assert automaton_matches(literal(text), f"x{text}{text[:-1]}") == [(1, 1 + len(text))]


def test_sets_and_runs():
    vowels, digits = CharSet.of("aeiou"), CharSet.of("0123456789")
    assert automaton_matches(one_of(vowels), "aex") == [(0, 1), (1, 2)]
    assert automaton_matches(runs_of(vowels, digits), "ae12xo") == [(0, 2), (2, 4), (5, 6)]
