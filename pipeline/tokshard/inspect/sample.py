"""`verify --sample`: draws input rows, and compares their output rows with the reference."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tokshard.base.arrays import flat_values
from tokshard.base.columns import NO_LOSS
from tokshard.base.counts import Tally
from tokshard.base.logs import warn
from tokshard.base.rows import BadRow, InputRows, Rows
from tokshard.errors import DataError
from tokshard.examples import kind_of
from tokshard.examples.chat.composer import TemplateComposer
from tokshard.inspect.auto_tokenizer import compare_with_auto_tokenizer
from tokshard.inspect.reference import Columns, Example, Reference
from tokshard.inspect.reference_chat import REFERENCES, ChatReference
from tokshard.inspect.reference_version_2 import CannotCompare, load_installed
from tokshard.output.ledger import Ledger
from tokshard.output.manifest import Part
from tokshard.output.output import Output
from tokshard.shaping.shaper import Shaper
from tokshard.stages.run.plan import RunPlan, ShardTask
from tokshard.stages.run.shard import ShardPipeline


class _Row(NamedTuple):
    """One of the rows of a shard that reached the output."""

    read: InputRows
    composed: Rows
    index_in_batch: int

    def __str__(self) -> str:
        _, batch, index = self
        return f"row {batch.source_row[index]:,} of {batch.files[batch.file_index[index]]}"

    def example(self) -> Example:
        _, batch, index = self
        text, pair = [*batch.passage.texts, None][:2]
        target = batch.further["labels"].texts[0] if "labels" in batch.further else None
        columns = (text, pair, target, batch.passage.notes.get("classes"))
        values: Any = [None if each is None else _value(each, index) for each in columns]
        notes, example = batch.passage.notes, Example(*values)
        if "start" in notes:
            span = notes["start"][index].as_py(), notes["stop"][index].as_py()
            return example._replace(answer=span)
        if "labels" in batch.kept:
            return example._replace(label=batch.kept["labels"][index].as_py())
        return example


def _value(column: Any, index: int) -> Any:
    return column[index].as_py() if column[index].is_valid else ""


def compare_sample(ledger: Ledger, output: Output, count: int) -> tuple[int, list[str]]:
    """Returns how many rows were compared, and a line for each that differs."""
    settings = output.manifest.settings
    if not isinstance(ledger.plan, RunPlan):
        warn("--sample needs the output's .state folder.")
        return 0, []
    job = ledger.plan.job(output.folder.location)
    try:
        installed = load_installed(output.tokenizer, job)
        chat = settings.chat and ChatReference(installed.library, job, settings.chat)
    except CannotCompare as reason:
        warn(f"--sample: {reason}")
        return 0, []
    except ImportError as error:
        extra = "transformers" if error.name == "transformers" else "verify"
        warn(
            f"--sample needs the {error.name} library. "
            f"Install the extra: pip install 'tokshard[{extra}]'"
        )
        return 0, []
    reference = REFERENCES.get(output.contents.kind, installed.reference)(
        installed.library, job, settings.token_ids, output.tokenizer.file
    )
    kind = kind_of(job)
    kind.classes = output.contents.classes
    shaper = Shaper(output.tokenizer, kind, settings.token_ids)
    pipeline = ShardPipeline(shaper, ledger.plan.kept_schema(), settings.chat)
    example_of = partial(_rendered, chat, pipeline) if chat else partial(_as_read, shaper)
    tasks = {task.part: task for task in ledger.tasks if isinstance(task, ShardTask)}
    texts, problems = dict[str, Any](), []
    for part, places in _choose(output.parts(), count):
        try:
            rows = _rows_of(pipeline, tasks[part.name])
            expected = dict(_expected(reference, rows, example_of, places, installed.can_compare))
        except DataError as error:
            warn(f"{part.name} is not compared, since its input cannot be read: {error}")
            continue
        if not _can_compare(output, expected):
            warn("--sample: the output has no column that the reference can be compared with.")
            break
        texts |= {each.name: each.text for each in expected.values()}
        differences = _not_packed if job.pack else _differences
        problems += [
            f"{output.folder.url(part.files[0].path)}: {what} differs from the reference for {row}"
            for row, what in differences(output, part, expected)
        ]
    compare_with_auto_tokenizer(output, shaper.kind, texts)
    return len(texts), problems


def _as_read(shaper: Shaper, row: _Row) -> Example:
    """With `--text-format`, the library is told to match special tokens, as the fixed text does."""
    example, fields = row.example(), row.composed.passage.notes.get("fields")
    if fields is None or not shaper.recipe.plain_special:
        return example
    borders = fields[row.index_in_batch].as_py()
    data = [example.text[a:b] for a, b in zip(borders[::2], borders[1::2], strict=True)]
    text = "\n".join([*data, example.pair or ""]).lower()
    spells_one = any(token.lower() in text for token in shaper.tokenizer.special_tokens)
    return example._replace(is_comparable=not spells_one)


def _rendered(chat: ChatReference, pipeline: ShardPipeline, row: _Row) -> Example:
    """The library is given the conversation in OpenAI's form, as the template was."""
    read, composed, index = row
    is_same = (read.source_row == composed.source_row[index]) & (
        read.file_index == composed.file_index[index]
    )
    assert isinstance(pipeline.composer, TemplateComposer)
    return chat.example_of(pipeline.composer.write_alone(read.take(np.flatnonzero(is_same))))


def _choose(parts: list[Part], count: int) -> Iterator[tuple[Part, set[int]]]:
    """Draws rows evenly. A row's place counts only those of its shard that reached the output."""
    starts = np.cumsum([0, *(part.counts.rows_tokenized for part in parts)])
    places = defaultdict(set)
    for row in random.Random(0).sample(range(starts[-1]), min(count, starts[-1])):
        index = int(starts.searchsorted(row, "right")) - 1
        places[index].add(row - int(starts[index]))
    return ((parts[index], places[index]) for index in sorted(places))


def _rows_of(pipeline: ShardPipeline, task: ShardTask) -> Iterator[_Row]:
    tally, compose = Tally(), pipeline.composer.compose_in_batches
    for read in pipeline.read(task.shards, _ignore):
        if len(chosen := pipeline.choose(read, tally, _ignore)):
            for composed in filter(len, compose(chosen, tally, _ignore)):
                survivors = np.flatnonzero(pipeline.shaper.assembler.survivors(composed))
                yield from (_Row(chosen, composed, index) for index in survivors.tolist())


def _ignore(_: BadRow) -> None:
    pass


class _ExpectedRow(NamedTuple):
    name: str
    text: Any
    windows: list[Columns]


Expected = dict[int, _ExpectedRow]
"""By a row's place."""


def _expected(
    reference: Reference,
    rows: Iterator[_Row],
    example_of: Callable[[_Row], Example],
    places: set[int],
    can_compare: Callable[[Example], bool],
) -> Iterator[tuple[int, _ExpectedRow]]:
    first = 0
    while batch := list(islice(rows, reference.batch_size)):
        if wanted := places.intersection(range(first, first + len(batch))):
            examples = list(map(example_of, batch))
            # Padding depends on every row of the batch.
            if all(example.is_comparable and can_compare(example) for example in examples):
                encoded = reference.encode(examples)
                for at in (place - first for place in sorted(wanted)):
                    yield first + at, _ExpectedRow(str(batch[at]), examples[at].text, encoded[at])
        first += len(batch)


def _can_compare(output: Output, expected: Expected) -> bool:
    """Packed documents are found by their ids."""
    columns = {*output.contents.columns}
    if output.contents.packed:
        return "input_ids" in columns
    return all(columns & row.windows[0].keys() for row in expected.values())


def _differences(output: Output, part: Part, expected: Expected) -> Iterator[tuple[str, str]]:
    written: dict[int, list[Columns]] = defaultdict(list)
    place = -1
    for batch in output.read(part, output.contents.columns):
        numbers = (
            batch["window"].to_pylist() if "window" in batch.schema.names else [0] * len(batch)
        )
        for index, window in enumerate(numbers):
            place += window == 0
            if place in expected:
                written[place] += batch.slice(index, 1).to_pylist()
    for place, (row, _, windows) in sorted(expected.items()):
        if len(windows) != len(written[place]):
            yield row, "the number of windows"
            continue
        pairs = zip(windows, written[place], strict=True)
        wrong = (n for theirs, ours in pairs for n in theirs if theirs[n] != ours.get(n, theirs[n]))
        if name := next(wrong, None):
            yield row, name
        elif output.contents.labels == "loss" and not _labels_are_ids(written[place][0]):
            yield row, "labels"


def _labels_are_ids(row: Columns) -> bool:
    """No library can say which tokens have loss, but each label must be its token's id or -100."""
    pairs = zip(row.get("input_ids", []), row.get("labels", []), strict=False)
    return all(label in (id, NO_LOSS) for id, label in pairs)


def _not_packed(output: Output, part: Part, expected: Expected) -> Iterator[tuple[str, str]]:
    """Cuts each document into pieces of a row's length, and looks for those in the part."""
    length = output.manifest.settings.options["max_length"]
    has_classes = expected and all("labels" in row.windows[0] for row in expected.values())
    names = ["input_ids", "labels"] if has_classes else ["input_ids"]

    def as_bytes(columns: list[Any]) -> bytes:
        return np.column_stack(columns).astype(np.int32).tobytes()

    batches = output.read(part, names)
    stream = b"".join(as_bytes([flat_values(batch[name]) for name in names]) for batch in batches)
    for row, _, (document,) in expected.values():
        pieces = (
            as_bytes([document[name][at : at + length] for name in names])
            for at in range(0, len(document["input_ids"]), length)
        )
        if any(piece not in stream for piece in pieces):
            yield row, " or ".join(names)
