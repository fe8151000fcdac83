"""Turns rows of text into blocks: tokenized, cut into windows and set in the template."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokshard.base import arrays
from tokshard.base.arrays import Integers, slices_by_weight, starts_of, to_arrow, to_lists
from tokshard.base.columns import INT32_MAX, NO_LOSS
from tokshard.base.counts import Counts, Tally
from tokshard.base.rows import OnBadRow, Passage, Rows
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import DataError
from tokshard.shaping.block import BLOCK_TOKENS, SEQUENCE_OF_PADDING, Block
from tokshard.shaping.kind import Kind
from tokshard.shaping.losses import lost_characters
from tokshard.shaping.resolving import resolve
from tokshard.shaping.spelled import SpelledTokens
from tokshard.shaping.texts import CutTexts, Texts
from tokshard.shaping.windows import Windows, window_texts

MOST_WINDOWS = 5_000_000
TOO_MANY_WINDOWS = (
    f"the row makes more than {MOST_WINDOWS:,} windows, the limit (lower --stride, raise "
    "--max-length, or cut only one text of a pair with --truncation-strategy only-second)"
)
_PLANNED_ROWS = 1 << 16
"""A row can have millions of windows, so only this many are worked out at a time."""
_TEMPLATE_COLUMNS = {"token_type_ids", "special_tokens_mask", "sequence_ids"}

Flags = NDArray[np.bool_]


@dataclass
class _Measured:
    """A tokenized batch, and what is to become of each row."""

    texts: Texts
    sizes: Integers
    """The length of each text's windows. It is `texts.lengths` itself if no text is cut."""
    failures: dict[int, str]
    windows: Integers
    """The output rows of each input row."""
    left_out: dict[str, Flags]
    """The rows that are dropped without being bad, by the count that they go into."""
    further: "dict[str, _Measured]"
    values: dict[str, Integers]
    """The columns of one value for each row."""

    @property
    def lost_tokens(self) -> Integers:
        lost: Integers = (self.texts.lengths - self.sizes).sum(axis=0)
        return lost


class Assembler:
    def __init__(
        self, tokenizer: Tokenizer, kind: Kind, token_ids: Mapping[str, int] | None
    ) -> None:
        self.recipe = resolve(tokenizer, kind, token_ids)
        self._texts = kind.text_tokenizer(tokenizer, self.recipe)
        ids = self.recipe.token_ids
        self._further = {name: Assembler(tokenizer, k, ids) for name, k in kind.further().items()}
        self._tokenizer, self._unknown_id = tokenizer, tokenizer.unk_id
        self._spelled = SpelledTokens(tokenizer)
        self._added_ids = set(tokenizer.added_tokens.values())

    def blocks(self, rows: Rows, tally: Tally | None, on_bad_row: OnBadRow) -> Iterator[Block]:
        if not len(rows):
            return
        measured = self._measure(rows.passage, rows.further)
        if tally is None:  # A job is stopped by its counts instead.
            self._refuse_unasked_cut(rows, measured)
        for row, reason in sorted(measured.failures.items()):
            on_bad_row(rows.bad_row(row, reason))
        if tally is None:
            yield from self._assemble(rows, measured)
            return
        self._count_input(rows, measured, tally)
        for block in self._assemble(rows, measured):
            self._count_output(block, tally.counts)
            yield block
        if tally.lost_characters is None and tally.counts.lost_text:
            find = partial(lost_characters, self._tokenizer)
            tally.lost_characters = find(rows.passage.texts, measured.texts)
            for name, other in measured.further.items():
                tally.lost_characters |= find(rows.further[name].texts, other.texts)

    def _refuse_unasked_cut(self, rows: Rows, measured: _Measured) -> None:
        cut = self.recipe.truncation
        if cut and not cut.is_asked_for and measured.sizes is not measured.texts.lengths:
            row = int(np.argmax(measured.texts.lengths.sum(axis=0) > cut.room))
            raise DataError(
                f"texts[{row}] is longer than the tokenizer file's limit of "
                f"{cut.room + self.recipe.template.reserved:,} tokens. Pass truncation=True to cut "
                "it, overflow=True for windows, or truncation=False to keep it whole: a job's "
                "--truncation, --overflow and --no-truncation."
            )

    def _count_output(self, block: Block, counts: Counts) -> None:
        block.count_tokens(counts, self._unknown_id)
        templates = [self.recipe.template]
        for name, further in self._further.items():
            ids = arrays.flat_values(block.per_row[name])
            counts.target_tokens += len(ids)
            counts.unknown_tokens += int(np.count_nonzero(ids == self._unknown_id))
            templates.append(further.recipe.template)
        counts.unknown_tokens -= len(block) * sum(t.ids.count(self._unknown_id) for t in templates)

    def survivors(self, rows: Rows) -> Flags:
        """Which of the rows reach the output."""
        return self._measure(rows.passage, rows.further).windows > 0

    def _measure(self, passage: Passage, others: dict[str, Passage] | None) -> _Measured:
        """`others` are the row's further passages, or None while one of those is measured."""
        recipe, truncation = self.recipe, self.recipe.truncation
        texts = self._texts.tokenize(passage)
        if recipe.implied_eos is not None:  # It takes the place of a text's own.
            texts = texts.without_last(recipe.implied_eos)
        sizes, failures = texts.lengths, dict[int, str]()
        if truncation and texts.lengths.sum(axis=0).max(initial=0) > truncation.room:
            sizes, failures = truncation.keep(texts.lengths)
        further = {
            name: each._measure(others[name], None)
            for name, each in self._further.items()
            if others
        }
        for name, other in further.items():
            failures |= {
                row: f"in the text for {name}, {why}" for row, why in other.failures.items()
            }
        failures |= texts.failures

        windows = np.ones(len(passage.texts[0]))
        if truncation and truncation.overflow:
            each = truncation.count_windows(texts.lengths, sizes)
            windows = each[list(recipe.template.texts)].prod(axis=0, dtype=float)
            for row in np.flatnonzero(windows > MOST_WINDOWS).tolist():
                failures.setdefault(row, TOO_MANY_WINDOWS)
        if failures:
            windows[list(failures)] = 0
        left_out = {}
        if recipe.min_tokens:
            left_out["rows_filtered"] = texts.lengths.sum(axis=0) < recipe.min_tokens
        if recipe.labels == "loss":
            left_out["rows_without_loss"] = self._lack_loss(texts, sizes)
        cut = CutTexts(texts, sizes, {name: each.texts for name, each in further.items()})
        values, lack_loss = ({}, None) if others is None else self._texts.row_values(passage, cut)
        if lack_loss is not None:
            left_out["rows_without_loss"] = lack_loss
        for dropped in left_out.values():
            dropped &= windows > 0
            windows[dropped] = 0
        return _Measured(
            texts, sizes, failures, windows.astype(np.int64), left_out, further, values
        )

    def _lack_loss(self, texts: Texts, sizes: Integers) -> Flags:
        is_left = self.recipe.truncation is not None and self.recipe.truncation.left
        starts = texts.starts[0] + is_left * (texts.lengths[0] - sizes[0])
        with_loss = np.flatnonzero(texts.per_token["labels"] != NO_LOSS)
        lacks: Flags = with_loss.searchsorted(starts) == with_loss.searchsorted(starts + sizes[0])
        return lacks

    def _assemble(self, rows: Rows, measured: _Measured) -> Iterator[Block]:
        texts, columns = measured.texts, self.recipe.columns
        per_row = dict(rows.kept)
        if "source_row" in columns:
            per_row["source_row"] = to_arrow(rows.source_row)
        if "source_file" in columns:
            names = [rows.files[index] for index in rows.file_index.tolist()]
            per_row["source_file"] = arrays.array_of(names, pa.string())
        per_row |= {name: to_arrow(each.astype(np.int32)) for name, each in measured.values.items()}
        for name, other in measured.further.items():
            per_row[name] = self._further[name]._ids_of_each(other)
        is_whole = measured.sizes is texts.lengths and measured.windows.all()
        if texts.whole_rows is None or not is_whole or "window_text" in columns:
            return self._spliced(rows, measured, per_row)
        return self._as_they_are(measured, texts.whole_rows, per_row)

    def _first_windows(self, measured: _Measured) -> Windows:
        row = np.arange(len(measured.windows))
        return Windows.of(self.recipe, measured.texts, measured.sizes.clip(0), row, 0 * row)

    def _ids_of_each(self, measured: _Measured) -> pa.Array:
        laid = self._first_windows(measured)
        ids = laid.text_columns(measured.texts)["input_ids"]
        return to_lists(starts_of(laid.lengths.sum(axis=1)), to_arrow(ids))

    def _as_they_are(
        self, measured: _Measured, starts: Integers, per_row: dict[str, pa.Array]
    ) -> Iterator[Block]:
        """Nothing is cut or left out, so the engine's buffers are the output."""
        per_token = measured.texts.per_token
        if _TEMPLATE_COLUMNS.intersection(self.recipe.columns):
            per_token = per_token | (laid := self._first_windows(measured)).template_columns()
            per_row = per_row | self._sequence_of_padding(laid)
        block = self._block(starts, per_token, per_row, np.zeros_like(measured.windows))
        if starts[-1] <= INT32_MAX:
            yield block
        else:
            yield from (block[rows] for rows in slices_by_weight(block.lengths, BLOCK_TOKENS))

    def _spliced(
        self, rows: Rows, measured: _Measured, per_row: dict[str, pa.Array]
    ) -> Iterator[Block]:
        texts, windows, firsts = measured.texts, measured.windows, starts_of(measured.windows)
        # Each window repeats the kept columns, so they count towards the size of a block.
        kept_weight = sum(map(arrays.row_bytes, per_row.values()), np.zeros_like(windows)) // 8
        one_to_one = bool((windows == 1).all())
        text = rows.passage.texts[-1]
        for begin in range(0, int(firsts[-1]), _PLANNED_ROWS):
            index = np.arange(begin, min(begin + _PLANNED_ROWS, firsts[-1]))
            row = index if one_to_one else firsts.searchsorted(index, "right") - 1
            window = index - firsts[row]
            laid = Windows.of(self.recipe, texts, measured.sizes, row, window)
            lengths, bounds = laid.lengths.sum(axis=1), None
            if "window_text" in self.recipe.columns:
                bounds = laid.text_bounds(texts)
                if self.recipe.offset_unit == "char":
                    bounds = arrays.byte_offsets(text, row[:, None], bounds)
            for some in slices_by_weight(lengths + kept_weight[row], BLOCK_TOKENS):
                if one_to_one:
                    same = slice(begin + some.start, begin + some.stop)
                    repeated = {name: values[same] for name, values in per_row.items()}
                else:
                    taken = to_arrow(row[some])
                    repeated = {name: values.take(taken) for name, values in per_row.items()}
                if bounds is not None:
                    repeated["window_text"] = window_texts(text, row[some], bounds[some])
                repeated |= self._sequence_of_padding(laid[some])
                per_token = laid[some].text_columns(texts) | laid[some].template_columns()
                yield self._block(starts_of(lengths[some]), per_token, repeated, window[some])

    def _sequence_of_padding(self, laid: Windows) -> dict[str, pa.Array]:
        if "sequence_ids" not in self.recipe.columns:
            return {}
        return {SEQUENCE_OF_PADDING: to_arrow(laid.sequence_ids()[:, -1])}

    def _block(
        self,
        starts: Integers,
        per_token: dict[str, NDArray[Any]],
        per_row: dict[str, pa.Array],
        window: Integers,
    ) -> Block:
        if "length" in self.recipe.columns:
            per_row = per_row | {"length": to_arrow(np.diff(starts).astype(np.int32))}
        if "window" in self.recipe.columns:
            per_row = per_row | {"window": to_arrow(window.astype(np.int32))}
        return Block(starts, per_token, per_row, window == 0 if self.recipe.overflow else None)

    def _count_input(self, rows: Rows, measured: _Measured, tally: Tally) -> None:
        counts, good = tally.counts, measured.windows > 0
        counts.rows_in += len(good) - len(measured.failures)
        for name, dropped in measured.left_out.items():
            tally.count_rows(name, rows, np.flatnonzero(dropped))
        if len(rows.files) > 1:
            tally.by_file["rows_out"].update(np.repeat(rows.file_index, measured.windows).tolist())

        columns = rows.passage.texts
        sizes = sum(map(arrays.row_bytes, columns), np.zeros(len(good), np.int64))
        present = np.all([arrays.valid_rows(column) for column in columns], axis=0)
        counts.text_bytes += int(sizes.sum(where=good))
        counts.dropped_characters += int(measured.texts.dropped_characters.sum(where=good))
        counts.rows_null += int(np.count_nonzero(good & ~present))
        counts.rows_empty += int(np.count_nonzero(good & present & (sizes == 0)))
        cut = [] if self.recipe.labels == "target" else [*measured.further.values()]
        if measured.sizes is not measured.texts.lengths and not self.recipe.overflow:
            cut.append(measured)
        if cut:
            lost = np.sum([each.lost_tokens for each in cut], axis=0) * good
            tally.count_rows("rows_truncated", rows, np.flatnonzero(lost))
            counts.truncated_tokens += int(lost.sum())
        for other in measured.further.values():
            if self.recipe.labels == "target":
                counts.targets_truncated += int(np.count_nonzero(other.lost_tokens[good]))
            counts.dropped_characters += int(other.texts.dropped_characters.sum(where=good))
        passages = [each.texts for each in (measured, *measured.further.values())]
        self._spelled.count(rows, passages, good, tally)
        self._count_doubled(measured.texts, good, counts)

    def _count_doubled(self, texts: Texts, good: Flags, counts: Counts) -> None:
        """Counts the rows whose text begins or ends with the token that the template puts there."""
        ids, doubled = texts.per_token["input_ids"], np.zeros_like(good)
        for one, other in pairwise(self.recipe.template.slots if len(ids) else ()):
            if one.text is None and other.text is not None and one.id in self._added_ids:
                text, id, at = other.text, one.id, texts.starts[other.text]
            elif one.text is not None and other.text is None and other.id in self._added_ids:
                text, id = one.text, other.id
                at = texts.starts[text] + texts.lengths[text] - 1
            else:
                continue
            doubled |= (texts.lengths[text] > 0) & (ids.take(at, mode="clip") == id)
        counts.rows_with_doubled_special += int(np.count_nonzero(doubled & good))
