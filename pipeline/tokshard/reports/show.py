"""`tokshard show`: one row, token by token."""

import math
from itertools import cycle
from typing import Any

import click
import msgspec
import pyarrow as pa

from tokshard.errors import DataError, UsageError
from tokshard.messages.wording import plural
from tokshard.options.job import Job
from tokshard.reports.tables import align, join, one_line
from tokshard.state.manifest import Part
from tokshard.state.output import Output
from tokshard.tables.columns import TOKEN_COLUMNS

_COLOURS = ("cyan", "yellow", "green", "magenta")
_LONGEST_VALUE = 100


class ShowReport(msgspec.Struct, kw_only=True):
    row: int
    part: str
    input: str
    columns: dict[str, Any]
    tokens: list[str | None]
    spans: list[str] | None
    """The text that each token's offsets point at, if the output keeps the text."""
    decoded: str

    def __str__(self) -> str:
        """Coloured, with every control character of the data escaped."""
        mask = self.columns.get("attention_mask") or [1] * len(self.tokens)
        shown = [index for index, is_real in enumerate(mask) if is_real]
        padding = f" and {len(mask) - len(shown):,} of padding" if len(shown) < len(mask) else ""
        lines = [
            f"row {self.row:,}, in {self.part}, from {one_line(self.input)}",
            *(
                f"{one_line(name)}: {_shortened(one_line(str(value)))}"
                for name, value in self.columns.items()
                if name not in TOKEN_COLUMNS
            ),
            f"{plural(len(shown), 'token')}{padding}",
            "",
            *self._table(shown),
            "",
            f"decoded: {one_line(self.decoded)}",
        ]
        return "\n".join(lines)

    def _table(self, shown: list[int]) -> list[str]:
        columns: dict[str, Any] = {
            "#": range(len(self.tokens)),
            "id": self.columns["input_ids"],
            "token": [one_line("(no such id)" if t is None else t) for t in self.tokens],
        }
        columns |= {
            column.heading: self.columns[name]
            for name, column in TOKEN_COLUMNS.items()
            if column.heading and name in self.columns
        }
        if self.spans is not None:
            columns["text"] = [f'"{one_line(span)}"' for span in self.spans]
        rows = [[_cell(values[index]) for values in columns.values()] for index in shown]
        numeric = [name not in ("token", "offsets", "text") for name in columns]
        header, *cells = align([list(columns), *rows], numeric)
        for row, colour in zip(cells, cycle(_COLOURS)):
            row[2] = click.style(row[2], fg=colour)
        return join([header, *cells])


def show_report(location: str, row: int) -> ShowReport:
    output = Output.open(location)
    part, batch = _find(output, row)
    if "input_ids" not in batch.schema.names:
        raise UsageError(
            f"{output.folder.location} has no input_ids, so there are no tokens to show. "
            "Make it with input_ids among its --columns."
        )
    columns = {name: _plain(batch[name][0]) for name in batch.schema.names}
    ids = columns["input_ids"]
    mask = columns.get("attention_mask") or [1] * len(ids)
    real_ids = [id for id, is_real in zip(ids, mask, strict=True) if is_real]
    tokenizer = output.shaper.tokenizer
    return ShowReport(
        row=row,
        part=part.name,
        input=output.manifest.inputs[part.input].name,
        columns=columns,
        tokens=[tokenizer.id_to_token(id) for id in ids],
        spans=_spans(output.job, columns),
        decoded=tokenizer.decode(real_ids, skip_special_tokens=False),
    )


def kept_text_column(job: Job, names: list[str]) -> str | None:
    """The kept column that holds all that was tokenized, if there is one."""
    if job.pair_column is not None:
        return None
    if job.text_column in names:
        return job.text_column
    wanted = job.text_column.strip().casefold()
    return next((name for name in names if name.strip().casefold() == wanted), None)


def _find(output: Output, row: int) -> tuple[Part, pa.RecordBatch]:
    """The manifest's counts lead to the part, so only that one is read."""
    before = row
    for part in output.parts():
        if before >= part.counts.rows_out:
            before -= part.counts.rows_out
            continue
        for batch in output.read(part):
            if before < len(batch):
                return part, batch.slice(before, 1)
            before -= len(batch)
        raise DataError(f"{part.name} has too few rows. Remove it and run the job again.")
    rows = plural(output.manifest.counts.rows_out, "row")
    raise UsageError(
        f"there is no row {row:,}: {output.folder.location} has {rows}"
        f"{'' if output.complete else ' so far'}, counted from 0. Give a lower --row."
    )


def _spans(job: Job, columns: dict[str, Any]) -> list[str] | None:
    name = kept_text_column(job, list(columns))
    if name is None or "offset_mapping" not in columns:
        return None
    text, offsets = str(columns[name] or ""), columns["offset_mapping"]
    if job.offset_unit == "char":
        return [text[start:stop] for start, stop in offsets]
    data = text.encode()
    return [data[start:stop].decode(errors="backslashreplace") for start, stop in offsets]


def _plain(scalar: pa.Scalar) -> Any:
    try:
        return _as_json(scalar.as_py())
    except (ValueError, OverflowError):  # such as a date outside Python's range
        return f"({scalar.type})"


def _as_json(value: Any) -> Any:
    """A kept column can be of any type, and JSON has only a few."""
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, dict):
        return {name: _as_json(item) for name, item in value.items()}
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    return value if value is None or is_number else str(value)


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return f"({value[0]}, {value[1]})"
    return "-" if value is None else str(value)


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
