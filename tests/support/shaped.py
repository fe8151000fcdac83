"""Runs the shaping stage on texts in memory, beside the reference."""

import json
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter

import numpy as np
import pyarrow as pa
import tokenizers

from support.paths import ROOT
from tokshard.base.counts import Counts, Tally
from tokshard.base.rows import Passage, Rows
from tokshard.engine.files import TokenizerFile
from tokshard.engine.tokenizer import Tokenizer
from tokshard.examples import kind_of
from tokshard.options.job import Job
from tokshard.shaping.shaper import Shaper

FIELDS = {
    "input_ids": "ids",
    "attention_mask": "attention_mask",
    "offset_mapping": "offsets",
    "token_type_ids": "type_ids",
    "special_tokens_mask": "special_tokens_mask",
    "word_ids": "word_ids",
    "sequence_ids": "sequence_ids",
}
"""Our token columns, and what the reference's Encoding calls them."""


def starter(name):
    return ROOT / "configs" / "tokenizers" / f"{name}.json"


def both(name, **changes):
    """Our tokenizer and the reference, of a starter file with top-level keys replaced."""
    content = json.dumps(json.loads(starter(name).read_bytes()) | changes)
    ours = Tokenizer(TokenizerFile.from_bytes(name, content.encode()))
    return ours, tokenizers.Tokenizer.from_str(content)


def kind(**options):
    return kind_of(Job(inputs=["texts"], tokenizer="tokenizer", output="out", **options))


def reference_row(encoding, columns):
    row = {name: getattr(encoding, FIELDS[name]) for name in columns if name in FIELDS}
    if "offset_mapping" in row:
        row["offset_mapping"] = [list(pair) for pair in row["offset_mapping"]]
    return row


@dataclass
class Shaped:
    batches: list
    counts: Counts
    bad_rows: list

    @property
    def rows(self):
        return [row for batch in self.batches for row in batch.to_pylist()]


def shape(
    tokenizer, texts, *, pairs=None, targets=None, labels=None, kept=None, cuts=(), **options
):
    """Shapes one shard, which the source is taken to have cut into batches at `cuts`.

    With the option `words_column`, each text is a list of words.
    """
    text_type = pa.list_(pa.string()) if "words_column" in options else pa.string()
    kept = pa.table(kept or {})
    rows = Rows(
        passage=Passage(
            [
                pa.array(texts, text_type),
                *([] if pairs is None else [pa.array(pairs, pa.large_string())]),
            ],
            {} if labels is None else {"classes": pa.array(labels, pa.list_(pa.int64()))},
        ),
        further={} if targets is None else {"labels": Passage([pa.array(targets, pa.string())])},
        kept={name: kept[name].chunk(0) for name in kept.column_names},
        files=("texts.jsonl",),
        file_index=np.zeros(len(texts), int),
        source_row=np.arange(len(texts)),
    )
    batches = [
        rows._changed(np.arange(start, stop), itemgetter(slice(start, stop)))
        for start, stop in pairwise([0, *cuts, len(texts)])
    ]
    pair_column = None if pairs is None else "pair"
    options |= {} if targets is None else {"target_column": "target"}
    options |= {} if labels is None else {"word_labels": "tags"}
    shaper = Shaper(tokenizer, kind(pair_column=pair_column, keep=kept.column_names, **options))
    counts, bad_rows = Counts(), []
    shaped = list(shaper.shape(batches, kept.schema, Tally(counts), bad_rows.append))
    for batch in shaped:
        batch.validate(full=True)
        assert batch.schema == shaper.schema(kept.schema)
    return Shaped(shaped, counts, bad_rows)


def random_cuts(rng, rows):
    return sorted(rng.choices(range(rows + 1), k=rng.randint(0, 4)))
