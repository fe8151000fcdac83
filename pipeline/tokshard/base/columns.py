"""The columns that tokshard writes, each declared once. It imports nothing slow, for `--help`."""

from dataclasses import dataclass
from typing import Any, Literal

Labels = Literal["loss", "word classes", "target", "class"]
"""What the column `labels` holds: each token's id where it has loss, a class at each word's first
token, the ids of another text, or one value for the whole row."""

INT32_MAX = 2**31 - 1
NO_VALUE = -1
"""Stands for null in a nullable column, until the column becomes an Arrow array."""
NO_LOSS = -100
"""The label of a token that has no loss."""


@dataclass(frozen=True, kw_only=True)
class Column:
    type: Literal["int8", "int32", "int64", "string", "int32 pair"]
    holds: Literal["a value a token", "a list", "one value"] = "a value a token"
    on_request: bool = True
    """Whether `--columns` may name it. The other columns come with an option, such as `--pack`."""
    pad: int = 0
    """Its value for padding. The pad token's id and type id are the tokenizer's to say."""
    nullable: bool = False
    encoding: Literal["dictionary", "deltas"] | None = None
    """How our own Parquet writer encodes it. pyarrow encodes a column that has none."""
    reference: str | None = None
    """Its name on an `Encoding` of the tokenizers library."""
    heading: str | None = None
    """Its heading in the table of `tokshard show`."""
    held_as: str | None = None
    """The name that the column has while it is shaped, as `chosen_ids` has `input_ids`."""


COLUMNS = {
    "input_ids": Column(type="int32", encoding="dictionary", reference="ids"),
    "attention_mask": Column(type="int8", encoding="dictionary", reference="attention_mask"),
    "offset_mapping": Column(
        type="int32 pair", encoding="deltas", reference="offsets", heading="offsets"
    ),
    "token_type_ids": Column(
        type="int8", encoding="dictionary", reference="type_ids", heading="type"
    ),
    "special_tokens_mask": Column(
        type="int8",
        pad=1,
        encoding="dictionary",
        reference="special_tokens_mask",
        heading="special",
    ),
    "word_ids": Column(
        type="int32", pad=NO_VALUE, nullable=True, reference="word_ids", heading="word"
    ),
    "sequence_ids": Column(
        type="int8", pad=NO_VALUE, nullable=True, reference="sequence_ids", heading="sequence"
    ),
    "labels": Column(type="int32", pad=NO_LOSS, encoding="dictionary", heading="label"),
    "position_ids": Column(type="int32", on_request=False, encoding="deltas", heading="position"),
    "seq_lengths": Column(type="int32", holds="a list", on_request=False),
    "chosen_ids": Column(
        type="int32", on_request=False, encoding="dictionary", held_as="input_ids"
    ),
    "rejected_ids": Column(type="int32", holds="a list", on_request=False),
    "prompt_length": Column(type="int32", holds="one value", on_request=False),
    "start_positions": Column(type="int32", holds="one value", on_request=False),
    "end_positions": Column(type="int32", holds="one value", on_request=False),
    "length": Column(type="int32", holds="one value"),
    "source_file": Column(type="string", holds="one value"),
    "source_row": Column(type="int64", holds="one value"),
    "window": Column(type="int32", holds="one value", on_request=False),
    "window_text": Column(type="string", holds="one value"),
}
TOKEN_COLUMNS = {name: each for name, each in COLUMNS.items() if each.holds == "a value a token"}
DEFAULT_COLUMNS = ("input_ids", "attention_mask", "offset_mapping")
ANSWER_COLUMNS = ("start_positions", "end_positions")

KEPT_MARK = {b"tokshard": b"kept"}
"""The metadata of a kept column that has the name of one of ours, as `labels` often has."""
CLASS_MARK = {b"tokshard": b"class"}
"""The metadata of `labels` that hold classes or numbers in a type of their own."""


def is_token_column(field: Any) -> bool:
    """For a field of a part's Arrow schema."""
    return field.name in TOKEN_COLUMNS and field.metadata not in (KEPT_MARK, CLASS_MARK)


def is_ids_column(field: Any) -> bool:
    return is_token_column(field) and "input_ids" in (field.name, COLUMNS[field.name].held_as)
