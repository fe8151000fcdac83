"""The shuffle is uniform, and the same for good."""

import numpy as np
import pytest

import tokshard
from support.sets import FIRST_WORD, documents_in, make_source, read_rows
from tokshard.stages.mix.decisions import Quota
from tokshard.stages.mix.order import Order
from tokshard.stages.mix.values import Tags

COUNT, CELLS = 60_000, 16


def places(seed, count=COUNT):
    """Each document's place in the set."""
    order = Order(seed, True, ["web"], [count])
    rows, splits = np.arange(count), np.zeros(count, np.uint16)
    ((_, keys),) = order.copies([Quota(count, 1, 0)], 0, rows, splits, Tags.none(count))
    return keys.argsort().argsort()


def is_independent(one, other):
    """Pearson's test on values below CELLS, within five standard deviations."""
    table = np.bincount(one * CELLS + other, minlength=CELLS**2)
    freedom, expected = (CELLS - 1) ** 2, len(one) / CELLS**2
    return abs(((table - expected) ** 2 / expected).sum() - freedom) < 5 * (2 * freedom) ** 0.5


def views(values):
    """The high and the low digits, since a weak permutation may mix only one of them."""
    return values * CELLS // COUNT, values % CELLS


@pytest.mark.parametrize("seed", [0, 1, 2, 2**64 - 1])
def test_places_are_unrelated_to_old_places_to_neighbours_and_to_other_seeds(seed):
    new = places(seed)
    old = new.argsort()
    pairs = [(np.arange(COUNT), new), (new, places(seed ^ 1))]
    pairs += [(each, np.roll(each, lag)) for each in (new, old) for lag in (1, 2, 256)]
    for one, other in pairs:
        assert all(is_independent(a, b) for a in views(one) for b in views(other))


def test_the_test_notices_a_linear_permutation():
    new = np.arange(COUNT) * 7919 % COUNT
    assert not is_independent(views(new)[0], views(np.roll(new, 1))[0])


def test_every_order_of_four_documents_is_as_likely():
    _, counts = np.unique([places(seed, 4) for seed in range(4800)], axis=0, return_counts=True)
    assert len(counts) == 24
    assert ((counts - 200) ** 2 / 200).sum() < 55


def test_a_seed_means_the_same_in_every_release(tmp_path):
    """The numbers are those of the model in test_against_model.py."""
    source = make_source(tmp_path, "web", [[FIRST_WORD + row] for row in range(20)])
    tokshard.mix(tokshard.Mix(sources=source, output=tmp_path / "set", seed=7, holdout=0.2))
    train, held = (
        [ids[0] - FIRST_WORD for ids in documents_in(read_rows(tmp_path / "set", split))]
        for split in ("train", "validation")
    )
    assert train == [17, 1, 6, 5, 11, 13, 14, 12, 19, 8, 9, 16, 18, 2, 4, 15, 10, 0, 3]
    assert sorted(held) == [7]
