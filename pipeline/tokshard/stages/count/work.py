"""Counts one shard. It is read once, whatever the number of tokenizers."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec
import numpy as np
import pyarrow as pa

from tokshard.base.arrays import Integers, row_bytes, to_arrow, to_numpy
from tokshard.base.counts import Tally
from tokshard.base.rows import BadRow, InputRows, OnBadRow, Rows
from tokshard.errors import UsageError
from tokshard.options.count import Count
from tokshard.runner.work import Work, blaming
from tokshard.shaping.block import Block
from tokshard.shaping.shaper import Shaper
from tokshard.stages.run.checks import check_bad_rows
from tokshard.stages.run.plan import ShardTask
from tokshard.stages.run.shard import ShardPipeline

MOST_GROUPS = 10_000


class Figures(msgspec.Struct):
    rows: int = 0
    tokens: int = 0
    text_bytes: int = 0
    unknown_tokens: int = 0

    def add(self, *others: int) -> None:
        for name, value in zip(self.__struct_fields__, others, strict=True):
            setattr(self, name, getattr(self, name) + value)


@dataclass
class Counted:
    """What one tokenizer makes of some rows."""

    groups: defaultdict[str, Figures] = field(default_factory=lambda: defaultdict(Figures))
    tally: Tally = field(default_factory=Tally)
    first_bad_row: BadRow | None = None


class CountWork(Work):
    def __init__(self, count: Count, pipelines: list[ShardPipeline]) -> None:
        self._count = count
        self._pipelines = pipelines

    def write(self, task: ShardTask) -> list[Counted]:
        results = [Counted() for _ in self._pipelines]

        def on_bad_row(row: BadRow, among: list[Counted] = results) -> None:
            check_bad_rows(self._count, row, 0)
            for each in among:
                each.tally.counts.rows_in += 1
                each.tally.counts.rows_skipped += 1
                each.first_bad_row = each.first_bad_row or row

        choosing, first = Tally(), self._pipelines[0]
        with blaming(task):
            for read in first.read(task.shards, on_bad_row):
                if len(rows := first.choose(read, choosing, on_bad_row)):
                    names, rows = self._with_groups(rows)
                    for pipeline, result in zip(self._pipelines, results, strict=True):
                        report = partial(on_bad_row, among=[result])
                        compose = pipeline.composer.compose_in_batches
                        for some in compose(rows, result.tally, report):
                            _count(pipeline.shaper, some, names, result, report)
                    check_groups(len(results[0].groups), self._count.by)
        for result in results:
            result.tally.counts.rows_in += choosing.counts.rows_in
            result.tally.counts.rows_filtered += choosing.counts.rows_filtered
        return results

    def _with_groups(self, rows: InputRows) -> tuple[list[str], InputRows]:
        """The groups' names, and the rows with the number of their group as a kept column."""
        if column := self._count.grouping_column():
            if pa.types.is_nested(kind := rows.columns[column].type):
                raise UsageError(
                    f"--by {column}: the column holds {kind}. Name one of single values."
                )
            values = rows.columns[column].to_pylist()
            numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
            names = ["(null)" if value is None else str(value) for value in numbers]
            groups = np.fromiter(map(numbers.__getitem__, values), np.int64, len(values))
        else:
            names = [*rows.files] if self._count.by else [""]
            groups = rows.file_index * bool(self._count.by)
        return names, replace(rows, kept={"group": to_arrow(groups)})


def _count(
    shaper: Shaper, rows: Rows, names: list[str], result: Counted, on_bad_row: OnBadRow
) -> None:
    sizes = sum(map(row_bytes, rows.passage.texts))
    rows = replace(rows, kept=rows.kept | {"bytes": to_arrow(np.asarray(sizes))})
    for block in shaper.assembler.blocks(rows, result.tally, on_bad_row):
        groups = to_numpy(block.per_row["group"])
        each_row = (None, block.lengths, to_numpy(block.per_row["bytes"]), _unknown(block, shaper))
        sums = np.array([np.bincount(groups, weights) for weights in each_row], np.int64).T
        for group in np.flatnonzero(sums[:, 0]).tolist():
            result.groups[names[group]].add(*sums[group].tolist())


def _unknown(block: Block, shaper: Shaper) -> Integers:
    if (unknown := shaper.tokenizer.unk_id) is None:
        return np.zeros(len(block), np.int64)
    places = np.flatnonzero(block.per_token["input_ids"] == unknown)
    return np.diff(places.searchsorted(block.starts)) - shaper.recipe.template.ids.count(unknown)


def check_groups(groups: int, by: str | None) -> None:
    """For `--by`, here and in `stats`."""
    if by not in (None, "source_file") and groups > MOST_GROUPS:
        raise UsageError(
            f"--by {by}: the column has more than {MOST_GROUPS:,} different values. "
            "Choose one with fewer, such as a language or a source."
        )
