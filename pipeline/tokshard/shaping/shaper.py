"""The whole way from a shard's rows of text to its record batches."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from tokshard.base.columns import CLASS_MARK, KEPT_MARK, TOKEN_COLUMNS
from tokshard.base.contents import Contents
from tokshard.base.counts import Counts, Tally
from tokshard.base.part_formats import PART_FORMATS
from tokshard.base.rows import OnBadRow, Rows
from tokshard.engine.files import TokenizerFile
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import DataError
from tokshard.inputs.columns import matches
from tokshard.inputs.features import features_of, with_features
from tokshard.shaping.assembler import Assembler
from tokshard.shaping.block import Block, arrow_type
from tokshard.shaping.conflicts import refuse_conflicts
from tokshard.shaping.kind import Kind
from tokshard.shaping.recipe import settled_finish, side_of_padding
from tokshard.shaping.resolving import check_kept


class Shaper:
    """Raises UsageError, before any work, if the job's options cannot go together."""

    def __init__(
        self, tokenizer: Tokenizer, kind: Kind, token_ids: Mapping[str, int] | None = None
    ) -> None:
        """A worker passes the planner's `token_ids`, and so needs no tokenizer_config.json."""
        if token_ids is None:  # Otherwise an output has been begun with these options.
            refuse_conflicts(kind)
        self.tokenizer, self.kind = tokenizer, kind
        self.assembler = Assembler(tokenizer, kind, token_ids)
        self.recipe = self.assembler.recipe
        self.token_ids = self.recipe.token_ids
        check_kept(self.recipe, list(kind.options.keep))
        self._own_schema = pa.schema([(name, arrow_type(name)) for name in self.recipe.columns])

    def __reduce__(self) -> tuple[Any, ...]:
        return _load, (self.tokenizer.file, self.kind, self.token_ids)

    def contents(self) -> Contents:
        kind, options, template = self.kind, self.kind.options, self.recipe.template
        text = matches(kind.whole_text_column() or "", options.keep)
        is_bare = PART_FORMATS[options.format].ids_only
        return Contents(
            kind=kind.name,
            labels=kind.labels() if "labels" in self.recipe.columns else None,
            columns=["input_ids"] if is_bare else [*self.recipe.columns],
            kept=[*options.keep],
            kept_text=text[0] if text else None,
            further=[*kind.further()],
            padding=side_of_padding(self.recipe.finish),
            packed=bool(options.pack),
            offset_unit=options.offset_unit,
            template_ids=[*template.ids],
            closing_ids=[*template.closing_ids],
        )

    def settled_options(self) -> dict[str, Any]:
        """What became of the options that the tokenizer, or a default, has a say in."""
        recipe, cut = self.recipe, self.recipe.truncation
        settled = settled_finish(recipe.finish, recipe.token_ids) | {
            "columns": [*recipe.columns],
            "special_text": "plain" if recipe.plain_special else "match",
            "keep_splits": self.kind.options.keep_splits is not False,
            "truncation": cut is not None,
            "truncation_strategy": cut and cut.strategy,
            "truncation_side": cut and ("left" if cut.left else "right"),
            "stride": cut and cut.stride,
        }
        return settled | ({"max_length": cut.room + recipe.template.reserved} if cut else {})

    def schema(self, kept: pa.Schema) -> pa.Schema:
        check_kept(self.recipe, kept.names)
        marked = (f.with_metadata(KEPT_MARK) if f.name in TOKEN_COLUMNS else f for f in kept)
        schema = pa.schema([*self._own_schema, *marked], kept.metadata)
        label_type, classes = self.kind.label_type(), self.kind.classes
        if label_type is None or "labels" not in self.recipe.columns:
            return schema
        labels = pa.field("labels", label_type, metadata=CLASS_MARK)
        schema = schema.set(schema.get_field_index("labels"), labels)
        if feature := classes and classes.feature():
            # Every release of `datasets` reads a list under the name Sequence.
            of_lists = {"feature": feature, "_type": "Sequence"}
            own = {"labels": of_lists if pa.types.is_list(label_type) else feature}
            schema = with_features(schema, features_of(schema) | own)
        return schema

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
            yield self.kind.finished(block).to_batch(schema)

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


def _load(file: TokenizerFile, kind: Kind, token_ids: Mapping[str, int]) -> Shaper:
    return Shaper(Tokenizer(file), kind, token_ids)
