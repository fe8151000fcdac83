#!/usr/bin/env python3
"""Compares ids, offsets and masks with those of tokenizers 0.23.3, on every row of some corpora.

    python scripts/check_parity.py CORPUS.parquet... -t TOKENIZER...

It checks the parts that a job writes, so reading, workers and the Parquet encoding are covered too.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tokenizers

import tokshard
from tokshard.engine.files import read_tokenizer

BATCH_ROWS = 250
AS_THE_REFERENCE: dict[str, Any] = {
    "truncation": True,
    "special_text": "match",
    "max_unknown_rate": 1,
}


def batches(corpus: Path, tokenizer: str) -> Iterator[pa.RecordBatch]:
    """A job's rows, in the groups that were padded together."""
    with tempfile.TemporaryDirectory() as output:
        places: dict[str, Any] = {"inputs": [corpus], "tokenizer": tokenizer, "output": output}
        tokshard.run(tokshard.Job(**places, batch_size=BATCH_ROWS, **AS_THE_REFERENCE))
        for part in sorted(Path(output, "data").iterdir()):
            table = pq.read_table(part)
            for start in range(0, len(table), BATCH_ROWS):
                yield from table.slice(start, BATCH_ROWS).combine_chunks().to_batches()


def agrees(batch: pa.RecordBatch, encodings: list[tokenizers.Encoding]) -> bool:
    expected = {
        "input_ids": (row.ids for row in encodings),
        "attention_mask": (row.attention_mask for row in encodings),
        "offset_mapping": (pair for row in encodings for pair in row.offsets),
    }
    return all(
        batch[name].value_lengths().to_pylist() == list(map(len, encodings))
        and np.array_equal(
            batch[name].flatten(recursive=True), np.fromiter(chain.from_iterable(values), np.int64)
        )
        for name, values in expected.items()
    )


def check(corpus: Path, tokenizer: str) -> bool:
    reference = tokenizers.Tokenizer.from_buffer(read_tokenizer(tokenizer).data)
    source = pq.read_table(corpus, columns=["text"])["text"]
    rows = 0
    for batch in batches(corpus, tokenizer):
        texts = source.slice(rows, len(batch)).fill_null("").to_pylist()
        if not agrees(batch, reference.encode_batch(texts)):
            print(f"{tokenizer}, {corpus}: DIFFERS within the {len(batch)} rows from row {rows:,}")
            return False
        rows += len(batch)
    print(f"{tokenizer}, {corpus}: {rows:,} of {len(source):,} rows are equal", flush=True)
    return rows == len(source)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", nargs="+", type=Path)
    parser.add_argument("-t", "--tokenizers", nargs="+", required=True)
    options = parser.parse_args()
    results = [check(corpus, name) for name in options.tokenizers for corpus in options.corpora]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
