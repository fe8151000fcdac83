"""Tokenizes a batch of rows, be they texts, pairs, lists of words or rendered conversations."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.base import arrays
from tokshard.base.arrays import FILL, Integers, repeat, splice, starts_of
from tokshard.base.columns import COLUMNS, NO_LOSS
from tokshard.base.rows import Rows
from tokshard.engine.tokenizer import Tokenizer
from tokshard.engine.tokens import Request, Tokens
from tokshard.shaping.labels import labels_of_ranges, labels_of_words
from tokshard.shaping.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class Texts:
    """A tokenized batch. `starts` and `lengths` are indexed by [text of a pair, row]."""

    starts: Integers
    lengths: Integers
    per_token: dict[str, NDArray[Any]]
    """An offset pair is one int64, so that it is copied like an id."""
    opening_offsets: Integers | None
    """Each token's offsets if it were the first of a window; None where that changes nothing."""
    dropped_characters: NDArray[Any]
    failures: dict[int, str]
    whole_rows: Integers | None
    """If the engine has put the template around each text: where each such row starts."""


class TextTokenizer:
    def __init__(self, tokenizer: Tokenizer, recipe: Recipe) -> None:
        self._tokenizer = tokenizer
        self._recipe = recipe
        template, truncation = recipe.template, recipe.truncation
        # The engine can put the template around a single text, which often leaves nothing to copy.
        is_plain = not (recipe.pair or recipe.words or recipe.conversation)
        self._engine_wraps = is_plain and template.texts == (0,)
        before = [slot.text for slot in template.slots].index(0) if self._engine_wraps else 0
        offsets = recipe.conversation or bool({"offset_mapping", "window_text"} & {*recipe.columns})
        request = Request(
            offsets=recipe.offset_unit if offsets else None,
            word_ids="word_ids" in recipe.columns and not recipe.words,
            opening_offsets=bool(offsets and truncation and (truncation.left or recipe.overflow)),
            plain_special=recipe.plain_special and not recipe.conversation,
            prefix=template.ids[:before],
            suffix=template.ids[before:] if self._engine_wraps else (),
        )
        self._requests = [replace(request, wrapped_after=n) for n in template.wrapped_after]
        self._added_ids = np.array(list(tokenizer.added_tokens.values()), np.int32)

    def tokenize(self, rows: Rows) -> Texts:
        if self._recipe.words:
            return self._words(rows)
        if self._recipe.conversation:
            return self._conversations(rows)
        columns = [rows.text] if rows.pair is None else [rows.text, rows.pair]
        return self._joined(list(map(self._tokenizer.tokenize, columns, self._requests)))

    def _joined(self, tokenized: list[Tokens]) -> Texts:
        """The second texts' tokens are put after the first texts'."""
        request, first = self._requests[0], tokenized[0]
        borders = np.array([tokens.starts for tokens in tokenized])
        borders[1:] += borders[0, -1]
        starts = borders[:, :-1] + len(request.prefix)
        per_token = {"input_ids": _join([tokens.ids for tokens in tokenized])}
        opening = None
        if request.offsets:
            per_token["offset_mapping"] = _join([_as_one(t.offsets) for t in tokenized])
            if first.opening_offsets is not None:
                opening = _join([_as_one(tokens.opening_offsets) for tokens in tokenized])
        if first.word_ids is not None:
            per_token["word_ids"] = _join([tokens.word_ids for tokens in tokenized])
        return Texts(
            starts=starts,
            lengths=borders[:, 1:] - starts - len(request.suffix),
            per_token=per_token,
            opening_offsets=opening,
            dropped_characters=sum((tokens.dropped for tokens in tokenized[1:]), first.dropped),
            failures={row: why for tokens in tokenized for row, why in tokens.failures.items()},
            whole_rows=first.starts if self._engine_wraps else None,
        )

    def _words(self, rows: Rows) -> Texts:
        """Each word is tokenized alone, and its offsets count from its own start."""
        first_words = starts_of(arrays.lengths_of(rows.text))
        words, request = rows.text.flatten(), self._requests[0]
        tokens = self._tokenizer.tokenize(words, replace(request, opening_offsets=True))
        starts = tokens.starts[first_words]
        offsets, opening = tokens.offsets, tokens.opening_offsets
        if opening is not None:
            # Offset trimming spares the first token of a row, and not that of every word.
            offsets = self._tokenizer.tokenize(words, replace(request, wrapped_after=0)).offsets
            firsts = starts[:-1][np.diff(starts) > 0]
            _as_one(offsets)[firsts] = _as_one(opening)[firsts]
        row_of_word = np.repeat(np.arange(len(rows.text)), np.diff(first_words))
        numbers = np.arange(len(words)) - first_words[row_of_word]
        texts = self._joined(
            [
                Tokens(
                    starts,
                    tokens.ids,
                    offsets,
                    opening if request.opening_offsets else None,
                    repeat(numbers, np.diff(tokens.starts), np.int32),
                    np.diff(starts_of(tokens.dropped)[first_words]),
                    {int(row_of_word[word]): why for word, why in tokens.failures.items()},
                )
            ]
        )
        if rows.word_labels is not None:
            labels = arrays.flat_values(rows.word_labels)
            texts.per_token["labels"] = labels_of_words(tokens.starts, labels)
        return texts

    def _conversations(self, rows: Rows) -> Texts:
        assert rows.loss is not None
        plain = None if rows.plain is None else _triples(rows.plain)
        tokens = self._tokenizer.tokenize(rows.text, self._requests[0], plain_ranges=plain)
        ranges = _triples(rows.loss)
        if self._recipe.offset_unit == "byte":
            ranges[:, 1:] = arrays.byte_offsets(rows.text, ranges[:, :1], ranges[:, 1:])
        texts = self._joined([tokens])
        texts.per_token["labels"] = labels_of_ranges(tokens, ranges, self._added_ids)
        return texts if self._recipe.text_eos is None else self._ending_in_eos(texts)

    def _ending_in_eos(self, texts: Texts) -> Texts:
        """A conversation's EOS is text: it is cut like any, so that a cut answer does not end."""
        eos, ids = self._recipe.text_eos, texts.per_token["input_ids"]
        (starts,), (lengths,) = texts.starts, texts.lengths
        lacks_eos = lengths == 0
        if len(ids):
            lacks_eos |= ids.take(starts + lengths - 1, mode="clip") != eos
        run_starts = np.column_stack([starts, np.full_like(starts, FILL)])
        run_lengths = np.column_stack([lengths, lacks_eos])
        fills = {"input_ids": eos, "labels": eos if self._recipe.eos_has_loss else NO_LOSS}
        opening = texts.opening_offsets
        return replace(
            texts,
            starts=starts_of(lengths + lacks_eos)[None, :-1],
            lengths=texts.lengths + lacks_eos,
            per_token={
                name: splice(values, run_starts, run_lengths, fills.get(name, COLUMNS[name].pad))
                for name, values in texts.per_token.items()
            },
            opening_offsets=None
            if opening is None
            else splice(opening, run_starts, run_lengths, 0),
        )


def _triples(ranges: pa.Array) -> Integers:
    """A row, a start and an end for each range, from each row's list of starts and ends."""
    rows = np.repeat(np.arange(len(ranges)), arrays.lengths_of(ranges) // 2)
    return np.column_stack([rows, arrays.flat_values(ranges).reshape(-1, 2)])


def _join(columns: list[Any]) -> NDArray[Any]:
    joined: NDArray[Any] = columns[0] if len(columns) == 1 else np.concatenate(columns)
    return joined


def _as_one(offsets: Any) -> Integers:
    packed: Integers = offsets.reshape(-1).view(np.int64)
    return packed
