"""What (?i) does in Oniguruma, where one character can stand for several: ß matches ss."""

from functools import cache, lru_cache

import numpy as np

from tokshard.engine import unicode
from tokshard.engine.patterns.tree import Chars, Node, choice, concat
from tokshard.engine.unicode import CharSet

_Points = tuple[int, ...]


def fold_text(text: str, *, behind: bool) -> Node:
    """A literal in any case. A look-behind keeps to the literal's own length."""
    points = tuple(map(ord, text))
    items: list[Node] = []
    at = 0
    while at < len(points):
        # From the left, three characters or else two are read as the fold of a single one.
        runs = () if behind else (points[at : at + 3], points[at : at + 2])
        run = next((run for run in runs if _canonical(run) in _short_forms()), None)
        if run:
            items.append(choice(Chars(_short_forms()[_canonical(run)]), _each_in_any_case(run)))
        elif not behind and (long_form := unicode.long_case_folds().get(points[at])):
            items.append(choice(_any_case(points[at]), _each_in_any_case(long_form)))
        else:
            items.append(_any_case(points[at]))
        at += len(run) if run else 1
    return concat(*items)


@lru_cache(maxsize=256)
def fold_class(members: CharSet, *, negated: bool) -> Node:
    """A bracketed class in any case. The cases are added before the class is negated."""
    members = in_any_case(members)
    if negated:
        return Chars(~members)
    long_forms = [form for form, short in _short_forms().items() if short.bounds[0] in members]
    return choice(Chars(members), *map(_each_in_any_case, sorted(long_forms, key=len)))


def in_any_case(members: CharSet) -> CharSet:
    """With every single character that is another case of a member."""
    classes = unicode.case_classes()
    cased = np.fromiter(classes, np.uint32)
    present = cased[members.contains_each(cased)].tolist()
    return members | CharSet.of(other for point in present for other in classes[point])


@lru_cache(maxsize=4096)
def _any_case(point: int) -> Chars:
    return Chars(CharSet.of(unicode.case_classes().get(point, (point,))))


def _each_in_any_case(points: _Points) -> Node:
    return concat(*map(_any_case, points))


def _canonical(points: _Points) -> _Points:
    return tuple(unicode.case_classes().get(point, (point,))[0] for point in points)


@cache
def _short_forms() -> dict[_Points, CharSet]:
    """For each fold of several characters, the single characters that have it."""
    folds = unicode.long_case_folds().items()
    return {_canonical(long_form): _any_case(point).members for point, long_form in folds}
