"""Checks lists of words and their labels, for `--words-column` and `--word-labels`."""

import contextlib
import json
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tokshard.base.arrays import array_of, flat_values, lengths_of
from tokshard.base.counts import Tally
from tokshard.base.rows import BadRow, InputRows, OnBadRow, Rows
from tokshard.options.job import RowOptions

_WORDS, _LABELS = pa.list_(pa.string()), pa.list_(pa.int64())
_LABEL_LIMIT = 2**31
_NO_WORDS, _NO_LABELS = "is not a list of words", "is not a list of integers"
_REMEDIES = {
    _NO_WORDS: "Name a column of lists with --words-column, or one of text with --text-column.",
    _NO_LABELS: "--word-labels takes each class by its number, and not by its name.",
}


def as_words(options: RowOptions, rows: InputRows, tally: Tally, on_bad_row: OnBadRow) -> Rows:
    """A list may also be JSON text, as in a CSV file. A null counts as an empty list."""
    words, wrong = _as_lists(rows.columns[options.words_column or ""], _WORDS)
    faults = dict.fromkeys(wrong, f"{options.words_column!r} {_NO_WORDS}")
    prepared = rows.with_text(words, None, options.target_column)
    if options.word_labels is not None:
        labels, wrong = _as_lists(rows.columns[options.word_labels], _LABELS)
        for index in wrong:
            faults.setdefault(index, f"{options.word_labels!r} {_NO_LABELS}")
        word_counts, label_counts = lengths_of(words), lengths_of(labels)
        for index in np.flatnonzero(word_counts != label_counts).tolist():
            counts = f"{word_counts[index]:,} words and {label_counts[index]:,} labels"
            faults.setdefault(index, f"the row has {counts}")
        prepared = replace(prepared, word_labels=labels)

    def report(row: BadRow) -> None:
        # If every row is bad, then skipping them would leave nothing.
        remedies = (remedy for why, remedy in _REMEDIES.items() if row.reason.endswith(why))
        remedy = next(remedies, msgspec.UNSET) if len(faults) == len(rows) else msgspec.UNSET
        on_bad_row(msgspec.structs.replace(row, remedy=remedy))

    return prepared.without_bad(faults, report)


def _as_lists(array: pa.Array, kind: pa.DataType) -> tuple[pa.Array, list[int]]:
    """Lists of this kind with no null in them, and the indexes of the rows that are none."""
    is_clean = array.type == kind and not array.null_count and not array.values.null_count
    if is_clean and (kind == _WORDS or abs(flat_values(array) + 0.5).max(initial=0) < _LABEL_LIMIT):
        return array, []
    convert = _words if kind == _WORDS else _labels
    lists: list[list[Any] | None] = [None] * len(array)
    for index, value in enumerate(array.to_pylist()):
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            value = json.loads(value or "[]") if isinstance(value, str) else value
            if isinstance(value, list | None):
                lists[index] = convert(value or [])
    faults = [index for index, each in enumerate(lists) if each is None]
    return array_of([each or [] for each in lists], kind), faults


def _words(values: list[Any]) -> list[str]:
    # Among words, the JSON reader has already made text of a number.
    words = [str(value) if type(value) in (int, float) else value for value in values]
    "".join(words).encode()  # It raises for anything but valid text.
    return words


def _labels(values: list[Any]) -> list[int]:
    numbers = list(map(float, values))
    if not all(each.is_integer() and -_LABEL_LIMIT <= each < _LABEL_LIMIT for each in numbers):
        raise ValueError
    return list(map(int, numbers))
