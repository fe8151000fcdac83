"""What is in an output: its tokens by split, input and kept column, and its rows' lengths."""

import contextlib
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokshard.base.arrays import Integers, flat_values, row_sums
from tokshard.base.counts import Counts, add_up
from tokshard.output.manifest import Part
from tokshard.output.output import Output, token_counts
from tokshard.output.private import public_names

MOST_TOKENS, MOST_ROWS = 10_000_000, 200_000
"""Of a larger output, about this much is read, in `_STRETCHES` evenly spaced stretches of rows."""
_STRETCHES = 40
_VALUES_SHOWN = 12
_LONGEST_VALUE = 100


class Line(NamedTuple):
    """A line of a table: the rows that have some value, and their tokens."""

    value: str
    rows: int
    tokens: int


class Breakdown(NamedTuple):
    column: str | None
    """None for the input files."""
    largest: list[Line]
    others: Line | None
    """All further values together. Its `value` is their number."""


@dataclass
class Census:
    splits: dict[str, Counts]
    rows_read: int = 0
    is_estimate: bool = False
    """Whether the breakdowns are scaled up from a sample."""
    lengths: Counter[int] = field(default_factory=Counter)
    """Of the rows that were read or, if those are packed, of the sequences in them."""
    breakdowns: list[Breakdown] = field(default_factory=list)
    varied_columns: list[str] = field(default_factory=list)
    """The kept columns in which most rows have a value of their own, such as an id."""


class _Stretch(NamedTuple):
    part: Part
    first_row: int
    rows: int


def take_census(output: Output) -> Census:
    parts, total = output.parts(), output.manifest.counts
    census = Census({s: add_up(p.counts for p in output.parts(s)) for s in output.splits()})
    if not parts:
        return census
    kept, sizes = _groupable_columns(output), _size_column(output)
    inputs = input_names(output)
    rows_by_value = defaultdict[str | None, Counter[str]](Counter)
    tokens_by_value = defaultdict[str | None, Counter[str]](Counter)
    for part, first_row, batch in _sample(output, [*filter(None, [sizes]), *kept]):
        tokens = _tokens_of_rows(output, batch, sizes)
        lengths = flat_values(batch[sizes]) if sizes == "seq_lengths" else tokens
        census.lengths.update(lengths.tolist() if sizes else ())
        census.rows_read += len(batch)
        values: dict[str | None, list[str]] = {name: _as_text(batch[name]) for name in kept}
        if _knows_inputs(output):
            indexes = part.inputs_of(first_row + np.arange(len(batch)))
            values[None] = [inputs[index] for index in indexes.tolist()]
        for column, of_rows in values.items():
            rows_by_value[column].update(of_rows)
            for value, count in zip(of_rows, tokens.tolist(), strict=True):
                tokens_by_value[column][value] += count

    census.is_estimate = census.rows_read < total.rows_out
    for column, rows in sorted(rows_by_value.items(), key=lambda item: item[0] is not None):
        if column and len(rows) > max(census.rows_read // 2, _VALUES_SHOWN):
            census.varied_columns.append(column)
        else:
            whole = total if census.is_estimate else None
            census.breakdowns.append(_break_down(column, rows, tokens_by_value[column], whole))
    return census


def input_names(output: Output) -> list[str]:
    """Without the folder that they all lie in, which may say more than the reader should know."""
    names = public_names([each.name for each in output.manifest.inputs])
    folder = os.path.commonprefix(names).rpartition("/")[0]
    return [name.removeprefix(f"{folder}/") for name in names]


def _break_down(
    column: str | None, rows: Counter[str], tokens: Counter[str], whole: Counts | None
) -> Breakdown:
    """If the counts are those of a sample, they are scaled up to the `whole`."""
    row_scale = whole.rows_out / rows.total() if whole else 1
    token_scale = whole.tokens / max(tokens.total(), 1) if whole else 1

    def line(label: str, values: list[str]) -> Line:
        some_rows, some_tokens = (sum(each[v] for v in values) for each in (rows, tokens))
        return Line(label, round(some_rows * row_scale), round(some_tokens * token_scale))

    values = [value for value, _ in tokens.most_common()]
    largest, rest = values[:_VALUES_SHOWN], values[_VALUES_SHOWN:]
    others = line(f"{len(rest):,}", rest) if rest else None
    return Breakdown(column, [line(value, [value]) for value in largest], others)


def _groupable_columns(output: Output) -> list[str]:
    contents, schema = output.contents, output.read_schema(output.parts()[0])
    names = [*contents.kept, *["labels"] * (contents.labels == "class")]
    return [
        column.name
        for column in schema
        if column.name in names
        and column.name != contents.kept_text
        and not pa.types.is_nested(column.type)
    ]


def _size_column(output: Output) -> str | None:
    """The column that tells the rows' lengths soonest. None if the output has no token column."""
    contents = output.contents
    if contents.packed:
        return "seq_lengths"
    per_token = filter(contents.is_per_token, contents.columns)
    telling = (contents.length_column, contents.ids_column, *per_token)
    return next((name for name in telling if name in contents.columns), None)


def _tokens_of_rows(output: Output, batch: pa.RecordBatch, column: str | None) -> Integers:
    if column is None:
        return np.zeros(len(batch), np.int64)
    if output.contents.padding and column == "input_ids":
        pad_id = output.manifest.settings.token_ids.get("pad_id")
        return row_sums(batch[column], flat_values(batch[column]) != pad_id)
    return token_counts(batch, column)


def _as_text(column: pa.Array) -> list[str]:
    with contextlib.suppress(pa.ArrowException):  # such as bytes that are no UTF-8
        column = pc.utf8_slice_codeunits(column.cast(pa.large_string()), 0, _LONGEST_VALUE)
    return ["(null)" if v is None else str(v)[:_LONGEST_VALUE] for v in column.to_pylist()]


def _knows_inputs(output: Output) -> bool:
    """A packed row may hold the text of several small inputs."""
    is_blurred = output.contents.packed and any(part.inputs for part in output.manifest.parts)
    return not output.is_mix and not is_blurred


def _sample(output: Output, columns: list[str]) -> Iterator[tuple[Part, int, pa.RecordBatch]]:
    """Batches of rows, each with its part and its first row there."""
    for part, first_row, rows in _stretches(output):
        stop = first_row + rows
        for batch in output.read(part, columns or None, first_row):
            yield part, first_row, batch[: stop - first_row]
            if (first_row := first_row + len(batch)) >= stop:
                break


def _stretches(output: Output) -> Iterator[_Stretch]:
    """Every row has about the same chance, whatever its length."""
    parts, total = output.parts(), output.manifest.counts
    stored_tokens = max(total.tokens + total.padding_tokens, 1)
    share = min(MOST_TOKENS / stored_tokens, MOST_ROWS / max(total.rows_out, 1))
    if share >= 1 or total.rows_out <= _STRETCHES:
        yield from (_Stretch(part, 0, part.counts.rows_out) for part in parts)
        return
    rows = max(math.floor(total.rows_out * share / _STRETCHES), 1)
    for number in range(_STRETCHES):
        part, row = output.find_row(number * total.rows_out // _STRETCHES)
        yield _Stretch(part, within_reach(output, part, row), rows)


def within_reach(output: Output, part: Part, row: int) -> int:
    """An Arrow stream can only be read from its start, so a row near that stands in for `row`."""
    if output.manifest.settings.format != "arrow":
        return row
    return row % max(part.counts.rows_out * MOST_TOKENS // max(part.counts.tokens, 1), 1)
