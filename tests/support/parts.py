"""Random token columns, and a way to write them through a sink."""

import io
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from tokshard.shaping.block import arrow_type

KEPT = {
    "name": (pa.string(), ["", "é", "long " * 50, None]),
    "score": (pa.float64(), [0.5, -1e300, None]),
    "small": (pa.uint8(), [0, 255, None]),
    "flag": (pa.bool_(), [True, False, None]),
    "day": (pa.date32(), [0, 20_000, None]),
    "tags": (pa.list_(pa.string()), [[], ["a", None], None]),
    "meta": (pa.struct({"url": pa.string(), "n": pa.int64()}), [{"url": "u", "n": 1}, {}, None]),
}


def random_table(seed, share_of_columns=0.7):
    """Token columns with empty, padded and long rows, in any order among kept columns."""
    rng = np.random.default_rng(seed)
    lengths = rng.choice(
        [[0], [0, 0, 1, 2, 3], [0, 1, 63, 64, 65, 127, 128, 129], [5, 300, 700, 3000]][seed % 4],
        rng.integers(1, 40),
    )
    real = np.where(rng.random(len(lengths)) < 0.3, lengths // 3, lengths)
    position = np.concatenate([np.arange(length) for length in lengths])
    mask, total = position < np.repeat(real, lengths), len(position)
    vocabulary = rng.choice([1, 2, 200, 3000, 50_000, 2**31 - 1])
    step = 2 ** rng.integers(0, 32)
    offsets = (rng.integers(-int(rng.random() < 0.3), step, 2 * total).cumsum() % 2**31).reshape(
        -1, 2
    )
    values = {
        "input_ids": rng.integers(0, vocabulary, total) * mask,
        "attention_mask": mask * 1,
        "offset_mapping": (offsets * mask[:, None]).tolist(),
        "token_type_ids": position // 7 % 3 * 60,
        "special_tokens_mask": (position == 0) * 1,
        "position_ids": position,
        "word_ids": [word or None for word in position // 2],
    }
    starts = np.concatenate([[0], lengths.cumsum()])
    columns = {
        name: pa.ListArray.from_arrays(starts, pa.array(values[name], arrow_type(name).value_type))
        for name in values
    }
    for name, (kind, choices) in KEPT.items():
        columns[name] = pa.array([choices[rng.integers(len(choices))] for _ in lengths], kind)
    names = [name for name in rng.permutation(list(columns)) if rng.random() < share_of_columns]
    return pa.table({str(name): columns[name] for name in names or ["input_ids"]})


def written(sink, table, cuts=(), schema=None):
    """The bytes of each file, when `table` comes in batches that are cut at `cuts`.

    A compact table needs the `schema` that it stands for.
    """
    batches = [
        batch
        for start, stop in pairwise([0, *cuts, len(table)])
        for batch in table[start:stop].to_batches()
    ]
    files = [io.BytesIO() for _ in sink.format.suffixes]
    write_only = [SimpleNamespace(write=file.write, closed=False) for file in files]
    sink.write(batches, schema or table.schema, write_only)
    return [file.getvalue() for file in files]


def read_back(sink, contents, columns=None):
    return pa.Table.from_batches(sink.read([io.BytesIO(data) for data in contents], columns))
