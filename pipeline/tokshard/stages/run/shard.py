"""The way of one shard, from its inputs to its output rows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from tokshard.base.counts import Tally
from tokshard.base.rows import InputRows, OnBadRow
from tokshard.examples import Preparer
from tokshard.examples.chat.settings import ChatSettings
from tokshard.inputs import Reader, Shard
from tokshard.shaping import Shaper


class ShardPipeline:
    """`run`, `count`, `plan` and `verify --sample` all read a shard through this."""

    def __init__(self, shaper: Shaper, kept: pa.Schema, chat: ChatSettings | None) -> None:
        self.shaper = shaper
        self.kept = kept
        self.preparer = Preparer(shaper.options, shaper.tokenizer, chat)
        self._chat = chat
        self._reader = Reader(shaper.options, kept)

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardPipeline, (self.shaper, self.kept, self._chat)

    def read(self, shards: Sequence[Shard], on_bad_row: OnBadRow) -> Iterator[InputRows]:
        return self._reader.read(shards, on_bad_row)

    def shape(
        self, read: Iterable[InputRows], tally: Tally, on_bad_row: OnBadRow
    ) -> Iterator[pa.RecordBatch]:
        chosen = (self.preparer.choose(rows, tally, on_bad_row) for rows in read)
        composed = (self.preparer.compose(rows, tally, on_bad_row) for rows in chosen if len(rows))
        return self.shaper.shape(composed, self.kept, tally, on_bad_row)
