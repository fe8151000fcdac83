"""Estimates what shards will give, by tokenizing a sample of each input."""

from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from tokshard.base.arrays import slices_by_weight
from tokshard.base.counts import Tally
from tokshard.base.logs import warn
from tokshard.base.rows import BadRow, InputRows
from tokshard.output.formats import sink_for
from tokshard.output.plan import Task
from tokshard.shaping.assembler import TOO_MANY_WINDOWS
from tokshard.stages.run.checks import check_bad_rows
from tokshard.stages.run.plan import RunPlan, ShardTask
from tokshard.stages.run.planner import Planner

_MOST_SAMPLES, _LEAST_SAMPLES = 40, 6
_READ_BYTES = 16_000_000
_EVERY_NTH_BATCH = 4
_MOST_TOKENS = 50_000_000
"""A sample ends here, however many windows its rows have."""


class Estimate(NamedTuple):
    text_bytes: float = 0
    tokens: float = 0
    output_bytes: float = 0


def estimate(planner: Planner, plan: RunPlan, tasks: Sequence[Task]) -> Estimate:
    """Inputs can differ in language, so each is scaled from samples of its own.

    With more inputs than samples, neighbouring inputs are sampled together, in even groups.
    """
    shards = [task for task in tasks if isinstance(task, ShardTask)]
    by_input = [list(some) for _, some in groupby(shards, lambda task: task.inputs)]
    if len(by_input) > _MOST_SAMPLES:
        sizes = np.array([sum(task.size for task in some) for some in by_input])
        neighbours = slices_by_weight(sizes, int(sizes.sum()) // _MOST_SAMPLES + 1)
        by_input = [[task for some in by_input[each] for task in some] for each in neighbours]
    result = np.zeros(len(Estimate._fields))
    for some in by_input:
        count = min(-(-_LEAST_SAMPLES // len(by_input)), len(some))
        # Only the start of a stream is quick to reach.
        near = [task for task in some if not task.shards[0].extent.rows_wanted[0]] or some[:1]
        chosen = dict.fromkeys((2 * n + 1) * len(near) // (2 * count) for n in range(count))
        trials = [_Trial(planner, plan, near[index]) for index in chosen]
        scale = max(sum(task.size for task in some), 1) / sum(trial.size for trial in trials)
        result += scale * np.sum([trial.result for trial in trials], axis=0)
    return Estimate(*result.tolist())


class _Trial:
    """Tokenizes a sample of a shard, and measures the files that it would fill.

    `result` is what about `size` bytes of the shard, as its task counts them, would give.
    """

    def __init__(self, planner: Planner, plan: RunPlan, task: ShardTask) -> None:
        self._job = planner.job
        task = _start_of(task)
        self.size = max(task.size, 1)
        self._read = self._sampled = 0
        pipeline, tally = planner.pipeline(plan.settings, plan.kept_schema()), Tally()
        sample = self._sample(pipeline.read(task.shards, self._on_bad_row))
        batches = pipeline.shape(sample, tally, self._on_bad_row)
        sink = sink_for(planner.job.format, plan.settings.vocabulary(planner.shaper.tokenizer))
        files = [pa.MockOutputStream() for _ in sink.format.suffixes]
        batches = takewhile(lambda _: tally.counts.tokens < _MOST_TOKENS, batches)
        sink.write(batches, pipeline.schema, files)
        if tally.counts.rows_truncated and not self._job.asks_to_cut():
            warn(
                "a row is over the tokenizer file's own limit, at which a run would stop. "
                "Pass --truncation, --overflow or --no-truncation."
            )
        scale = self._read / self._sampled if self._sampled else 1
        found = Estimate(tally.counts.text_bytes, tally.counts.tokens, sum(f.size() for f in files))
        self.result = scale * np.array(found)

    def _sample(self, batches: Iterator[InputRows]) -> Iterator[InputRows]:
        for number, rows in enumerate(batches):
            if self._read > _READ_BYTES and self.size > _READ_BYTES:
                self.size = self._read  # A binary format's own size is close to that of its rows.
                return
            self._read += rows.size
            if number % _EVERY_NTH_BATCH == 0:
                self._sampled += rows.size
                yield rows

    def _on_bad_row(self, row: BadRow) -> None:
        if row.reason == TOO_MANY_WINDOWS:  # The options are at fault, and not the row.
            check_bad_rows(self._job, row, 0)
        elif self._job.on_bad_row == "fail":
            warn(f"{row.file} has a bad row, at which a run would stop.")


def _start_of(task: ShardTask) -> ShardTask:
    """The first bytes of a large shard of a text format, as a task of their own."""
    shard = task.shards[0]
    if task.size <= _READ_BYTES or shard.format in ("parquet", "arrow", "text"):
        return task
    if shard.extent.portion:
        extent = replace(shard.extent, portion=(0, _READ_BYTES))
    else:
        extent = replace(shard.extent, stop=shard.extent.start + _READ_BYTES)
    return replace(task, size=_READ_BYTES, shards=[replace(shard, extent=extent)])
