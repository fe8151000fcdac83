"""One engine takes some files in turn, in a process of its own, so its cache starts cold.

Usage: engine_trial.py ENGINE TOKENIZER ROWS FILE.arrow... [--check]. It runs in the engine's own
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
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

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


def snaptokens(path: str) -> Contestant:
    import snaptokens

    engine = snaptokens.Tokenizer.from_file(path)
    return Contestant(
        strings, engine.encode_batch_flat, lambda result: [np.frombuffer(result[0], np.uint32)]
    )


def nanotoken(path: str) -> Contestant:
    from nanotoken.nanotoken_rs import WordPieceTokenizer

    engine = WordPieceTokenizer.from_json(Path(path).read_bytes())
    return Contestant(
        lambda texts: [row.encode() for row in texts.to_pylist()],
        lambda rows: engine.encode_batch(rows, add_special_tokens=False, parallel=False),
        lambda result: result[:1],
    )


def tiktoken(path: str) -> Contestant:
    """Built from the file's own vocabulary and regex, so only for byte-level BPE."""
    import tiktoken
    from tiktoken_ext.openai_public import r50k_pat_str

    config = json.loads(Path(path).read_bytes())
    *splits, last = config["pre_tokenizer"].get("pretokenizers", [config["pre_tokenizer"]])
    if last["type"] != "ByteLevel" or len(splits) + last.get("use_regex", True) != 1:
        sys.exit("tiktoken takes one regex, and then bytes")
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    byte_by_code = dict(enumerate(sorted(set(range(0x100)) - set(printable)), start=0x100))
    added = {token["content"]: token["id"] for token in config["added_tokens"]}
    engine = tiktoken.Encoding(
        path,
        pat_str=splits[0]["pattern"]["Regex"] if splits else r50k_pat_str,
        mergeable_ranks={
            token.translate(byte_by_code).encode("latin-1"): id
            for token, id in config["model"]["vocab"].items()
            if token not in added
        },
        special_tokens=added,
    )
    allowed = set(added)
    return Contestant(
        strings,
        lambda rows: [
            engine.encode_to_numpy(row, allowed_special=allowed, disallowed_special=())
            for row in rows
        ],
        lambda result: result,
    )


PEERS = (gigatoken, fastokens, snaptokens, nanotoken, tokie, tokenizers, tiktoken)
ENGINES = {load.__name__: load for load in (tokshard, *PEERS)}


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


def timed_pass(engine: Contestant, file: str, rows: int, checked_with: str | None) -> Any:
    seconds, size, checksum = 0.0, 0, 0
    for batch in pa.ipc.open_file(pa.memory_map(file)).read_all().to_batches(rows):
        texts = pa.concat_arrays([batch["text"]])  # A copy, as text that was just read would be.
        size += texts.buffers()[2].size
        prepared = engine.prepare(texts)
        started = time.process_time()
        result = engine.encode(prepared)
        seconds += time.process_time() - started
        for ids in engine.ids(result):
            checksum = zlib.crc32(np.asarray(ids).astype(np.uint32), checksum)
        if checked_with:
            check(checked_with, texts, result)
        result = ids = None
    return {"bytes": size, "seconds": seconds, "checksum": checksum}


def main(name: str, tokenizer: str, rows: str, *arguments: str) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    engine = ENGINES[name](tokenizer)
    checked_with = tokenizer if "--check" in arguments else None
    files = [argument for argument in arguments if argument != "--check"]
    print(json.dumps([timed_pass(engine, file, int(rows), checked_with) for file in files]))


if __name__ == "__main__":
    main(*sys.argv[1:])
