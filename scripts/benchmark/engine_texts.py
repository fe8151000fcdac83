"""The texts that engines are timed on, as Arrow files that a trial reads at no cost."""

import re
import sysconfig
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

SAMPLE_BYTES, STREAM_BYTES = 4_000_000, 40_000_000
NEW_WORD_SHARE, WORDS_PER_ROW = 0.03, 1000


class Texts(NamedTuple):
    """A corpus is its `sample` and its `rest`."""

    name: str
    sample: Path
    rest: Path
    stream: Path


def prepared(name: str, rows: pa.Array, folder: Path) -> Texts:
    count = rows_holding(rows, min(SAMPLE_BYTES, rows.nbytes // 2))
    parts = {"sample": rows[:count], "rest": rows[count:], "stream": stream_of(rows)}
    return Texts(name, *(saved(parts[part], folder / f"{name}.{part}.arrow") for part in parts))


def saved(rows: pa.Array, path: Path) -> Path:
    table = pa.table({"text": rows.cast(pa.string())})
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)
    return path


def rows_of(corpus: Path) -> pa.Array:
    column = pq.read_table(corpus, columns=["text"])["text"]
    return column.fill_null("").cast(pa.large_string()).combine_chunks()


def rows_holding(rows: pa.Array, size: int) -> int:
    """How many of the first rows it takes to hold `size` bytes."""
    return 1 + int(np.cumsum(pc.binary_length(rows).to_numpy()).searchsorted(size))


def stream_of(rows: pa.Array) -> pa.Array:
    """What a long job sees: words as often as the corpus has them, and some that are new.

    A new word is the first three characters of one word, and then another word.
    """
    rng, words = np.random.default_rng(0), pc.split_pattern(rows, " ").flatten()
    count = len(words) * min(STREAM_BYTES, rows.nbytes) // rows.nbytes
    heads, tails = (words.take(rng.integers(len(words), size=count)) for _ in range(2))
    nothing, space = pa.scalar("", rows.type), pa.scalar(" ", rows.type)
    is_new = rng.random(count) < NEW_WORD_SHARE
    heads = pc.if_else(is_new, pc.utf8_slice_codeunits(heads, 0, 3), nothing)
    drawn = pc.binary_join_element_wise(heads, tails, nothing)
    bounds = [*range(0, count, WORDS_PER_ROW), count]
    return pc.binary_join(pa.LargeListArray.from_arrays(bounds, drawn), space)


def sentences_of(rows: pa.Array) -> pa.Array:
    found = (each for row in rows.to_pylist() for each in re.split(r"(?<=[.!?])\s+", row))
    return pa.array(filter(None, found), pa.large_string())


def python_library() -> pa.Array:
    """The standard library's top modules: some 4 MB of text that every machine has."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return pa.array((file.read_text("utf-8") for file in files), pa.large_string())
