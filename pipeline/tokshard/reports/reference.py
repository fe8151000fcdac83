"""`verify --sample`: tokenizes some input rows with the tokenizers library, and compares."""

import logging
import random
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tokshard.errors import DataError
from tokshard.shaping.packing import Packing
from tokshard.shaping.padding import Padding
from tokshard.state.ledger import Ledger
from tokshard.state.manifest import Part
from tokshard.state.output import Output
from tokshard.state.plan import Task
from tokshard.tables.arrays import flat_values
from tokshard.tables.columns import TOKEN_COLUMNS
from tokshard.tokenizing.shard import ShardPipeline

log = logging.getLogger(__name__)

Columns = dict[str, list[Any]]


class _Row(NamedTuple):
    source_row: int
    texts: tuple[str, ...]


def compare_sample(output: Output, ledger: Ledger, count: int) -> tuple[int, list[str]]:
    """Returns how many rows were compared, and a line for each that differs."""
    try:
        import tokenizers
    except ImportError:
        log.warning(
            "--sample needs the reference: pip install tokenizers==0.23.3. No row compared."
        )
        return 0, []
    if ledger.plan is None:
        log.warning("--sample needs the output's .state folder. No row compared.")
        return 0, []
    reference = _Reference(tokenizers, output)
    pipeline = ShardPipeline(output.shaper, ledger.plan.kept_schema())
    tasks = {task.part: task for task in ledger.tasks}
    compared, problems = 0, []
    for part, places in _choose(output.parts(), count):
        task = tasks[part.name]
        skipped = [row.row for row in ledger.receipts[part.name].skipped]
        try:
            rows = dict(_input_rows(pipeline, task, skipped, places))
        except DataError as error:
            log.warning("%s is not compared, since its input cannot be read: %s", part.name, error)
            continue
        compared += len(rows)
        problems += [
            f"{output.folder.url(part.files[0].path)}: {column} differs from the reference for row "
            f"{row.source_row:,} of {task.shard.input.name}"
            for row, column in reference.differences(part, rows)
        ]
    return compared, problems


def _choose(parts: list[Part], count: int) -> Iterator[tuple[Part, set[int]]]:
    """Draws rows evenly from the output. A place counts a shard's rows that were not skipped."""
    starts = np.cumsum([0, *(part.counts.rows_in - part.counts.rows_skipped for part in parts)])
    places = defaultdict(set)
    for row in random.Random(0).sample(range(starts[-1]), min(count, starts[-1])):
        index = int(starts.searchsorted(row, "right")) - 1
        places[index].add(row - int(starts[index]))
    return ((parts[index], places[index]) for index in sorted(places))


def _input_rows(
    pipeline: ShardPipeline, task: Task, skipped: list[int], places: set[int]
) -> Iterator[tuple[int, _Row]]:
    place = 0
    for rows in pipeline.texts(task.shard, lambda _: None):
        columns = [rows.text] if rows.pair is None else [rows.text, rows.pair]
        for index in np.flatnonzero(~np.isin(rows.source_row, skipped)).tolist():
            if place in places:
                texts = tuple(column[index].as_py() or "" for column in columns)
                yield place, _Row(int(rows.source_row[index]), texts)
            place += 1


class _Reference:
    """The library tokenizes and cuts, with the output's settings."""

    def __init__(self, library: Any, output: Output) -> None:
        self._output = output
        self._job = job = output.job
        file = output.tokenizer_file()
        self._recipe = output.shaper.recipe
        self._tokenizer = tokenizer = library.Tokenizer.from_str(file.data.decode())
        tokenizer.encode_special_tokens = self._recipe.plain_special
        tokenizer.no_padding()
        tokenizer.no_truncation()
        added = tokenizer.num_special_tokens_to_add(self._recipe.pair) if job.special_tokens else 0
        self._appends_eos = self._recipe.template.reserved > added
        if cut := self._recipe.truncation:
            tokenizer.enable_truncation(
                cut.room + added,
                stride=cut.stride if cut.overflow else 0,
                strategy=cut.strategy.replace("-", "_"),
                direction="left" if cut.left else "right",
            )

    def differences(self, part: Part, rows: dict[int, _Row]) -> Iterator[tuple[_Row, str]]:
        if isinstance(self._recipe.finish, Packing):
            yield from self._not_packed(part, rows, self._recipe.finish.length)
            return
        written = self._written_rows(part, rows)
        for place, row in rows.items():
            expected = self._encode(row)
            if len(expected) != len(written[place]):
                yield row, "the number of windows"
                continue
            wrong = (
                name
                for theirs, ours in zip(expected, written[place], strict=True)
                for name in theirs
                if name in ours and self._padded(name, theirs[name], len(ours[name])) != ours[name]
            )
            if name := next(wrong, None):
                yield row, name

    def _not_packed(
        self, part: Part, rows: dict[int, _Row], length: int
    ) -> Iterator[tuple[_Row, str]]:
        """Wherever a document went, each row-long piece of it is unbroken in the part's ids."""
        if "input_ids" not in self._recipe.columns:
            return
        batches = self._output.read(part, ["input_ids"])
        stream = b"".join(flat_values(batch.column(0)).tobytes() for batch in batches)
        for row in rows.values():
            ids = np.array(self._encode(row)[0]["input_ids"], np.int32)
            if any(
                ids[at : at + length].tobytes() not in stream for at in range(0, len(ids), length)
            ):
                yield row, "input_ids"

    def _written_rows(self, part: Part, rows: dict[int, _Row]) -> dict[int, list[Columns]]:
        written: dict[int, list[Columns]] = defaultdict(list)
        place = -1
        for batch in self._output.read(part, self._recipe.columns):
            windows = batch["window"].to_pylist() if self._recipe.overflow else [0] * len(batch)
            for index, window in enumerate(windows):
                place += window == 0
                if place in rows:
                    written[place] += batch.slice(index, 1).to_pylist()
        return written

    def _encode(self, row: _Row) -> list[Columns]:
        first = self._tokenizer.encode(*row.texts, add_special_tokens=self._job.special_tokens)
        windows = [first, *first.overflowing] if self._recipe.overflow else [first]
        return [self._columns(window, row) for window in windows]

    def _columns(self, encoding: Any, row: _Row) -> Columns:
        names = {name: each.reference for name, each in TOKEN_COLUMNS.items() if each.reference}
        columns = {name: getattr(encoding, attribute) for name, attribute in names.items()}
        if self._appends_eos:
            eos = {"input_ids": self._recipe.token_ids["eos_id"], "attention_mask": 1}
            del columns["token_type_ids"]
            for name, values in columns.items():
                values.append(eos.get(name, _pad_value(name)))
        spans = columns.pop("offset_mapping")
        if self._recipe.offset_unit == "char":
            columns["offset_mapping"] = list(map(list, spans))
        elif not self._recipe.pair:
            at = [0, *accumulate(len(character.encode()) for character in row.texts[0])]
            columns["offset_mapping"] = [[at[min(end, len(at) - 1)] for end in s] for s in spans]
        return columns

    def _padded(self, name: str, values: list[Any], length: int) -> list[Any]:
        padding = self._recipe.finish
        if not isinstance(padding, Padding):
            return values
        is_the_tokens = name in ("input_ids", "token_type_ids")
        value = padding.token.value_in(name) if is_the_tokens else _pad_value(name)
        fill = [value] * (length - len(values))
        return fill + values if padding.left else values + fill


def _pad_value(name: str) -> Any:
    column = TOKEN_COLUMNS[name]
    return None if column.nullable else [0, 0] if column.type == "int32 pair" else column.pad
