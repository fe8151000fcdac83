"""The way of one shard, from its input to its output rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from tokshard import sources
from tokshard.shaping import Shaper
from tokshard.tables.rows import Counts, OnBadRow, Rows


@dataclass(frozen=True)
class ShardPipeline:
    """`run`, `plan` and `verify --sample` all read a shard through this."""

    shaper: Shaper
    kept: pa.Schema

    def texts(self, shard: sources.Shard, on_bad_row: OnBadRow) -> Iterator[Rows]:
        """The rows to tokenize. A step that chooses rows or composes their text belongs here."""
        return sources.read(shard, self.shaper.options, self.kept, on_bad_row)

    def batches(
        self, shard: sources.Shard, counts: Counts, on_bad_row: OnBadRow
    ) -> Iterator[pa.RecordBatch]:
        return self.shaper.shape(self.texts(shard, on_bad_row), self.kept, counts, on_bad_row)
