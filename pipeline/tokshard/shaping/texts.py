"""Tokenizes the passages of a batch."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.base.arrays import Integers, flat_values, lengths_of
from tokshard.base.rows import Passage
from tokshard.engine.tokenizer import Tokenizer
from tokshard.engine.tokens import Request, Tokens
from tokshard.shaping.eos import end_in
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
    spelled: list[tuple[int, int]]
    """The row and the id of each special token that the text spells, and that is taken as text."""
    whole_rows: Integers | None
    """If the engine has put the template around each text: where each such row starts."""

    def without_last(self, id: int) -> "Texts":
        """Takes that token off the rows whose last text ends in it."""
        ids, lengths = self.per_token["input_ids"], self.lengths.copy()
        ends_in_it = end_in(ids, self.starts[-1] + lengths[-1], lengths[-1], id)
        lengths[-1] -= ends_in_it
        return replace(self, lengths=lengths, whole_rows=None) if ends_in_it.any() else self


class CutTexts(NamedTuple):
    """A tokenized batch, once it is known where each row is cut."""

    texts: Texts
    sizes: Integers
    """Like `texts.lengths`, after the cut."""
    further: dict[str, Texts]


class RowValues(NamedTuple):
    columns: dict[str, Integers]
    """An int32 for each input row."""
    lack_loss: NDArray[np.bool_] | None = None
    """The rows in which the cut has left nothing to learn from."""


class TextTokenizer:
    """Tokenizes texts and pairs. A kind of example with other passages has a subclass."""

    engine_may_wrap: ClassVar[bool] = True
    """The engine can put the template around a single text, which often leaves nothing to copy."""

    def __init__(self, tokenizer: Tokenizer, recipe: Recipe) -> None:
        self.tokenizer, self.recipe = tokenizer, recipe
        template, truncation = recipe.template, recipe.truncation
        is_single = len(template.wrapped_after) == 1 and template.texts == (0,)
        self._engine_wraps = self.engine_may_wrap and is_single
        before = [slot.text for slot in template.slots].index(0) if self._engine_wraps else 0
        offsets = self.needs_offsets()
        request = Request(
            offsets=recipe.offset_unit if offsets else None,
            word_ids="word_ids" in recipe.columns,
            opening_offsets=bool(offsets and truncation and (truncation.left or recipe.overflow)),
            plain_special=recipe.plain_special,
            prefix=template.ids[:before],
            suffix=template.ids[before:] if self._engine_wraps else (),
        )
        self.requests = [replace(request, wrapped_after=n) for n in template.wrapped_after]

    def needs_offsets(self) -> bool:
        return not {"offset_mapping", "window_text"}.isdisjoint(self.recipe.columns)

    def tokenize(self, passage: Passage) -> Texts:
        """The note "fields" has the first text's ranges that hold data. The rest is fixed text."""
        (first, *second), (request, *other) = passage.texts, self.requests
        ranges = None
        if request.plain_special and "fields" in passage.notes:
            ranges = ranges_of(passage.notes["fields"])
            request = replace(request, plain_special=bool((ranges[:, 1] < ranges[:, 2]).any()))
        tokens = self.tokenizer.tokenize(first, request, plain_ranges=ranges)
        return self.joined([tokens, *map(self.tokenizer.tokenize, second, other)])

    def row_values(self, passage: Passage, cut: CutTexts) -> RowValues:
        """The columns of one value that only the tokens can show."""
        return RowValues({})

    def joined(self, tokenized: list[Tokens]) -> Texts:
        """The second texts' tokens are put after the first texts'."""
        request, first = self.requests[0], tokenized[0]
        borders = np.array([tokens.starts for tokens in tokenized])
        borders[1:] += borders[0, -1]
        starts = borders[:, :-1] + len(request.prefix)
        per_token = {"input_ids": _join([tokens.ids for tokens in tokenized])}
        opening = None
        if request.offsets:
            per_token["offset_mapping"] = _join([as_one(t.offsets) for t in tokenized])
            if first.opening_offsets is not None:
                opening = _join([as_one(tokens.opening_offsets) for tokens in tokenized])
        if first.word_ids is not None:
            per_token["word_ids"] = _join([tokens.word_ids for tokens in tokenized])
        return Texts(
            starts=starts,
            lengths=borders[:, 1:] - starts - len(request.suffix),
            per_token=per_token,
            opening_offsets=opening,
            dropped_characters=sum((tokens.dropped for tokens in tokenized[1:]), first.dropped),
            failures={row: why for tokens in tokenized for row, why in tokens.failures.items()},
            spelled=[each for tokens in tokenized for each in tokens.spelled],
            whole_rows=first.starts if self._engine_wraps else None,
        )


def ranges_of(note: pa.Array) -> Integers:
    """A row, a start and an end for each range, from each row's list of starts and ends."""
    rows = np.repeat(np.arange(len(note)), lengths_of(note) // 2)
    return np.column_stack([rows, flat_values(note).reshape(-1, 2)])


def _join(columns: list[Any]) -> NDArray[Any]:
    joined: NDArray[Any] = columns[0] if len(columns) == 1 else np.concatenate(columns)
    return joined


def as_one(offsets: Any) -> Integers:
    """A view of offset pairs as one int64 each."""
    packed: Integers = offsets.reshape(-1).view(np.int64)
    return packed
