"""Counts the rows whose text spells a special token, as a web page may spell `<s>`."""

import functools

import numpy as np

from tokshard.base.arrays import to_strings
from tokshard.base.counts import Tally
from tokshard.base.rows import Rows
from tokshard.engine.tokenizer import Tokenizer
from tokshard.engine.tokens import Request
from tokshard.shaping.texts import Texts

STILL_SPECIAL = "still special"
"""Among `Tally.examples`: the first row in which such text has become the token all the same."""


class SpelledTokens:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._is_in_model = functools.cache(functools.partial(_is_in_model, tokenizer))

    def count(
        self, rows: Rows, passages: list[Texts], is_written: np.ndarray, tally: Tally
    ) -> None:
        found = [
            (*each, texts) for texts in passages for each in texts.spelled if is_written[each[0]]
        ]
        if not found:
            return
        name = self._tokenizer.id_to_token
        _, first = min(each[:2] for each in found)
        indexes = sorted({row for row, *_ in found})
        tally.count_rows("rows_with_control_tokens", rows, indexes, repr(name(first)))
        for row, id, texts in found:
            if STILL_SPECIAL not in tally.examples and self._is_in_model(id):
                stretches = zip(texts.starts[:, row], texts.lengths[:, row], strict=True)
                ids = texts.per_token["input_ids"]
                if any(id in ids[at : at + size] for at, size in stretches):
                    tally.examples[STILL_SPECIAL] = str(rows.bad_row(row, repr(name(id))))


def _is_in_model(tokenizer: Tokenizer, id: int) -> bool:
    """T5's vocabulary has `</s>` as a piece like any other, so the model gives it for that text."""
    spelling = to_strings([tokenizer.id_to_token(id)])
    ids = tokenizer.tokenize(spelling, Request(offsets=None, plain_special=True)).ids
    return id != tokenizer.unk_id and id in ids
