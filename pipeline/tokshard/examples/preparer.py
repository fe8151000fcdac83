"""Turns the columns that were read into the rows that are tokenized."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from tokshard.base.counts import Tally
from tokshard.base.rows import BadRow, InputRows, OnBadRow, Rows
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import UsageError
from tokshard.examples.chat.settings import ChatSettings
from tokshard.examples.words import as_words
from tokshard.options.job import RowOptions

Compose = Callable[[InputRows, Tally, OnBadRow], Rows]


class Preparer:
    """A plain job loads neither Jinja2 nor Arrow's compute functions, which are slow to import."""

    def __init__(
        self, options: RowOptions, tokenizer: Tokenizer, chat: ChatSettings | None
    ) -> None:
        self._options = options
        self._filter = None
        self.chat = None
        if options.where is not None:
            from tokshard.inputs.filtering import Filter

            self._filter = Filter(options.where)
        self.compose: Compose = partial(_as_read, options)
        if chat:
            from tokshard.examples.chat.composer import ChatComposer

            self.compose = self.chat = ChatComposer(options, tokenizer, chat)
        elif options.words_column is not None:
            self.compose = partial(as_words, options)
        elif options.text_format is not None:
            from tokshard.examples.formatting import as_formatted

            self.compose = partial(as_formatted, options)

    def warnings(self) -> Iterable[str]:
        return self.chat.warnings() if self.chat else ()

    def choose(self, rows: InputRows, tally: Tally, on_bad_row: OnBadRow) -> InputRows:
        if self._filter is None:
            return rows
        is_kept, faults = self._filter.evaluate(rows)
        for index, reason in sorted(faults.items()):
            on_bad_row(rows.bad_row(index, reason))
            is_kept[index] = False
        filtered = len(rows) - len(faults) - int(is_kept.sum())
        tally.counts.rows_in += filtered
        tally.counts.rows_filtered += filtered
        return rows.take(np.flatnonzero(is_kept))

    def try_out(self, rows: InputRows) -> None:
        """Raises UsageError if a first batch shows that the options do not fit the columns."""
        if self._filter:
            self._filter.evaluate(rows, is_trial=True)
        bad: list[BadRow] = []
        if self._options.words_column:
            self.compose(rows, Tally(), bad.append)
        if bad and bad[0].remedy:
            raise UsageError(f"{bad[0]}. {bad[0].remedy}")


def _as_read(options: RowOptions, rows: InputRows, tally: Tally, on_bad_row: OnBadRow) -> Rows:
    return rows.with_text(
        rows.columns[options.text_column], options.pair_column, options.target_column
    )
