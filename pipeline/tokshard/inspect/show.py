"""`tokshard show`: one row, token by token."""

import math
from functools import partial
from itertools import cycle
from typing import Any

import click
import msgspec
import numpy as np
import pyarrow as pa

from tokshard.base.classes import Classes
from tokshard.base.columns import ANSWER_COLUMNS, NO_LOSS, TOKEN_COLUMNS
from tokshard.base.text_table import align, join
from tokshard.base.wording import one_line, plural
from tokshard.errors import DataError, UsageError
from tokshard.inspect.mixed import Document, documents_in_row
from tokshard.inspect.readable import readable_tokens
from tokshard.output.output import Output

_COLOURS = ("cyan", "yellow", "green", "magenta")
_LONGEST_VALUE = 100
_LONG_ROW_TOKENS, _END_TOKENS = 50_000, 100
"""A row of more than `_LONG_ROW_TOKENS` is shown as its first and last `_END_TOKENS`."""


class ShowReport(msgspec.Struct, kw_only=True):
    row: int
    part: str
    input: str
    columns: dict[str, Any]
    tokens: list[str | None]
    """As the vocabulary spells them."""
    texts: list[str]
    """The tokens as a person can read them."""
    spans: list[str] | None
    """The text that each token's offsets point at, if the output keeps the text."""
    decoded: str
    tokens_left_out: int
    """Between the head and the tail of a long row."""
    split: str
    loss: list[bool] | None
    """Whether each token has loss, if the row has a label for each."""
    target: str | None
    """The decoded labels, if they are a target's own ids."""
    rejected: str | None = None
    """Decoded, for a preference pair. The tokens are then those of the chosen side."""
    classes: list[str | None] | None = None
    """The names of the row's classes or, for words, of each token's."""
    answer: str | None = None
    """The decoded tokens from `start_positions` to `end_positions`."""
    documents: list[Document]
    """In a mix: where each of the row's documents came from."""

    def __str__(self) -> str:
        """Coloured, with every control character of the data escaped."""
        mask = self.columns.get("attention_mask") or [1] * len(self.tokens)
        shown = [index for index, is_real in enumerate(mask) if is_real]
        size = plural(len(shown), "token")
        if self.tokens_left_out:
            size = (
                f"{plural(len(mask) + self.tokens_left_out, 'token')}, of which "
                f"{self.tokens_left_out:,} in the middle are left out. Pass --all to see them."
            )
        elif len(shown) < len(mask):
            size += f" and {len(mask) - len(shown):,} of padding"
        if self.loss is not None and not self.tokens_left_out:
            size += f", {sum(self.loss):,} with loss (marked *)"
        split = "" if self.split == "train" else f" of the split {self.split}"
        first = "decoded" if self.rejected is None else "chosen"
        texts = {
            first: self.decoded,
            "rejected": self.rejected,
            "answer": self.answer,
            "target": self.target,
        }
        if self.classes is not None and self.loss is None:
            texts["class"] = ", ".join(filter(None, self.classes)) or "none"
        lines = [
            f"row {self.row:,}, in {self.part}{split}, from {one_line(self.input)}",
            *(
                f"document: row {each.row:,} of {one_line(each.source)}, "
                f"{plural(each.tokens, 'token')}{', continued' * each.continued}"
                for each in self.documents
            ),
            *(
                f"{one_line(name)}: {one_line(_shortened(str(value)))}"
                for name, value in self.columns.items()
                if not self._is_per_token(name)
            ),
            size,
            "",
            *self._table(shown),
            "",
            *(f"{name}: {one_line(text)}" for name, text in texts.items() if text is not None),
        ]
        return "\n".join(lines)

    def _is_per_token(self, name: str) -> bool:
        return self.loss is not None if name == "labels" else name in TOKEN_COLUMNS

    def _table(self, shown: list[int]) -> list[str]:
        gap = self.tokens_left_out
        columns: dict[str, Any] = {
            "#": [index + gap * (index >= _END_TOKENS) for index in range(len(self.tokens))],
            "id": self.columns["input_ids" if self.rejected is None else "chosen_ids"],
            "token": [t if t == t.strip() else f'"{t}"' for t in map(one_line, self.texts)],
        }
        columns |= {
            column.heading: self.columns[name]
            for name, column in TOKEN_COLUMNS.items()
            if column.heading and name in self.columns and self._is_per_token(name)
        }
        if self.loss is not None:
            columns["loss"] = ["*" * has_loss for has_loss in self.loss]
            if self.classes is not None:
                columns["class"] = [one_line(name or "") for name in self.classes]
        if self.spans is not None:
            columns["text"] = [f'"{one_line(span)}"' for span in self.spans]
        rows = [[_cell(values[index]) for values in columns.values()] for index in shown]
        numeric = [name not in ("token", "offsets", "class", "text") for name in columns]
        header, *cells = align([list(columns), *rows], numeric)
        for row, colour in zip(cells, cycle(_COLOURS)):
            row[2] = click.style(row[2], fg=colour)
        return join([header, *cells])


def show_report(
    location: str, row: int, *, whole: bool = False, split: str | None = None
) -> ShowReport:
    output = Output.open(location)
    part, row_in_part = output.find_row(row, split)
    batch = next(output.read(part, None, row_in_part), None)
    if batch is None:
        raise DataError(f"{part.name} has too few rows. Remove it and run the job again.")
    ids_column = output.contents.ids_column
    if ids_column not in batch.schema.names:
        raise UsageError(
            f"{output.folder.location} has no input_ids, so there are no tokens to show. "
            "Make it with input_ids among its --columns."
        )
    length = len(batch[ids_column][0])
    left_out = 0 if whole or length <= _LONG_ROW_TOKENS else length - 2 * _END_TOKENS
    per_token = set(filter(output.contents.is_per_token, batch.schema.names))
    has_target = output.contents.labels == "target"
    columns = {
        name: (_ends if left_out and name in per_token else _plain)(batch[name][0])
        for name in batch.schema.names
    }
    ids, spans = columns[ids_column], _spans(output, columns)
    documents = documents_in_row(output, part, row_in_part)
    (input,) = part.inputs_of(np.array([row_in_part]))
    sources = dict.fromkeys(each.source for each in documents) or output.manifest.sources
    target = [id for id in columns["labels"] if id != NO_LOSS] if has_target else None
    rejected = columns["rejected_ids"] if "rejected_ids" in output.contents.further else None
    mask = columns.get("attention_mask") or [1] * len(ids)
    tokenizer = output.tokenizer
    text_of = partial(tokenizer.decode, skip_special_tokens=False)
    stretches = [slice(_END_TOKENS), slice(_END_TOKENS, None)] if left_out else [slice(None)]
    real_ids = [[id for id, real in zip(ids[s], mask[s], strict=True) if real] for s in stretches]
    if left_out:
        columns |= {name: _shortened(v) for name, v in columns.items() if isinstance(v, str)}
    return ShowReport(
        row=row,
        part=part.name,
        input=", ".join(sources) or output.manifest.inputs[input].name,
        columns=columns,
        tokens=[tokenizer.id_to_token(id) for id in ids],
        texts=readable_tokens(tokenizer, ids),
        spans=spans,
        decoded=" [...] ".join(map(text_of, real_ids)),
        tokens_left_out=left_out,
        split=part.split,
        loss=[label != NO_LOSS for label in columns["labels"]] if "labels" in per_token else None,
        target=None if target is None else text_of(target),
        rejected=None if rejected is None else text_of(rejected),
        classes=_class_names(output.contents.classes, columns.get("labels")),
        answer=_answer(output, batch) if "start_positions" in output.contents.columns else None,
        documents=documents,
    )


def _class_names(classes: Classes | None, labels: Any) -> list[str | None] | None:
    if classes is None or not classes.names:
        return None
    if classes.is_list:
        return [name for name, number in zip(classes.names, labels, strict=True) if number]
    indexes = labels if isinstance(labels, list) else [labels]
    return [classes.names[index] if index >= 0 else None for index in indexes]


def _answer(output: Output, batch: pa.RecordBatch) -> str:
    start, end = (batch[name][0].as_py() for name in ANSWER_COLUMNS)
    ids = batch["input_ids"][0].values[start : end + 1].to_pylist()
    return output.tokenizer.decode(ids, skip_special_tokens=False)


def _ends(tokens: pa.ListScalar) -> list[Any]:
    values = tokens.values
    return [*values[:_END_TOKENS].to_pylist(), *values[_END_TOKENS:][-_END_TOKENS:].to_pylist()]


def _spans(output: Output, columns: dict[str, Any]) -> list[str] | None:
    name = output.contents.kept_text
    if name not in columns or "offset_mapping" not in columns:
        return None
    text, offsets = str(columns[name] or ""), columns["offset_mapping"]
    if output.contents.offset_unit == "char":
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
