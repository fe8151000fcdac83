"""Other people's tokenizers and text, where the outside test data is present."""

import random
from functools import cache

import pyarrow.parquet as pq
import pytest

from support.paths import SHARED

PUBLISHED = sorted(SHARED.glob("tokenizers/*/*.json.gz"))


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name.split(".json")[0])


@cache
def corpus_sample():
    """From each corpus, a few whole documents and stretches of many more."""
    rng, texts = random.Random(0), []
    for corpus in sorted(SHARED.glob("corpus/*.parquet")):
        rows = rng.sample(pq.ParquetFile(corpus).read_row_group(0)["text"].to_pylist(), 42)
        texts += rows[:2] + [row[700:1000] for row in rows[2:]]
    return texts
