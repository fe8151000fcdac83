"""Makes sources of chosen ids, and reads a set as each format's own trainer would."""

import csv
import gzip
import json
import struct
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tokenizers

import tokshard

EOS, PAD = 1, 2
FIRST_WORD, WORDS = 3, 300
FORMATS = ["parquet", "arrow", "megatron", "llmc", "nanotron", "olmo"]


def make_source(
    root, name, documents, *, words=WORDS, unknown="<unk>", columns=None, made=None, **options
):
    """An output of `run` whose rows have these ids. Each id is spelled as its number.

    `columns` are further ones of the input, and `made` names those of the output.
    """
    vocabulary = {"<unk>": 0, "</s>": EOS, "<pad>": PAD} | {str(id): id for id in range(3, words)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token=unknown))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    root.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(root / "tokenizer.json"))
    texts = _spelled(documents)
    table = pa.table({"text": pa.array(texts, pa.string()), **(columns or {})})
    pq.write_table(table, root / f"{name}.parquet", row_group_size=max(len(texts) // 3, 1))
    places = {"inputs": root / f"{name}.parquet", "tokenizer": root / "tokenizer.json"}
    options = {"shard_size": 1, "workers": 1, "quiet": True, "columns": made} | options
    options |= {} if {"eos", "eos_id"} & options.keys() else {"eos": "none"}
    tokshard.run(tokshard.Job(**places, output=root / name, **options))
    return root / name


def grow_source(root, name, documents, **columns):
    """Adds an input to a source, or makes the source. It keeps the `columns`."""
    if not (root / "tokenizer.json").exists():
        make_source(root, "for-its-tokenizer", [[FIRST_WORD]])
    (folder := root / f"{name}-inputs").mkdir(exist_ok=True)
    # Each new file sorts before the others, so that a restart would number the rows otherwise.
    path = folder / f"{9 - len(list(folder.iterdir()))}.parquet"
    pq.write_table(pa.table({"text": _spelled(documents), **columns}), path)
    places = {"inputs": folder, "tokenizer": root / "tokenizer.json", "output": root / name}
    tokshard.run(tokshard.Job(**places, keep=list(columns), workers=1, quiet=True))
    return root / name


def _spelled(documents):
    return [" ".join("</s>" if id == EOS else str(id) for id in ids) for ids in documents]


def read_rows(output, split="train"):
    """Each row as a dict. The layouts are spelled out here, apart from the code under test."""
    manifest = json.loads((output / "manifest.json").read_text())
    settings, rows = manifest["settings"], []
    for part in manifest["parts"]:
        if part["files"] and part.get("split", "train") == split:
            paths = [output / file["path"] for file in part["files"]]
            rows += _READERS[settings["options"]["format"]](paths, settings["token_ids"])
    return rows


def documents_in(rows):
    """The ids of each row without padding or, for packed rows, of each sequence."""
    for row in rows:
        mask = row.get("attention_mask", [1] * len(row["input_ids"]))
        ids = [id for id, is_real in zip(row["input_ids"], mask, strict=True) if is_real]
        ends = np.cumsum([0, *row.get("seq_lengths", [len(ids)])])
        yield from (ids[start:stop] for start, stop in pairwise(ends))


def _rows(ids, ends):
    return [{"input_ids": ids[start:stop].tolist()} for start, stop in pairwise([0, *ends])]


def _megatron(paths, _):
    index = paths[1].read_bytes()
    magic, version, kind, count, _ = struct.unpack_from("<9sQBQQ", index)
    assert (magic, version) == (b"MMIDIDX\0\0", 1)
    ids = np.fromfile(paths[0], {8: "<u2", 4: "<i4"}[kind])
    return _rows(ids, np.frombuffer(index, "<i4", count, 34).cumsum())


def _llmc(paths, token_ids):
    magic, version, count = np.fromfile(paths[0], "<i4", 3)
    ids = np.fromfile(
        paths[0], {(20240520, 1): "<u2", (20240801, 7): "<u4"}[magic, version], offset=1024
    )
    assert len(ids) == count
    rows = _rows(ids, np.fromfile(paths[1], "<u8").tolist())
    if "eos_id" not in token_ids:
        return rows
    assert all(row["input_ids"][0] == token_ids["eos_id"] for row in rows)
    return [{"input_ids": row["input_ids"][1:] + row["input_ids"][:1]} for row in rows]


def _nanotron(paths, _):
    first, count, _ = paths[2].read_text().splitlines()
    ids = np.fromfile(paths[0], f"<u{first.rpartition('|')[2]}")
    assert len(ids) == int(count)
    return _rows(ids, np.fromfile(paths[1], "<u8").tolist())


def _olmo(paths, _):
    with gzip.open(paths[1], "rt") as index:
        ends = [int(line[1]) for line in csv.reader(index)]
    return _rows(
        np.fromfile(paths[0], f"<u{paths[0].stat().st_size // max(ends[-1], 1) or 2}"), ends
    )


_READERS = {
    "parquet": lambda paths, _: pq.read_table(paths[0]).to_pylist(),
    "arrow": lambda paths, _: pa.ipc.open_stream(paths[0].read_bytes()).read_all().to_pylist(),
    "megatron": _megatron,
    "llmc": _llmc,
    "nanotron": _nanotron,
    "olmo": _olmo,
}
