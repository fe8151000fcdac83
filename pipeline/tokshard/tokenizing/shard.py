"""The way of one shard, from its inputs to its output rows."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from tokshard.shaping import Shaper
from tokshard.sources import Reader, Shard
from tokshard.tables.counts import Tally
from tokshard.tables.rows import OnBadRow, Rows


class ShardPipeline:
    """`run`, `plan` and `verify --sample` all read a shard through this."""

    def __init__(self, shaper: Shaper, kept: pa.Schema) -> None:
        self.shaper = shaper
        self.kept = kept
        self._reader = Reader(shaper.options, kept)

    def read(self, shards: Sequence[Shard], on_bad_row: OnBadRow) -> Iterator[Rows]:
        return self._reader.read(shards, on_bad_row)

    def prepare(self, read: Iterable[Rows], tally: Tally, on_bad_row: OnBadRow) -> Iterable[Rows]:
        """The rows to tokenize. A step that chooses rows or composes their text belongs here."""
        return read

    def shape(
        self, read: Iterable[Rows], tally: Tally, on_bad_row: OnBadRow
    ) -> Iterator[pa.RecordBatch]:
        prepared = self.prepare(read, tally, on_bad_row)
        return self.shaper.shape(prepared, self.kept, tally, on_bad_row)
