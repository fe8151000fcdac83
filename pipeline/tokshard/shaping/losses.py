"""Finds out which characters of a text a tokenizer cannot spell, to show them to the user."""

import numpy as np
import pyarrow as pa

from tokshard.base.arrays import Integers, offsets_of, text_buffer, to_strings
from tokshard.engine.tokenizer import Tokenizer
from tokshard.engine.tokens import Request
from tokshard.shaping.texts import Texts

_SAMPLE_BYTES, _SAMPLE_ROWS = 1 << 17, 100
_MOST_CHARACTERS = 10
_CONTEXT = 20


def lost_characters(
    tokenizer: Tokenizer, columns: list[pa.Array], texts: Texts
) -> dict[str, tuple[int, str]]:
    """The commonest in some rows that lost text, each with its count and the text around it."""
    sample = b""
    for row in _rows_with_losses(texts, tokenizer.unk_id)[:_SAMPLE_ROWS].tolist():
        for column in columns:
            value = column.slice(row, 1)
            value = value.flatten() if pa.types.is_list(value.type) else value
            start, stop = offsets_of(value)[[0, -1]]
            sample += text_buffer(value)[start:stop][: _SAMPLE_BYTES - len(sample)].tobytes()
    text = sample.decode(errors="ignore")
    counts = np.bincount(np.frombuffer(text.encode("utf-32-le"), np.uint32))
    characters = list(map(chr, np.flatnonzero(counts).tolist()))
    alone = tokenizer.tokenize(to_strings(characters), Request(offsets=None))
    is_lost = alone.dropped > 0
    unknown = np.flatnonzero(alone.ids == tokenizer.unk_id)
    is_lost[alone.starts.searchsorted(unknown, "right") - 1] = True
    lost = sorted((characters[at] for at in np.flatnonzero(is_lost)), key=lambda c: -counts[ord(c)])
    places = {each: text.index(each) for each in lost[:_MOST_CHARACTERS]}
    return {
        each: (int(counts[ord(each)]), text[max(at - _CONTEXT, 0) : at + _CONTEXT])
        for each, at in places.items()
    }


def _rows_with_losses(texts: Texts, unknown_id: int | None) -> Integers:
    places = np.flatnonzero(texts.per_token["input_ids"] == unknown_id)
    unknown = places.searchsorted(texts.starts + texts.lengths) - places.searchsorted(texts.starts)
    return np.flatnonzero(unknown.sum(axis=0) + texts.dropped_characters)
