"""Turns rows of text into blocks: tokenized, cut into windows and set in the template."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.engine.tokenizer import Tokenizer
from tokshard.engine.tokens import Request, Tokens
from tokshard.shaping.block import BLOCK_TOKENS, Block
from tokshard.shaping.recipe import Recipe
from tokshard.shaping.truncation import pair_windows
from tokshard.tables import arrays
from tokshard.tables.arrays import (
    FILL,
    Integers,
    repeat,
    slices_by_weight,
    splice,
    starts_of,
    to_arrow,
)
from tokshard.tables.columns import COLUMNS
from tokshard.tables.counts import Counts, Tally
from tokshard.tables.rows import OnBadRow, Rows

_INT32_MAX = 2**31 - 1
MOST_WINDOWS = 5_000_000
TOO_MANY_WINDOWS = (
    f"the row makes more than {MOST_WINDOWS:,} windows, the limit (lower --stride, raise "
    "--max-length, or cut only one text of a pair with --truncation-strategy only-second)"
)
_PLANNED_ROWS = 1 << 16
"""A row can have millions of windows, so only this many are worked out at a time."""


@dataclass(frozen=True)
class _Texts:
    """A tokenized batch. `starts`, `lengths` and `sizes` are indexed by [text of a pair, row]."""

    starts: Integers
    lengths: Integers
    sizes: Integers
    """The length of each text's windows: its own, unless it is cut."""
    per_token: dict[str, NDArray[Any]]
    opening_offsets: Integers | None


@dataclass(frozen=True)
class _Runs:
    """Where each stretch of the output rows is copied from, indexed by [row, template slot]."""

    starts: Integers
    lengths: Integers
    is_later: NDArray[np.bool_]
    """Whether the slot goes with a window after its text's first."""


class Assembler:
    def __init__(self, tokenizer: Tokenizer, recipe: Recipe) -> None:
        self._tokenizer = tokenizer
        self._recipe = recipe
        self._special_ids = set(tokenizer.added_tokens.values())
        template, truncation = recipe.template, recipe.truncation
        # The engine can put the template around a single text, which often leaves nothing to copy.
        self._engine_wraps = template.texts == (0,) and not recipe.pair
        before = [p.text for p in template.slots].index(0) if self._engine_wraps else 0
        offsets = "offset_mapping" in recipe.columns
        self._request = Request(
            offsets=recipe.offset_unit if offsets else None,
            word_ids="word_ids" in recipe.columns,
            opening_offsets=bool(offsets and truncation and (truncation.left or recipe.overflow)),
            plain_special=recipe.plain_special,
            prefix=template.ids[:before],
            suffix=template.ids[before:] if self._engine_wraps else (),
        )
        self._requests = [replace(self._request, wrapped_after=n) for n in template.wrapped_after]

    def blocks(self, rows: Rows, tally: Tally | None, on_bad_row: OnBadRow) -> Iterator[Block]:
        if not len(rows.text):
            return
        columns = [rows.text] if rows.pair is None else [rows.text, rows.pair]
        tokenized = list(map(self._tokenizer.tokenize, columns, self._requests))
        texts, failures = self._measure(tokenized)
        windows = self._count_windows(texts, failures)
        for row in sorted(failures):
            on_bad_row(rows.bad_row(row, failures[row]))
        if tally is not None:
            self._count_input(columns, tokenized, texts, windows > 0, tally.counts)
            self._count_doubled(texts, windows > 0, tally.counts)
            if len(rows.files) > 1:
                tally.rows_by_file.update(np.repeat(rows.file_index, windows).tolist())

        per_row = self._input_columns(rows)
        if self._engine_wraps and not failures and texts.sizes is texts.lengths:
            blocks = self._as_they_are(texts, tokenized[0].starts, per_row)
        else:
            blocks = self._spliced(texts, windows, per_row)
        for block in blocks:
            if tally is not None:
                self._count_output(block, tally.counts)
            yield block

    def _measure(self, tokenized: list[Tokens]) -> tuple[_Texts, dict[int, str]]:
        borders = np.array([tokens.starts for tokens in tokenized])
        if self._recipe.pair:
            borders[1] += borders[0, -1]  # The second texts' tokens are put after the first's.
        starts = borders[:, :-1] + len(self._request.prefix)
        sizes = lengths = borders[:, 1:] - starts - len(self._request.suffix)
        failures: dict[int, str] = {}
        truncation = self._recipe.truncation
        if truncation and lengths.sum(axis=0).max(initial=0) > truncation.room:
            sizes, failures = truncation.keep(lengths)
        for tokens in tokenized:
            failures |= tokens.failures

        per_token = {"input_ids": _join([tokens.ids for tokens in tokenized])}
        opening = None
        if self._request.offsets:
            per_token["offset_mapping"] = _join([_as_one(t.offsets) for t in tokenized])
            if any(tokens.opening_offsets is not None for tokens in tokenized):
                pairs = [
                    t.offsets if t.opening_offsets is None else t.opening_offsets for t in tokenized
                ]
                opening = _join([_as_one(offsets) for offsets in pairs])
        if self._request.word_ids:
            per_token["word_ids"] = _join([tokens.word_ids for tokens in tokenized])
        return _Texts(starts, lengths, sizes, per_token, opening), failures

    def _count_windows(self, texts: _Texts, failures: dict[int, str]) -> Integers:
        """The output rows of each input row. Adds the rows that have too many to `failures`."""
        windows = np.ones(texts.lengths.shape[1])
        if self._recipe.overflow and self._recipe.truncation:
            each = self._recipe.truncation.count_windows(texts.lengths, texts.sizes)
            windows = each[list(self._recipe.template.texts)].prod(axis=0, dtype=float)
            for row in np.flatnonzero(windows > MOST_WINDOWS).tolist():
                failures.setdefault(row, TOO_MANY_WINDOWS)
        if failures:
            windows[list(failures)] = 0
        return windows.astype(np.int64)

    def _input_columns(self, rows: Rows) -> dict[str, pa.Array]:
        columns = dict(rows.kept)
        if "source_row" in self._recipe.columns:
            columns["source_row"] = to_arrow(rows.source_row)
        if "source_file" in self._recipe.columns:
            columns["source_file"] = arrays.array_of(
                [rows.files[index] for index in rows.file_index.tolist()], pa.string()
            )
        return columns

    def _as_they_are(
        self, texts: _Texts, starts: Integers, per_row: dict[str, pa.Array]
    ) -> Iterator[Block]:
        """Nothing is cut or skipped, so the engine's buffers are the output."""
        per_token, first_windows = texts.per_token, np.zeros(len(starts) - 1, np.int64)
        if {"token_type_ids", "special_tokens_mask"}.intersection(self._recipe.columns):
            runs = self._runs(texts, np.arange(len(first_windows)), first_windows)
            per_token = per_token | self._template_columns(runs)
        block = self._block(starts, per_token, per_row, first_windows)
        if starts[-1] <= _INT32_MAX:
            yield block
        else:
            yield from (block[rows] for rows in slices_by_weight(block.lengths, BLOCK_TOKENS))

    def _spliced(
        self, texts: _Texts, windows: Integers, per_row: dict[str, pa.Array]
    ) -> Iterator[Block]:
        firsts = starts_of(windows)
        # Each window repeats the kept columns, so they count towards the size of a block.
        kept_weight = sum(map(arrays.row_bytes, per_row.values()), np.zeros_like(windows)) // 8
        one_to_one = bool((windows == 1).all())
        for begin in range(0, int(firsts[-1]), _PLANNED_ROWS):
            index = np.arange(begin, min(begin + _PLANNED_ROWS, firsts[-1]))
            row = index if one_to_one else firsts.searchsorted(index, "right") - 1
            window = index - firsts[row]
            runs = self._runs(texts, row, window)
            lengths = runs.lengths.sum(axis=1)
            for taken_rows in slices_by_weight(lengths + kept_weight[row], BLOCK_TOKENS):
                some = _Runs(
                    runs.starts[taken_rows], runs.lengths[taken_rows], runs.is_later[taken_rows]
                )
                if one_to_one:
                    rows = slice(begin + taken_rows.start, begin + taken_rows.stop)
                    repeated = {name: values[rows] for name, values in per_row.items()}
                else:
                    taken = to_arrow(row[taken_rows])
                    repeated = {name: values.take(taken) for name, values in per_row.items()}
                per_token = self._text_columns(texts, some) | self._template_columns(some)
                yield self._block(
                    starts_of(lengths[taken_rows]), per_token, repeated, window[taken_rows]
                )

    def _runs(self, texts: _Texts, row: Integers, window: Integers) -> _Runs:
        """Lays out an output row for each input row and window number."""
        template, truncation = self._recipe.template, self._recipe.truncation
        lengths, sizes = texts.lengths[:, row], texts.sizes[:, row]
        indices = [window] * len(template.texts)
        if truncation and truncation.overflow and len(template.texts) > 1:
            each = truncation.count_windows(lengths, sizes)
            indices = pair_windows([each[text] for text in template.texts], window)

        shape = (len(row), len(template.slots))
        runs = _Runs(np.full(shape, FILL), np.ones(shape, np.int64), np.zeros(shape, bool))
        next_index, begin = iter(indices), 0
        for segment in template.segments:
            for column, slot in enumerate(segment, begin):
                if (text := slot.text) is None:
                    continue
                index = next(next_index)
                runs.starts[:, column] = texts.starts[text, row]
                runs.lengths[:, column] = lengths[text]
                runs.is_later[:, begin : begin + len(segment)] = (index > 0)[:, None]
                if truncation:
                    skip, size = truncation.window(lengths[text], sizes[text], index)
                    runs.starts[:, column] += skip
                    runs.lengths[:, column] = size
            begin += len(segment)
        return runs

    def _text_columns(self, texts: _Texts, runs: _Runs) -> dict[str, NDArray[Any]]:
        ids = [slot.id for slot in self._recipe.template.slots]
        fills = {name: COLUMNS[name].pad for name in texts.per_token} | {"input_ids": ids}
        columns = {
            name: splice(values, runs.starts, runs.lengths, fills[name])
            for name, values in texts.per_token.items()
        }
        if texts.opening_offsets is not None:
            is_text = ((runs.starts != FILL) & (runs.lengths > 0)).ravel()
            places = starts_of(runs.lengths.ravel())[:-1][is_text]
            columns["offset_mapping"][places] = texts.opening_offsets[runs.starts.ravel()[is_text]]
        return columns

    def _template_columns(self, runs: _Runs) -> dict[str, NDArray[Any]]:
        slots, columns = self._recipe.template.slots, {}
        if "token_type_ids" in self._recipe.columns:
            later, first = [p.later_type_id for p in slots], [p.type_id for p in slots]
            type_ids = np.where(runs.is_later, later, first)
            columns["token_type_ids"] = repeat(type_ids, runs.lengths, np.int8)
        if "special_tokens_mask" in self._recipe.columns:
            special = [slot.special for slot in slots]
            columns["special_tokens_mask"] = repeat(special, runs.lengths, np.int8)
        return columns

    def _block(
        self,
        starts: Integers,
        per_token: dict[str, NDArray[Any]],
        per_row: dict[str, pa.Array],
        window: Integers,
    ) -> Block:
        if "length" in self._recipe.columns:
            per_row = per_row | {"length": to_arrow(np.diff(starts).astype(np.int32))}
        if "window" in self._recipe.columns:
            per_row = per_row | {"window": to_arrow(window.astype(np.int32))}
        return Block(starts, per_token, per_row, window == 0 if self._recipe.overflow else None)

    def _count_input(
        self,
        columns: list[pa.Array],
        tokenized: list[Tokens],
        texts: _Texts,
        good: NDArray[np.bool_],
        counts: Counts,
    ) -> None:
        counts.rows_in += int(np.count_nonzero(good))
        for column, tokens in zip(columns, tokenized, strict=True):
            counts.text_bytes += int(arrays.row_bytes(column).sum(where=good))
            counts.dropped_characters += int(tokens.dropped.sum(where=good))
        present = np.all([arrays.valid_rows(column) for column in columns], axis=0)
        is_empty = np.all([arrays.lengths_of(column) == 0 for column in columns], axis=0)
        counts.rows_null += int(np.count_nonzero(good & ~present))
        counts.rows_empty += int(np.count_nonzero(good & present & is_empty))
        if texts.sizes is not texts.lengths and not self._recipe.overflow:
            lost = (texts.lengths - texts.sizes).sum(axis=0)[good]
            counts.rows_truncated += int(np.count_nonzero(lost))
            counts.truncated_tokens += int(lost.sum())

    def _count_doubled(self, texts: _Texts, good: NDArray[np.bool_], counts: Counts) -> None:
        """Counts the rows whose text begins or ends with the token that the template puts there."""
        ids, slots = texts.per_token["input_ids"], self._recipe.template.slots
        doubled = np.zeros_like(good)
        for one, other in pairwise(slots if len(ids) else ()):
            if one.text is None and other.text is not None:
                text, id, at = other.text, one.id, texts.starts[other.text]
            elif one.text is not None and other.text is None:
                text, id, at = (
                    one.text,
                    other.id,
                    texts.starts[one.text] + texts.lengths[one.text] - 1,
                )
            else:
                continue
            if id in self._special_ids:
                doubled |= (texts.lengths[text] > 0) & (ids.take(at, mode="clip") == id)
        counts.rows_with_doubled_special += int(np.count_nonzero(doubled & good))

    def _count_output(self, block: Block, counts: Counts) -> None:
        counts.tokens += int(block.starts[-1])
        if (unknown := self._tokenizer.unk_id) is not None:
            counts.unknown_tokens += int(np.count_nonzero(block.per_token["input_ids"] == unknown))
            counts.unknown_tokens -= len(block) * self._recipe.template.ids.count(unknown)


def _join(columns: list[Any]) -> NDArray[Any]:
    joined: NDArray[Any] = columns[0] if len(columns) == 1 else np.concatenate(columns)
    return joined


def _as_one(offsets: Any) -> Integers:
    """Each pair of int32 as one int64, so that a token's offsets are copied like its id."""
    packed: Integers = offsets.reshape(-1).view(np.int64)
    return packed
