"""Writes the parts: reads a part's buckets one at a time, sorts each, and packs the rows."""

import io
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tokshard.base.arrays import (
    Integers,
    array_of,
    flat_values,
    lengths_of,
    slices_by_weight,
    to_arrow,
    to_numpy,
)
from tokshard.base.counts import Counts
from tokshard.output.formats import Sink
from tokshard.shaping.block import Block
from tokshard.shaping.packing import PACKED_BLOCK_TOKENS, Packing
from tokshard.stages.mix import origins
from tokshard.stages.mix.buckets import GroupReader
from tokshard.stages.mix.decisions import Layout, PartRange
from tokshard.stages.mix.origins import OriginWriter
from tokshard.stages.mix.pile import Pile
from tokshard.stages.mix.recipe import MixRecipe
from tokshard.stages.mix.scatter import KEY, LOST, ORIGIN, files_with
from tokshard.stages.mix.sources import SOURCE_COLUMN
from tokshard.stages.mix.tasks import MixReceipt, temporary_path
from tokshard.storage.folder import Folder


@dataclass(frozen=True, kw_only=True)
class Gatherer:
    folder: Folder
    recipe: MixRecipe
    layout: Layout
    names: list[str]
    """Of the sources."""
    unknown_id: int | None
    last_pass: Mapping[str, MixReceipt]
    """The receipts of its tasks, in order."""

    def gather(
        self, part: PartRange, sink: Sink, sidecar: OriginWriter, counts: Counts
    ) -> Iterator[pa.RecordBatch]:
        blocks = (self._noted(block, sidecar, counts) for block in self._sorted(part))
        return _to_batches(self._finished(blocks, sidecar, counts), self.recipe, sink)

    def join(
        self, pieces: list[str], sink: Sink, sidecar: OriginWriter
    ) -> Iterator[pa.RecordBatch]:
        """The rows of pieces that are in a format of bare ids."""
        first_row = 0
        for name in pieces:
            for records in origins.read(self.folder, name):
                sidecar.add(first_row + records["row"], records["origin"], records["tokens"])
            if rows := self.last_pass[name].counts.rows_out:
                first_row += rows
                with ExitStack() as stack:
                    paths = piece_paths(name, sink)
                    files = [stack.enter_context(self.folder.open(path)) for path in paths]
                    for ids in sink.read_ids(files, self.recipe.id_type):
                        yield pa.RecordBatch.from_arrays([ids], ["input_ids"])

    def _noted(self, block: Block, sidecar: OriginWriter, counts: Counts) -> Block:
        """Counts documents, and notes the origins of those that packing will not."""
        origin, lost = to_numpy(block.per_row[ORIGIN]), to_numpy(block.per_row[LOST])
        first_row, lengths = counts.rows_in, block.lengths
        counts.rows_in += int(np.count_nonzero(origin >= 0))
        counts.rows_truncated += int(np.count_nonzero(lost))
        counts.truncated_tokens += int(lost.sum())
        block.count_tokens(counts, self.unknown_id)
        if self.recipe.contents.packed:
            sidecar.add(-1, origin[lengths == 0], lengths[lengths == 0])
            return replace(block, per_row={}, origins=origin)
        sidecar.add(np.arange(first_row, counts.rows_in), origin, lengths)
        return _with_row_columns(block, origin, self.recipe, self.names)

    def _finished(
        self, blocks: Iterable[Block], sidecar: OriginWriter, counts: Counts
    ) -> Iterator[Block]:
        for step in self.recipe.finish:
            blocks = step.apply(blocks, counts)
        for block in blocks:
            if block.origins is not None:
                sequences = block.per_row["seq_lengths"]
                rows = np.repeat(counts.rows_out + np.arange(len(block)), lengths_of(sequences))
                sidecar.add(rows, block.origins, flat_values(sequences))
            counts.rows_out += len(block)
            yield block

    def _sorted(self, part: PartRange) -> Iterator[Block]:
        """The part's documents in order, a few at a time."""
        buckets = range(part.first_bucket, part.stop_bucket)
        reader = GroupReader(self.folder, files_with(buckets, self.last_pass), buckets)
        for bucket in buckets:
            if blocks := [block for block, _ in reader.read(bucket)]:
                start = self.layout.bucket_starts[bucket]
                yield from map(_with_unsigned_ids, self._within(Pile.of(*blocks), start, part))
            del blocks

    def _within(self, bucket: Pile, position: int, part: PartRange) -> Iterator[Block]:
        """Sorts a bucket that starts at this token of the split, and takes the part's documents."""
        order = to_numpy(bucket.per_row[KEY]).view(np.uint64).argsort(kind="stable")
        lengths = bucket.lengths[order]
        stops = position + lengths.cumsum()
        starts = stops - lengths
        is_ours = (starts >= part.start) & ((starts < part.stop) | part.is_last)
        for step in self.recipe.finish:
            if isinstance(step, Packing) and step.method == "concat":
                # A document that runs across a border is shared by the two parts.
                is_ours |= (starts < part.start) & (stops > part.start)
                return _in_whole_rows(bucket, order[is_ours], starts[is_ours], part, step.length)
        order, weights = order[is_ours], lengths[is_ours] + 8
        return (bucket.take(order[some]) for some in slices_by_weight(weights, PACKED_BLOCK_TOKENS))


def _in_whole_rows(
    bucket: Pile, order: Integers, starts: Integers, part: PartRange, row_length: int
) -> Iterator[Block]:
    """Cuts the documents into blocks where a row ends, so that packing need not copy them again.

    `starts` has each one's first token in the split. Tokens outside the part are left out.
    """
    if not len(order):
        return
    stops = starts + bucket.lengths[order]
    start, stop = max(int(starts[0]), part.start), min(int(stops[-1]), part.stop)
    step = max(PACKED_BLOCK_TOKENS // row_length, 1) * row_length
    cuts = [start, *range(start - start % row_length + step, stop, step), stop]
    # For each block, the first document that begins in it.
    firsts = [0, *starts.searchsorted(cuts[1:-1]), len(order)]
    for (left, right), (first, end) in zip(pairwise(cuts), pairwise(firsts), strict=True):
        if first and stops[first - 1] > left:
            first -= 1
        head, tail = left - starts[first], stops[end - 1] - right
        block = bucket.take(order[first:end], head, tail)
        if head:  # The first document continues one.
            origin = to_numpy(block.per_row[ORIGIN]).copy()
            origin[0] = ~origin[0]
            block = replace(block, per_row=block.per_row | {ORIGIN: to_arrow(origin)})
        yield block


def piece_paths(name: str, sink: Sink) -> list[str]:
    return [temporary_path(name + suffix) for suffix in sink.format.suffixes]


def written_bytes_a_token(documents: Block, recipe: MixRecipe, sink: Sink) -> float:
    """Writes some documents to memory, as they would be in a part."""
    counts, files = Counts(), [io.BytesIO() for _ in sink.format.suffixes]
    documents = _with_unsigned_ids(documents)
    blocks: Iterable[Block] = [
        _with_row_columns(documents, np.arange(len(documents)), recipe, [""])
    ]
    for step in recipe.finish:
        blocks = step.apply(blocks, counts)
    sink.write(_to_batches(blocks, recipe, sink), recipe.schema, files)
    return sum(file.tell() for file in files) / max(int(documents.starts[-1]), 1)


def _with_unsigned_ids(block: Block) -> Block:
    """Ids that are held in 16 bits stay so while they are packed, but show their real values."""
    ids = block.per_token["input_ids"]
    ids = ids.view(np.uint16) if ids.itemsize == 2 else ids
    return replace(block, per_token=block.per_token | {"input_ids": ids})


def _to_batches(blocks: Iterable[Block], recipe: MixRecipe, sink: Sink) -> Iterator[pa.RecordBatch]:
    schema = sink.compact_schema(recipe.schema, recipe.id_type)
    takes_int32 = schema.field(recipe.contents.ids_column).type.value_type == pa.int32()
    for block in blocks:
        if takes_int32:
            ids = block.per_token["input_ids"].astype(np.int32, copy=False)
            block = replace(block, per_token=block.per_token | {"input_ids": ids})
        yield block.to_batch(schema)


def _with_row_columns(block: Block, origin: Integers, recipe: MixRecipe, names: list[str]) -> Block:
    """`names` are the sources'."""
    sources, documents = origins.sources_and_documents(origin)
    wanted, columns = recipe.schema.names, dict(block.per_row)
    if SOURCE_COLUMN in wanted or "source_file" in wanted:
        columns[SOURCE_COLUMN] = array_of([names[each] for each in sources.tolist()], pa.string())
        # The index of a format of bare ids says where in which source a document was.
        columns.setdefault("source_file", columns[SOURCE_COLUMN])
        columns.setdefault("source_row", to_arrow(documents))
    if "length" in recipe.contents.columns:
        columns["length"] = to_arrow(block.lengths.astype(np.int32))
    return replace(block, per_row=columns)
