"""The whole way from a shard's rows of text to its record batches."""

from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa

from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import DataError
from tokshard.job import Job
from tokshard.rows import Counts, OnBadRow, Rows
from tokshard.shaping.block import ROW_COLUMNS, TOKEN_COLUMNS, Block
from tokshard.shaping.encoder import Encoder
from tokshard.shaping.recipe import check_kept, resolve


class Shaper:
    """Raises UsageError, before any work, if the job's options cannot go together."""

    def __init__(
        self, tokenizer: Tokenizer, job: Job, settings: Mapping[str, int] | None = None
    ) -> None:
        """A worker passes the planner's `settings`, and so needs no tokenizer_config.json."""
        self.recipe = resolve(tokenizer, job, settings)
        check_kept(self.recipe, list(job.keep))
        self._encoder = Encoder(tokenizer, self.recipe)
        types = TOKEN_COLUMNS | ROW_COLUMNS
        self._own_schema = pa.schema([(name, types[name]) for name in self.recipe.columns])

    @property
    def settings(self) -> dict[str, int]:
        """What the bytes depend on, but neither the job nor the tokenizer file shows."""
        return self.recipe.token_ids

    def schema(self, kept: pa.Schema) -> pa.Schema:
        check_kept(self.recipe, kept.names)
        return pa.schema([*self._own_schema, *kept])

    def shape(
        self, batches: Iterable[Rows], kept: pa.Schema, counts: Counts, on_bad_row: OnBadRow
    ) -> Iterator[pa.RecordBatch]:
        """The output rows of one shard. They do not depend on how `batches` is cut."""
        schema = self.schema(kept)
        blocks: Iterator[Block] = (
            block for rows in batches for block in self._encoder.encode(rows, counts, on_bad_row)
        )
        if self.recipe.finish:
            blocks = self.recipe.finish.apply(blocks, counts)
        for block in blocks:
            counts.rows_out += len(block)
            yield block.to_batch(schema)

    def shape_batch(self, rows: Rows, on_bad_row: OnBadRow) -> pa.RecordBatch:
        """One batch in and one out, with no kept columns. Nothing is counted, to save the time."""
        blocks = self._encoder.encode(rows, None, on_bad_row)
        if self.recipe.finish:
            blocks = self.recipe.finish.apply(blocks, Counts())
        batches = [block.to_batch(self._own_schema) for block in blocks]
        if len(batches) == 1:
            return batches[0]
        try:
            return pa.concat_batches([*batches, pa.RecordBatch.from_pylist([], self._own_schema)])
        except pa.ArrowInvalid:
            raise DataError(
                "the texts have more tokens than one record batch can hold (2,147,483,647). "
                "Encode fewer at a time."
            ) from None
