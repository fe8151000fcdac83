"""How long the seeded property tests run."""

import os


def seeds(count):
    """`count` seeds. TOKSHARD_TEST_EFFORT=100 gives a hundred times as many."""
    return range(count * int(os.environ.get("TOKSHARD_TEST_EFFORT", "1")))
