"""`verify --sample`: draws input rows, and compares their output rows with the reference."""

import random
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tokshard.errors import DataError
from tokshard.messages.logs import warn
from tokshard.reports.reference import Columns, Reference
from tokshard.state import skipped
from tokshard.state.ledger import Ledger
from tokshard.state.manifest import Part
from tokshard.state.output import Output
from tokshard.state.run_plan import RunPlan, ShardTask
from tokshard.tables.arrays import flat_values
from tokshard.tables.counts import Tally
from tokshard.tables.rows import Rows
from tokshard.tokenizing.shard import ShardPipeline


class _Row(NamedTuple):
    """One of the rows of a shard that reached the output."""

    batch: Rows
    index_in_batch: int

    def __str__(self) -> str:
        batch, index = self
        return f"row {batch.source_row[index]:,} of {batch.files[batch.file_index[index]]}"

    def texts(self) -> tuple[Any, ...]:
        columns = [self.batch.text, *([] if self.batch.pair is None else [self.batch.pair])]
        return tuple(column[self.index_in_batch].as_py() or "" for column in columns)


def compare_sample(output: Output, ledger: Ledger, count: int) -> tuple[int, list[str]]:
    """Returns how many rows were compared, and a line for each that differs."""
    try:
        import tokenizers
    except ImportError:
        warn(
            "--sample needs the tokenizers library. Install the extra: pip install "
            "'tokshard[verify]', or pip install tokenizers==0.23.3"
        )
        return 0, []
    if not isinstance(ledger.plan, RunPlan):
        warn("--sample needs the output's .state folder.")
        return 0, []
    library = tokenizers.Tokenizer.from_str(output.tokenizer_file().data.decode())
    reference = Reference(library, output.job, output.manifest.settings.token_ids)
    pipeline = ShardPipeline(output.shaper, ledger.plan.kept_schema())
    tasks = {task.part: task for task in ledger.tasks if isinstance(task, ShardTask)}
    compared, problems = 0, []
    for part, places in _choose(output.parts(), count):
        try:
            rows = _rows_of(pipeline, ledger, tasks[part.name])
            expected = dict(_expected(reference, rows, places))
        except DataError as error:
            warn(f"{part.name} is not compared, since its input cannot be read: {error}")
            continue
        compared += len(expected)
        differences = _not_packed if output.job.pack else _differences
        problems += [
            f"{output.folder.url(part.files[0].path)}: {what} differs from the reference for {row}"
            for row, what in differences(output, part, expected)
        ]
    return compared, problems


def _choose(parts: list[Part], count: int) -> Iterator[tuple[Part, set[int]]]:
    """Draws rows evenly. A row's place counts only those of its shard that reached the output."""
    starts = np.cumsum([0, *(part.counts.rows_tokenized for part in parts)])
    places = defaultdict(set)
    for row in random.Random(0).sample(range(starts[-1]), min(count, starts[-1])):
        index = int(starts.searchsorted(row, "right")) - 1
        places[index].add(row - int(starts[index]))
    return ((parts[index], places[index]) for index in sorted(places))


def _rows_of(pipeline: ShardPipeline, ledger: Ledger, task: ShardTask) -> Iterator[_Row]:
    bad_rows = skipped.of_part(ledger.folder, task.part, ledger.receipts[task.part], task.inputs)
    left_out = {(row.file, row.row) for row in bad_rows}
    read = pipeline.read(task.shards, lambda _: None)
    for rows in pipeline.prepare(read, Tally(), lambda _: None):
        places = zip(rows.file_index.tolist(), rows.source_row.tolist(), strict=True)
        for index, (file, row) in enumerate(places):
            if (rows.files[file], row) not in left_out:
                yield _Row(rows, index)


Expected = dict[int, tuple[str, list[Columns]]]
"""By a row's place: its name for a message, and its windows."""


def _expected(
    reference: Reference, rows: Iterator[_Row], places: set[int]
) -> Iterator[tuple[int, tuple[str, list[Columns]]]]:
    first = 0
    while batch := list(islice(rows, reference.batch_size)):
        if wanted := places.intersection(range(first, first + len(batch))):
            encoded = reference.encode([row.texts() for row in batch])
            yield from ((at, (str(batch[at - first]), encoded[at - first])) for at in wanted)
        first += len(batch)


def _differences(output: Output, part: Part, expected: Expected) -> Iterator[tuple[str, str]]:
    written: dict[int, list[Columns]] = defaultdict(list)
    place = -1
    for batch in output.read(part, output.shaper.recipe.columns):
        has_windows = "window" in batch.schema.names
        for index, window in enumerate(
            batch["window"].to_pylist() if has_windows else [0] * len(batch)
        ):
            place += window == 0
            if place in expected:
                written[place] += batch.slice(index, 1).to_pylist()
    for place, (row, windows) in sorted(expected.items()):
        if len(windows) != len(written[place]):
            yield row, "the number of windows"
            continue
        pairs = zip(windows, written[place], strict=True)
        wrong = (n for theirs, ours in pairs for n in theirs if theirs[n] != ours.get(n, theirs[n]))
        if name := next(wrong, None):
            yield row, name


def _not_packed(output: Output, part: Part, expected: Expected) -> Iterator[tuple[str, str]]:
    """Wherever a document went, each row's length of it is unbroken in the part's ids."""
    length = output.job.max_length or 1
    if "input_ids" not in output.shaper.recipe.columns:
        return
    batches = output.read(part, ["input_ids"])
    stream = b"".join(flat_values(batch.column(0)).tobytes() for batch in batches)
    for row, (document,) in expected.values():
        ids = np.array(document["input_ids"], np.int32)
        if any(ids[at : at + length].tobytes() not in stream for at in range(0, len(ids), length)):
            yield row, "input_ids"
