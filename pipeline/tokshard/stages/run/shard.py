"""The way of one shard, from its inputs to its output rows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokshard.base.chat_settings import ChatSettings
from tokshard.base.counts import Tally
from tokshard.base.rows import BadRow, InputRows, OnBadRow
from tokshard.errors import UsageError
from tokshard.inputs.model import Shard
from tokshard.inputs.reading import Reader
from tokshard.options.job import RowOptions
from tokshard.shaping.shaper import Shaper


class Chooser:
    """Leaves out the rows that `--where` drops, and reports those of the others that are bad."""

    def __init__(self, options: RowOptions) -> None:
        self.filter = None
        if options.where is not None:
            from tokshard.inputs.filtering import Filter  # It is slow to import.

            self.filter = Filter(options.where)

    def choose(self, rows: InputRows, tally: Tally, on_bad_row: OnBadRow) -> InputRows:
        if self.filter is None and rows.faults is None:
            return rows
        is_kept = np.ones(len(rows), np.bool_)
        faults: dict[int, str] = {}
        if self.filter:
            is_kept, faults = self.filter.evaluate(rows)
        if rows.faults is not None:
            faults |= {row: why for row, why in enumerate(rows.faults) if why and is_kept[row]}
        for index, reason in sorted(faults.items()):
            on_bad_row(rows.bad_row(index, reason))
            is_kept[index] = False
        filtered = len(rows) - len(faults) - int(is_kept.sum())
        tally.counts.rows_in += filtered
        tally.counts.rows_filtered += filtered
        return rows.take(np.flatnonzero(is_kept))


class ShardPipeline:
    """`run`, `count`, `plan` and `verify --sample` all read a shard through this."""

    def __init__(self, shaper: Shaper, kept: pa.Schema, chat: ChatSettings | None) -> None:
        self.shaper, self.kept, self._chat = shaper, kept, chat
        kind, options = shaper.kind, shaper.kind.options
        self.composer = kind.composer(shaper.tokenizer, chat)
        self._reader = Reader(options, kind.wanted(), kept)
        self._chooser = Chooser(options)
        self.choose = self._chooser.choose

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardPipeline, (self.shaper, self.kept, self._chat)

    @property
    def schema(self) -> pa.Schema:
        return self.shaper.schema(self.kept)

    def read(self, shards: Sequence[Shard], on_bad_row: OnBadRow) -> Iterator[InputRows]:
        return self._reader.read(shards, on_bad_row)

    def shape(
        self, read: Iterable[InputRows], tally: Tally, on_bad_row: OnBadRow
    ) -> Iterator[pa.RecordBatch]:
        chosen = (self.choose(rows, tally, on_bad_row) for rows in read)
        compose = self.composer.compose_in_batches
        composed = (
            each for rows in chosen if len(rows) for each in compose(rows, tally, on_bad_row)
        )
        return self.shaper.shape(composed, self.kept, tally, on_bad_row)

    def try_out(self, rows: InputRows) -> None:
        """Raises UsageError if a first batch shows that the options do not fit the columns."""
        if self._chooser.filter:
            self._chooser.filter.evaluate(rows, is_trial=True)
        bad: list[BadRow] = []
        if self.shaper.kind.checks_types:
            self.composer.compose(rows, Tally(), bad.append)
        if bad and bad[0].remedy:
            raise UsageError(f"{bad[0]}. {bad[0].remedy}")
