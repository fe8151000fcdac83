"""What a worker does for one task of `tokshard mix`."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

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
from tokshard.output.plan import Task
from tokshard.output.receipts import SIDECARS
from tokshard.runner.work import OutputWork, Written
from tokshard.shaping.block import BLOCK_TOKENS, Block
from tokshard.shaping.packing import Packing
from tokshard.stages.mix import origins
from tokshard.stages.mix.buckets import BucketFile, BucketWriter
from tokshard.stages.mix.cleaning.listing import Removals
from tokshard.stages.mix.cleaning.work import Cleaner
from tokshard.stages.mix.documents import DocumentReader, Documents, widened
from tokshard.stages.mix.layout import cells_of
from tokshard.stages.mix.order import Order
from tokshard.stages.mix.pile import Pile
from tokshard.stages.mix.plan import (
    CleaningTask,
    GatherTask,
    Layout,
    MeasureTask,
    MixReceipt,
    PartRange,
    ScatterTask,
)
from tokshard.stages.mix.recipe import MixRecipe
from tokshard.stages.mix.sources import SOURCE_COLUMN
from tokshard.storage.folder import Folder

SECTION_BYTES = 64 << 20
# Columns that travel with a document between scattering and gathering. No user's column can have
# such a name, since `--keep` strips its names.
_KEY, _ORIGIN, _LOST = " key", " origin", " lost"


def temporary_path(task_name: str) -> str:
    return f"{SIDECARS}/{task_name}.tmp"


@dataclass(frozen=True, kw_only=True)
class Mixture:
    """All that the tasks of a round need to know."""

    recipe: MixRecipe
    readers: list[DocumentReader]
    order: Order
    sink: Sink
    unknown_id: int | None
    layout: Layout | None
    scattered: list[str]
    """The names of the tasks that scatter."""
    cleaner: Cleaner | None
    """Until the set is laid out."""
    removals: Removals | None
    """From then on."""


class MixWork(OutputWork):
    receipt_type = MixReceipt

    def __init__(self, folder: Folder, permit: str, mixture: Mixture) -> None:
        super().__init__(folder, permit)
        self._mixture = mixture

    def fill(self, task: Task, written: Written) -> None:
        layout, cleaner = self._mixture.layout, self._mixture.cleaner
        if isinstance(task, MeasureTask):
            self._measure(task, written)
        elif isinstance(task, CleaningTask) and cleaner:
            written.details = cleaner.run(task, partial(self.draft, written))
        elif isinstance(task, ScatterTask) and layout:
            self._scatter(task, layout, written)
        else:
            assert isinstance(task, GatherTask) and layout
            self._gather(task, layout, written)

    def _documents(self, task: ScatterTask) -> Iterator[tuple[int, Documents]]:
        for read in task.reads:
            for documents in self._mixture.readers[read.source].read(read):
                if removals := self._mixture.removals:
                    documents = documents.take(removals.kept_among(read.source, documents.numbers))
                yield read.source, documents

    def _measure(self, task: MeasureTask, written: Written) -> None:
        file = self.draft(written, temporary_path(task.part))
        readers, cleaner = self._mixture.readers, self._mixture.cleaner
        measured = (notes for read in task.reads for notes in readers[read.source].measure(read))
        for notes in cleaner.measure(task, partial(self.draft, written)) if cleaner else measured:
            file.write(notes.tobytes())

    def _scatter(self, task: ScatterTask, layout: Layout, written: Written) -> None:
        first_cells = np.array(layout.bucket_cells)
        writer = BucketWriter(self.draft(written, temporary_path(task.part)), len(first_cells))
        blocks: list[Block] = []
        buckets: list[Integers] = []
        size = 0
        for source, documents in self._documents(task):
            sizes, splits = documents.sizes(), documents.splits
            for taken, keys in self._mixture.order.copies(
                layout.quotas, source, documents.numbers, splits
            ):
                block = documents.block if len(taken) == len(sizes) else documents.block.take(taken)
                notes = {
                    _KEY: to_arrow(keys),
                    _ORIGIN: to_arrow(origins.origins_of(source, documents.numbers[taken])),
                    _LOST: to_arrow(documents.lost_tokens[taken].astype(np.int32)),
                }
                blocks.append(replace(block, per_row=block.per_row | notes))
                cells = cells_of(keys, splits[taken], layout.cell_bits)
                buckets.append(first_cells.searchsorted(cells, "right") - 1)
                if (size := size + int(sizes[taken].sum())) >= SECTION_BYTES:
                    writer.add_section(Pile(blocks), np.concatenate(buckets))
                    blocks, buckets, size = [], [], 0
        if blocks:
            writer.add_section(Pile(blocks), np.concatenate(buckets))
        writer.close()

    def _gather(self, task: GatherTask, layout: Layout, written: Written) -> None:
        mixture, counts = self._mixture, written.tally.counts
        by_source = np.zeros((len(mixture.readers), 2), np.int64)
        sidecar = self.draft(written, origins.sidecar_path(task.part))

        def note_origins(rows: Any, origin: Integers, tokens: NDArray[Any]) -> None:
            records = np.empty(len(origin), origins.ORIGIN)
            records["row"], records["origin"], records["tokens"] = rows, origin, tokens
            by_source[:] += origins.count_by_source(records, len(by_source))
            sidecar.write(records.tobytes())

        def counted(blocks: Iterable[Block]) -> Iterator[Block]:
            for block in blocks:
                self._count(block, counts)
                origin, lengths = to_numpy(block.per_row[_ORIGIN]), block.lengths
                if is_packed:
                    note_origins(-1, origin[lengths == 0], lengths[lengths == 0])
                    yield replace(block, per_row={}, origins=origin)
                else:
                    rows = np.arange(counts.rows_in - len(block), counts.rows_in)
                    note_origins(rows, origin, lengths)
                    yield _with_row_columns(block, origin, mixture.recipe, mixture.order.names)

        def batches() -> Iterator[pa.RecordBatch]:
            blocks = counted(self._sorted(task.range, layout))
            for step in mixture.recipe.finish:
                blocks = step.apply(blocks, counts)
            for block in blocks:
                if block.origins is not None:
                    sequences = block.per_row["seq_lengths"]
                    rows = np.repeat(counts.rows_out + np.arange(len(block)), lengths_of(sequences))
                    note_origins(rows, block.origins, flat_values(sequences))
                counts.rows_out += len(block)
                yield block.to_batch(mixture.recipe.schema)

        is_packed = any(isinstance(step, Packing) for step in mixture.recipe.finish)
        self.write_part(written, mixture.sink, batches())
        written.details = {"by_source": list(map(tuple, by_source.tolist()))}

    def _sorted(self, part: PartRange, layout: Layout) -> Iterator[Block]:
        """The part's documents in order, a few at a time."""
        paths = list(map(temporary_path, self._mixture.scattered))

        def look_up(path: str) -> BucketFile:
            with self.folder.open(path) as file:
                return BucketFile(file, part.first_bucket, part.stop_bucket)

        def read(path: str) -> list[Block]:
            with self.folder.open(path) as file:
                return list(files[path].read(file, bucket))

        files = dict(zip(paths, self.folder.for_each(look_up, paths), strict=True))
        for bucket in range(part.first_bucket, part.stop_bucket):
            holding = [path for path in paths if files[path].ranges(bucket)]
            if holding:
                whole = Pile(
                    [each for some in self.folder.for_each(read, holding) for each in some]
                )
                yield from self._within(whole, layout.bucket_starts[bucket], part)

    def _within(self, bucket: Pile, position: int, part: PartRange) -> Iterator[Block]:
        """Sorts a bucket that starts at this token of the split, and takes the part's documents."""
        order = to_numpy(bucket.per_row[_KEY]).view(np.uint64).argsort(kind="stable")
        lengths = bucket.lengths[order]
        stops = position + lengths.cumsum()
        starts = stops - lengths
        is_ours = (starts >= part.start) & ((starts < part.stop) | part.is_last)
        runs_on = any(
            isinstance(s, Packing) and s.method == "concat" for s in self._mixture.recipe.finish
        )
        if runs_on:  # A document that runs across a border is shared by the two parts.
            is_ours |= (starts < part.start) & (stops > part.start)
        order, starts, stops = order[is_ours], starts[is_ours], stops[is_ours]
        for some in slices_by_weight(stops - starts + 8, BLOCK_TOKENS):
            block = bucket.take(order[some])
            if runs_on:
                head, tail = part.start - starts[some][0], stops[some][-1] - part.stop
                block = _trimmed(block, max(int(head), 0), max(int(tail), 0))
            yield _with_ids_to_write(block, self._mixture.recipe)

    def _count(self, block: Block, counts: Counts) -> None:
        lost = to_numpy(block.per_row[_LOST])
        counts.rows_in += int(np.count_nonzero(to_numpy(block.per_row[_ORIGIN]) >= 0))
        counts.rows_truncated += int(np.count_nonzero(lost))
        counts.truncated_tokens += int(lost.sum())
        block.count_tokens(counts, self._mixture.unknown_id)


def _trimmed(block: Block, head: int, tail: int) -> Block:
    """Takes tokens off the first and the last document. The first then continues one."""
    if not head and not tail:
        return block
    stop = int(block.starts[-1]) - tail
    origin = to_numpy(block.per_row[_ORIGIN]).copy()
    origin[0] = ~origin[0] if head else origin[0]
    per_token = {name: values[head:stop] for name, values in block.per_token.items()}
    starts = np.clip(block.starts, head, stop) - head
    return Block(starts, per_token, block.per_row | {_ORIGIN: to_arrow(origin)})


def written_bytes_a_token(documents: Block, recipe: MixRecipe, sink: Sink) -> float:
    """Writes some documents to memory, as they would be in a part."""
    counts, files = Counts(), [io.BytesIO() for _ in sink.format.suffixes]
    documents = _with_ids_to_write(documents, recipe)
    blocks: Iterable[Block] = [
        _with_row_columns(documents, np.arange(len(documents)), recipe, [""])
    ]
    for step in recipe.finish:
        blocks = step.apply(blocks, counts)
    sink.write((block.to_batch(recipe.schema) for block in blocks), recipe.schema, files)
    return sum(file.tell() for file in files) / max(int(documents.starts[-1]), 1)


def _with_ids_to_write(block: Block, recipe: MixRecipe) -> Block:
    """Ids that are held in 16 bits stay so for a format of bare ids."""
    ids = block.per_token["input_ids"]
    stays_narrow = recipe.schema.field("input_ids").type.value_type == pa.int16()
    ids = ids.view(np.uint16) if stays_narrow else widened(ids)
    return replace(block, per_token=block.per_token | {"input_ids": ids})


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
