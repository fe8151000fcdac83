"""One timed pass of one engine over one corpus, in a process of its own and so with a cold cache.

Usage: engine_trial.py ENGINE TOKENIZER CORPUS ROWS [--check]. It runs in the engine's own
environment, and prints JSON. Each engine gets its fastest call and input form; loading, reading and
converting are not timed.
"""

import ctypes
import json
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

CHECKED_EVERY = 50


class Contestant(NamedTuple):
    prepare: Callable[[pa.Array], Any]
    encode: Callable[[Any], Any]
    ids: Callable[[Any], Iterable[Any]]
    """Arrays of ids, in order, from a result."""


def strings(texts: pa.Array) -> list[str]:
    """Python strings that have their UTF-8 form ready, as an engine needs it."""
    rows: list[str] = texts.to_pylist()
    for row in rows:
        ctypes.pythonapi.PyUnicode_AsUTF8(ctypes.py_object(row))
    return rows


def tokshard(path: str) -> Contestant:
    from tokshard import Engine

    engine = Engine.load(path)
    return Contestant(
        lambda texts: texts,
        lambda texts: engine.encode_batch(texts, special_tokens=False),
        lambda batch: [batch["input_ids"].flatten()],
    )


def gigatoken(path: str) -> Contestant:
    import awkward
    import gigatoken

    engine = gigatoken.Tokenizer(path)
    return Contestant(
        lambda texts: [row.encode() for row in texts.to_pylist()],
        lambda rows: engine.encode_batch(rows, parallel=False),
        lambda result: [awkward.flatten(result)],
    )


def fastokens(path: str) -> Contestant:
    import fastokens

    engine = fastokens.Tokenizer.from_file(path)
    return Contestant(
        strings, engine.encode_batch_flat, lambda result: [np.frombuffer(result[0], np.uint32)]
    )


def tokie(path: str) -> Contestant:
    import tokie

    engine = tokie.Tokenizer.from_json(path)
    return Contestant(
        strings,
        lambda rows: engine.encode_batch_flat(rows, add_special_tokens=False),
        lambda result: result[:1],
    )


def tokenizers(path: str) -> Contestant:
    import tokenizers

    engine = tokenizers.Tokenizer.from_file(path).compile()
    return Contestant(
        strings,
        lambda rows: engine.encode_batch(rows, add_special_tokens=False),
        lambda result: (encoding.ids for encoding in result),
    )


ENGINES = {load.__name__: load for load in (tokshard, gigatoken, fastokens, tokie, tokenizers)}


def check(path: str, texts: pa.Array, batch: pa.RecordBatch) -> None:
    """Compares some of our rows with those of tokenizers 0.23.3."""
    picked = list(range(0, len(texts), CHECKED_EVERY))
    reference = load_reference(path)
    encodings = reference.encode_batch(texts.take(picked).to_pylist(), add_special_tokens=False)
    for row, encoding in zip(batch.take(picked).to_pylist(), encodings, strict=True):
        expected = [encoding.ids, encoding.attention_mask, list(map(list, encoding.offsets))]
        if list(row.values()) != expected:
            sys.exit("a row differs from the reference's")


@cache
def load_reference(path: str) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_file(path)


def main(name: str, tokenizer: str, corpus: str, rows: str, *flags: str) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    engine = ENGINES[name](tokenizer)
    seconds, size, checksum = 0.0, 0, 0
    for batch in pq.ParquetFile(corpus).iter_batches(int(rows), columns=["text"]):
        texts = batch["text"].fill_null("")
        size += texts.buffers()[2].size
        prepared = engine.prepare(texts)
        started = time.perf_counter()
        result = engine.encode(prepared)
        seconds += time.perf_counter() - started
        for ids in engine.ids(result):
            checksum = zlib.crc32(np.asarray(ids).astype(np.uint32).tobytes(), checksum)
        if "--check" in flags:
            check(tokenizer, texts, result)
        result = ids = None
    print(json.dumps({"mb_per_second": size / seconds / 1e6, "checksum": checksum}))


if __name__ == "__main__":
    main(*sys.argv[1:])
