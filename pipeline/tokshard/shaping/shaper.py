"""The whole way from a shard's rows of text to its record batches."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from tokshard.base.columns import KEPT_MARK, TOKEN_COLUMNS
from tokshard.base.counts import Counts, Tally
from tokshard.base.rows import OnBadRow, Rows
from tokshard.engine.files import TokenizerFile
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import DataError
from tokshard.options.job import RowOptions
from tokshard.shaping.assembler import Assembler
from tokshard.shaping.block import Block, arrow_type
from tokshard.shaping.recipe import check_kept, resolve


class Shaper:
    """Raises UsageError, before any work, if the job's options cannot go together."""

    def __init__(
        self, tokenizer: Tokenizer, options: RowOptions, token_ids: Mapping[str, int] | None = None
    ) -> None:
        """A worker passes the planner's `token_ids`, and so needs no tokenizer_config.json."""
        self.tokenizer = tokenizer
        self.options = options
        self.recipe = resolve(tokenizer, options, token_ids)
        self.token_ids = self.recipe.token_ids
        check_kept(self.recipe, list(options.keep))
        self.assembler = Assembler(tokenizer, self.recipe)
        self._own_schema = pa.schema([(name, arrow_type(name)) for name in self.recipe.columns])

    def __reduce__(self) -> tuple[Any, ...]:
        return _load, (self.tokenizer.file, self.options, self.token_ids)

    def schema(self, kept: pa.Schema) -> pa.Schema:
        check_kept(self.recipe, kept.names)
        marked = (f.with_metadata(KEPT_MARK) if f.name in TOKEN_COLUMNS else f for f in kept)
        return pa.schema([*self._own_schema, *marked], kept.metadata)

    def shape(
        self, batches: Iterable[Rows], kept: pa.Schema, tally: Tally, on_bad_row: OnBadRow
    ) -> Iterator[pa.RecordBatch]:
        """The output rows of one shard. They do not depend on how `batches` is cut."""
        schema = self.schema(kept)
        blocks: Iterator[Block] = (
            block for rows in batches for block in self.assembler.blocks(rows, tally, on_bad_row)
        )
        for step in self.recipe.finish:
            blocks = step.apply(blocks, tally.counts)
        for block in blocks:
            tally.counts.rows_out += len(block)
            yield block.to_batch(schema)

    def shape_batch(self, rows: Rows, on_bad_row: OnBadRow) -> pa.RecordBatch:
        """One batch in and one out, with no kept columns. Nothing is counted, to save the time."""
        blocks = self.assembler.blocks(rows, None, on_bad_row)
        for step in self.recipe.finish:
            blocks = step.apply(blocks, Counts())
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


def _load(file: TokenizerFile, options: RowOptions, token_ids: Mapping[str, int]) -> Shaper:
    return Shaper(Tokenizer(file), options, token_ids)
