"""The automaton's promises to the kernel, and patterns that ask too much."""

import numpy as np
import pytest

from tokshard.engine.patterns import Backtracker, PatternError, compile_regex, literal


def test_equivalent_patterns_give_one_minimal_automaton():
    for pattern in ("[ab]+", "(?:a|b)(?:a+|b)*", r"[ab]+(?![ab])|c\A"):
        automaton = compile_regex(pattern)
        assert automaton.class_starts.tolist() == [0, ord("a"), ord("c")]
        assert automaton.class_ids.tolist() == [0, 1, 0]
        assert automaton.next.tolist() == [[0, 0, 0], [0, 2, 0], [0, 2, 0]]


def test_starts_differ_only_with_a_look_behind():
    assert len(np.unique(compile_regex(r"\s+(?!\S)|a$").starts)) == 1
    assert len(np.unique(compile_regex(r"\ba").starts)) == 2


def test_too_many_states_go_to_the_backtracker():
    matcher = compile_regex("[ab]*a[ab]{20}")
    assert list(matcher.find_all("a" + "b" * 25)) == [(0, 21)]


def test_endless_backtracking_runs_out_of_time(monkeypatch):
    monkeypatch.setattr("tokshard.engine.patterns.backtracking.BASE_SECONDS", 0.05)
    with pytest.raises(TimeoutError, match="backtracks too much"):
        list(Backtracker(r"(a|aa)+(?=bc)").find_all("a" * 80))


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("a" * 300_000, "longer than"),
        ("(" * 60 + ")" * 60, "nested"),
        ("a" + "{2,}" * 60, "nested"),
        ("[" * 5000 + "a" + "]" * 5000, "nested"),
        ("(?:a{1000}){1000}", "written out"),
        (r"\p{L}" * 1000, "ranges"),
        (r"(.)\1\p{L}{50000}", "too large"),
        (r"\X", "not supported"),
        (r"(?<=\b\w*)", "not supported"),
        (r"(?<!\R)", "not supported"),
        (r"(?>\K|a)+", "not supported"),
        ("(?~a)", "not supported"),
        ("(?:|a){2}", "not supported"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(pattern, message):
    with pytest.raises(PatternError, match=message):
        compile_regex(pattern)


def test_a_literal_beyond_the_limit():
    with pytest.raises(PatternError, match="too long"):
        literal("a" * 20_001)
