"""A list of words, with or without a class for each word."""

import contextlib
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from tokshard.base.arrays import array_of, flat_values, lengths_of, repeat, starts_of
from tokshard.base.classes import Classes
from tokshard.base.columns import NO_LOSS, Labels
from tokshard.base.counts import Tally
from tokshard.base.rows import BadRow, InputRows, OnBadRow, Passage, Rows
from tokshard.engine.tokens import Tokens
from tokshard.examples.labels import NO_LIST, Numbering
from tokshard.examples.text import Text
from tokshard.inputs.lists import parse_spelled
from tokshard.inputs.wanted import Wanted
from tokshard.options.job import RowOptions
from tokshard.shaping.block import Block
from tokshard.shaping.conflicts import refuse, refuse_with
from tokshard.shaping.texts import Texts, TextTokenizer, as_one

_WORDS, _CLASSES = pa.list_(pa.string()), pa.list_(pa.int64())
_NO_WORDS = "is not a list of words"
_REMEDIES = {
    _NO_WORDS: "Name a column of lists with --words-column, or one of text with --text-column.",
    NO_LIST: "Name a column that has a class for each word with --word-labels.",
}


class WordTokenizer(TextTokenizer):
    engine_may_wrap = False

    def tokenize(self, passage: Passage) -> Texts:
        """Each word is tokenized alone, and its offsets count from its own start."""
        (lists,), request = passage.texts, replace(self.requests[0], word_ids=False)
        words, first_words = lists.flatten(), starts_of(lengths_of(lists))
        tokens = self.tokenizer.tokenize(words, replace(request, opening_offsets=True))
        starts = tokens.starts[first_words]
        offsets, opening = tokens.offsets, tokens.opening_offsets
        if opening is not None:
            # Offset trimming spares the first token of a row, and not that of every word.
            offsets = self.tokenizer.tokenize(words, replace(request, wrapped_after=0)).offsets
            firsts = starts[:-1][np.diff(starts) > 0]
            as_one(offsets)[firsts] = as_one(opening)[firsts]
        row_of_word = np.repeat(np.arange(len(lists)), np.diff(first_words))
        numbers = np.arange(len(words)) - first_words[row_of_word]
        of_rows = Tokens(
            starts,
            tokens.ids,
            offsets,
            opening if request.opening_offsets else None,
            repeat(numbers, np.diff(tokens.starts), np.int32),
            np.diff(starts_of(tokens.dropped)[first_words]),
            {int(row_of_word[word]): why for word, why in tokens.failures.items()},
            [(int(row_of_word[word]), id) for word, id in tokens.spelled],
        )
        texts = self.joined([of_rows])
        if "classes" in passage.notes:  # A word's first token gets its class.
            labels = texts.per_token["labels"] = np.full(len(tokens.ids), NO_LOSS, np.int32)
            has_tokens = np.diff(tokens.starts) > 0
            classes = flat_values(passage.notes["classes"])
            labels[tokens.starts[:-1][has_tokens]] = classes[has_tokens]
        return texts


class Words(Text):
    name = "words"
    chosen_by = ("words_column",)
    takes = ("word_labels", "label_names", *Text.takes)
    text_tokenizer = WordTokenizer
    checks_types = True

    def __init__(self, options: RowOptions) -> None:
        super().__init__(options)
        refuse(
            bool(options.label_names) and options.word_labels is None,
            "--label-names needs --word-labels. Add that, or drop --label-names.",
        )
        wants_text = {"--columns window_text": "window_text" in (options.columns or ())}
        refuse_with("--words-column", "a list of words is no text", wants_text)
        if options.target_column:
            refuse_with(
                "--target-column", "each gives the labels", {"--word-labels": options.word_labels}
            )

    def reads_passage(self) -> list[Wanted]:
        words = Wanted(self.options.words_column or "", "--words-column", "any", "every file")
        if (classes := self.options.word_labels) is None:
            return [words]
        return [words, Wanted.classes(classes, "--word-labels")]

    def labels(self) -> Labels | None:
        return super().labels() if self.options.word_labels is None else "word classes"

    def label_type(self) -> pa.DataType | None:
        """`datasets` takes a column for a ClassLabel only if it has 64 bits."""
        return _CLASSES if self.classes else None

    def finished(self, block: Block) -> Block:
        if self.classes is None:
            return block
        labels = block.per_token["labels"].astype(np.int64)
        return replace(block, per_token=block.per_token | {"labels": labels})

    def compose(self, rows: InputRows, tally: Tally, on_bad_row: OnBadRow) -> Rows:
        """A list may also be spelled as text, as in a CSV file. A null counts as an empty list."""
        options, notes = self.options, {}
        words, wrong = _as_words(rows.columns[options.words_column or ""])
        faults = dict.fromkeys(wrong, f"{options.words_column!r} {_NO_WORDS}")
        if options.word_labels is not None:
            notes["classes"], bad_classes = self._classes_of(rows, options.word_labels)
            faults = bad_classes | faults
            word_counts, label_counts = lengths_of(words), lengths_of(notes["classes"])
            for index in np.flatnonzero(word_counts != label_counts).tolist():
                counts = f"{word_counts[index]:,} words and {label_counts[index]:,} labels"
                faults.setdefault(index, f"the row has {counts}")

        def report(row: BadRow) -> None:
            # If every row is bad, then skipping them would leave nothing.
            remedies = (remedy for why, remedy in _REMEDIES.items() if row.reason.endswith(why))
            remedy = next(remedies, msgspec.UNSET) if len(faults) == len(rows) else msgspec.UNSET
            on_bad_row(msgspec.structs.replace(row, remedy=remedy))

        return self.with_target(rows, Passage([words], notes)).without_bad(faults, report)

    def _classes_of(self, rows: InputRows, column: str) -> tuple[pa.Array, dict[int, str]]:
        """Each word's class by its number, and why each bad row is bad."""
        array = rows.columns[column]
        needs_no_mapping = self.classes is None and _is_clean(array, _CLASSES)
        if needs_no_mapping and abs(flat_values(array) + 0.5).max(initial=0) < 2**31:
            return array, {}
        numbering = Numbering(column, self.classes or Classes(), per_word=True)
        return numbering.numbers(array, rows, _CLASSES)


def _is_clean(array: pa.Array, kind: pa.DataType) -> bool:
    return array.type == kind and not array.null_count and not array.values.null_count


def _as_words(array: pa.Array) -> tuple[pa.Array, list[int]]:
    """Lists of words with no null in them, and the indexes of the rows that are no such list."""
    if _is_clean(array, _WORDS):
        return array, []
    lists: list[list[Any] | None] = [None] * len(array)
    for index, value in enumerate(array.to_pylist()):
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            value = parse_spelled(value or "[]") if isinstance(value, str) else value
            if isinstance(value, list | None):
                lists[index] = _words(value or [])
    faults = [index for index, each in enumerate(lists) if each is None]
    return array_of([each or [] for each in lists], _WORDS), faults


def _words(values: list[Any]) -> list[str]:
    # Among words, the JSON reader has already made text of a number.
    words = [str(value) if type(value) in (int, float) else value for value in values]
    "".join(words).encode()  # It raises for anything but valid text.
    return words
