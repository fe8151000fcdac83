"""Tokenizes rendered conversations, and works out which tokens have loss, before any is cut."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.base import arrays
from tokshard.base.arrays import FILL, Integers, splice, starts_of
from tokshard.base.columns import INT32_MAX, NO_LOSS
from tokshard.base.rows import Passage
from tokshard.engine.tokens import Tokens
from tokshard.shaping.eos import end_in, value_of_eos
from tokshard.shaping.template import build_template
from tokshard.shaping.texts import CutTexts, RowValues, Texts, TextTokenizer, ranges_of


class RenderedTokenizer(TextTokenizer):
    """A passage has the note "loss": the start and end, in characters, of each range with loss.

    It may have "plain": the same for the ranges in which a special token's spelling is only text.
    """

    engine_may_wrap = False

    def needs_offsets(self) -> bool:
        return True

    @cached_property
    def _added_ids(self) -> NDArray[np.int32]:
        return np.array(list(self.tokenizer.added_tokens.values()), np.int32)

    def tokenize(self, passage: Passage) -> Texts:
        (text,), loss = passage.texts, ranges_of(passage.notes["loss"])
        tokens = _tokenized(self, text, passage.notes.get("plain"))
        if self.recipe.offset_unit == "byte":
            loss[:, 1:] = arrays.byte_offsets(text, loss[:, :1], loss[:, 1:])
        texts = self.joined([tokens])
        texts.per_token["labels"] = labels_of_ranges(tokens, loss, self._added_ids)
        eos = self.recipe.text_eos
        return texts if eos is None else _ending_in(eos, texts)


class PromptTokenizer(TextTokenizer):
    """A prompt has no labels, and never gains an EOS."""

    engine_may_wrap = False

    def tokenize(self, passage: Passage) -> Texts:
        return self.joined([_tokenized(self, passage.texts[0], passage.notes.get("plain"))])

    def row_values(self, passage: Passage, cut: CutTexts) -> RowValues:
        return RowValues({"prompt_length": cut.sizes[0] + len(self.recipe.template.ids)})


class PreferenceTokenizer(TextTokenizer):
    """For either side of a pair. The chosen side has the notes "prompt" and maybe "prompt plain".

    The note "is wrapped" says which rows get the tokenizer's special tokens around them.
    """

    engine_may_wrap = False

    def tokenize(self, passage: Passage) -> Texts:
        texts = self.joined([_tokenized(self, passage.texts[0], passage.notes.get("plain"))])
        if (eos := self.recipe.text_eos) is not None:
            texts = _ending_in(eos, texts)
        return self._wrapped(texts, passage)

    def row_values(self, passage: Passage, cut: CutTexts) -> RowValues:
        """As in TRL, the prompt ends where its own ids first differ from those of either side."""
        tokens = _tokenized(self, passage.notes["prompt"], passage.notes.get("prompt plain"))
        prompt = self._wrapped(self.joined([tokens]), passage)
        sides = (cut.texts, *cut.further.values())
        lengths = np.minimum(*(_shared_lengths(prompt, side) for side in sides))
        room = self.recipe.truncation.room if self.recipe.truncation else INT32_MAX
        return RowValues({"prompt_length": lengths}, lack_loss=lengths >= room)

    def _wrapped(self, texts: Texts, passage: Passage) -> Texts:
        is_wrapped = arrays.to_numpy(passage.notes["is wrapped"]).astype(np.int64)
        if not is_wrapped.any():
            return texts
        template = build_template(self.tokenizer.post_processor, pair=False, special_tokens=True)
        ids, closing = texts.per_token["input_ids"], len(template.closing_ids)
        opening = len(template.ids) - closing
        at = np.full_like(is_wrapped, len(ids))
        run_starts = np.column_stack([at, texts.starts[0], at + opening])
        run_lengths = np.column_stack(
            [opening * is_wrapped, texts.lengths[0], closing * is_wrapped]
        )
        pool = np.concatenate([ids, np.array(template.ids, ids.dtype)])
        lengths = run_lengths.sum(axis=1)
        return replace(
            texts,
            starts=starts_of(lengths)[None, :-1],
            lengths=lengths[None, :],
            per_token={"input_ids": splice(pool, run_starts, run_lengths, 0)},
        )


def _tokenized(by: TextTokenizer, text: pa.Array, plain: pa.Array | None) -> Tokens:
    request = replace(by.requests[0], plain_special=False)
    return by.tokenizer.tokenize(
        text, request, plain_ranges=None if plain is None else ranges_of(plain)
    )


def _shared_lengths(one: Texts, other: Texts) -> Integers:
    """For each row, how many ids the two have in common at their start."""
    lengths = np.minimum(one.lengths[0], other.lengths[0])
    first, second = (
        splice(e.per_token["input_ids"], e.starts[0], lengths, 0) for e in (one, other)
    )
    starts = starts_of(lengths)
    differences = np.append(np.flatnonzero(first != second), starts[-1])
    shared: Integers = np.minimum(differences[differences.searchsorted(starts[:-1])], starts[1:])
    return shared - starts[:-1]


def _ending_in(eos: int, texts: Texts) -> Texts:
    (starts,), (lengths,), opening = texts.starts, texts.lengths, texts.opening_offsets
    lacks_eos = ~end_in(texts.per_token["input_ids"], starts + lengths, lengths, eos)
    if "labels" in texts.per_token:
        # A row without loss is left out later, and must not be kept for the loss on its EOS.
        with_loss = np.flatnonzero(texts.per_token["labels"] != NO_LOSS)
        lacks_eos &= with_loss.searchsorted(starts) < with_loss.searchsorted(starts + lengths)
    runs = (
        np.column_stack([starts, np.full_like(starts, FILL)]),
        np.column_stack([lengths, lacks_eos]),
    )
    return replace(
        texts,
        starts=starts_of(lengths + lacks_eos)[None, :-1],
        lengths=texts.lengths + lacks_eos,
        per_token={
            name: splice(values, *runs, value_of_eos(name, eos, "loss"))
            for name, values in texts.per_token.items()
        },
        opening_offsets=None if opening is None else splice(opening, *runs, 0),
    )


def labels_of_ranges(tokens: Tokens, ranges: Integers, added_ids: NDArray[Any]) -> NDArray[Any]:
    """A token has loss if its offsets overlap one of the `ranges`: rows, starts and ends, in order.

    An added token that begins before its range has none. It is a header that has swallowed the
    whitespace with which the answer begins.
    """
    assert tokens.offsets is not None
    ids, ranges = tokens.ids, ranges[ranges[:, 1] < ranges[:, 2]]
    if not len(ids):
        return ids
    rows, starts, ends = ranges.T
    offsets, bounds = tokens.offsets, (tokens.starts[rows], tokens.starts[rows + 1])

    def start_of(places: Integers) -> NDArray[Any]:
        start, end = offsets.take(places, axis=0, mode="clip").T
        first: NDArray[Any] = start - (start == end)  # Trimming has left a space's token empty.
        return first

    firsts = _bisect(*bounds, lambda at: offsets.take(2 * at + 1, mode="clip") > starts)
    firsts += (start_of(firsts) < starts) & np.isin(ids.take(firsts, mode="clip"), added_ids)
    firsts = np.minimum(firsts, bounds[1])
    stops = _bisect(*bounds, lambda at: start_of(at) >= ends)

    # The batch is now stretches without loss and with loss, in turn.
    borders = np.r_[0, np.column_stack([firsts, stops]).ravel(), len(ids)]
    borders = np.minimum(np.maximum.accumulate(borders), len(ids))
    run_starts = borders[:-1].copy()
    run_starts[::2] = FILL
    return splice(ids, run_starts, np.diff(borders), NO_LOSS)


def _bisect(low: Integers, high: Integers, is_past: Callable[[Integers], NDArray[Any]]) -> Integers:
    """Many searches at once, each for the first place from `low` up to `high` that `is_past`."""
    while (is_open := low < high).any():
        middle = (low + high) // 2
        goes_down = is_past(middle) | ~is_open
        low, high = np.where(goes_down, low, middle + 1), np.where(goes_down, middle, high)
    return low
