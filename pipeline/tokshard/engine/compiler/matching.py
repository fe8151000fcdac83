"""Turns the patterns of Split and Replace into what the kernel matches with."""

import numpy as np

from tokshard.engine import patterns, program, spec
from tokshard.engine.compiler.tables import packed


def compile_pattern(pattern: spec.Pattern) -> program.Pattern:
    if pattern.regex is None:
        return automaton(patterns.literal(pattern.string or ""))
    compiled = patterns.compile_regex(pattern.regex)
    if isinstance(compiled, patterns.Automaton):
        return automaton(compiled)
    return program.Backtracking(pattern.regex)


def automaton(dfa: patterns.Automaton) -> program.Automaton:
    return program.Automaton(
        program.CharTable(packed(dfa.class_starts, np.uint32), packed(dfa.class_ids, np.uint32)),
        next=packed(dfa.next, np.uint16),
        accepts=packed(dfa.accepts, np.uint8),
        starts=packed(dfa.starts, np.uint16),
    )
