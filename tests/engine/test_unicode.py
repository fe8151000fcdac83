"""The character sets' algebra, and samples of the committed tables against the reference.

`scripts/generate_unicode.py --check` compares the tables whole.
"""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Regex, normalizers

from support.hard_text import FRAGMENTS
from tokshard.engine import unicode
from tokshard.engine.unicode import CODE_POINTS, CharSet

points = st.sets(st.integers(0, 20) | st.just(CODE_POINTS - 1))


@given(points, points)
def test_charsets_behave_as_sets(a, b):
    left, right = CharSet.of(a), CharSet.of(b)
    assert left | right == CharSet.of(a | b)
    assert left & right == CharSet.of(a & b)
    assert left - right == left & ~right == CharSet.of(a - b)
    assert list(left) == sorted(a)
    assert len(~left) == CODE_POINTS - len(a)
    assert all((point in left) == (point in a) for point in b)


@pytest.mark.parametrize(
    ("normalizer", "table"),
    [
        (normalizers.Lowercase(), unicode.lowercase("1.0")),
        (normalizers.NFD(), unicode.decompositions("1.0", compatibility=False)),
        (normalizers.NFKD(), unicode.decompositions("1.0", compatibility=True)),
    ],
    ids=["lowercase", "nfd", "nfkd"],
)
def test_mappings(normalizer, table):
    for point in {*table, *map(ord, "".join(FRAGMENTS))}.difference(range(0xAC00, 0xD7A4)):
        assert normalizer.normalize_str(chr(point)) == "".join(map(chr, table.get(point, [point])))


def test_compositions_and_ranks_agree_with_python():
    """Unicode never changes these for a character that it has once assigned."""
    for pair, composite in unicode.compositions("1.0").items():
        assert unicodedata.decomposition(chr(composite)) == "{:04X} {:04X}".format(*pair)
    orders = unicode.combining_order("1.0")
    classes = sorted({unicodedata.combining(chr(point)) for point in orders})
    assert all(classes[order - 1] == unicodedata.combining(chr(p)) for p, order in orders.items())


@pytest.mark.parametrize("name", ["l", "lu", "n", "p", "han", "space", "alpha", "inarabic"])
def test_regex_properties_at_their_bounds(name):
    members = unicode.regex_property(name)
    edges = [chr(p) for bound in members.bounds.tolist() for p in (bound - 1, bound)]
    edges = [char for char in edges if not "\ud800" <= char <= "\udfff"]
    remove = normalizers.Replace(Regex(rf"\p{{{name}}}"), "").normalize_str
    assert remove("".join(edges)) == "".join(char for char in edges if char not in members)
