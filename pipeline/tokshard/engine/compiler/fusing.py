"""Fuses the first steps of a normalizer into one character map. BERT's six passes become one.

Character maps compose, and so does decomposition, but for its reordering of combining marks. That
leaves no trace if the marks are stripped later. Text with a mark that is kept is not fused.
"""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from tokshard import _engine
from tokshard.engine import program, spec, unicode
from tokshard.engine.compiler.tables import boundaries, strings, table_of_runs, values_at

Step = program.CharMap | program.NormalForm

_PLANE = 0x10000
# These bound the work of compiling.
_MOST_STEPS, _LONGEST_REPLACEMENT, _MOST_CHARACTERS = 16, 16, 1 << 20


def fuse(normalizer: Sequence[program.Rewrite], version: spec.Version) -> program.Fused | None:
    steps = list(_by_character(normalizer[:_MOST_STEPS]))
    try:
        return program.Fused(_as_one(steps, version), len(steps)) if len(steps) > 1 else None
    except _engine.RowFailure:
        return None


def _by_character(steps: Sequence[program.Rewrite]) -> Iterator[Step]:
    for step in steps:
        if isinstance(step, program.CharMap):
            sizes = np.diff(np.frombuffer(step.replacements.bounds, np.uint32))
            if sizes.max(initial=0) > _LONGEST_REPLACEMENT:
                return
        elif not isinstance(step, program.NormalForm) or step.compositions:
            return
        yield step


def _as_one(steps: list[Step], version: spec.Version) -> program.CharMap:
    # Beyond U+FFFF the steps change many characters, all rare. Text with one of those is not fused.
    starts = boundaries(np.frombuffer(step.table.starts, np.uint32) for step in steps)
    codes = np.union1d(np.r_[0:0xD800, 0xE000 : _PLANE + 1], starts[starts > _PLANE])
    touched = np.any([values_at(step.table, codes) for step in steps], axis=0)
    chars = list(map(chr, codes[touched & (codes < _PLANE)].tolist()))

    marks = list(map(chr, unicode.combining_order(version)))
    texts, unfit = chars, set[str]()
    for index, step in enumerate(steps):
        texts = _normalized(texts, [step])
        if isinstance(step, program.NormalForm):
            staying = set(compress(marks, _normalized(marks, steps[index + 1 :])))
            unfit.update(compress(chars, map(staying.intersection, texts)))

    numbers = {text: number for number, text in enumerate(dict.fromkeys(texts), start=1)}
    values = touched * (len(numbers) + 1)
    values[touched & (codes < _PLANE)] = [
        len(numbers) + 1 if char in unfit else numbers[text]
        for char, text in zip(chars, texts, strict=True)
    ]
    return program.CharMap(table_of_runs(codes, values), strings(numbers), transform=False)


def _normalized(texts: list[str], steps: Sequence[Step]) -> list[str]:
    for step in steps:
        texts = _engine.normalize([step], texts)
        if sum(map(len, texts)) > _MOST_CHARACTERS:
            raise _engine.RowFailure("the steps multiply text")
    return texts
