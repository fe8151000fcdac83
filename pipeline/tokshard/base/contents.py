"""The record of what an output's rows hold, so that no reader has to guess from a column's name."""

from typing import Literal

import msgspec

from tokshard.base.classes import Classes
from tokshard.base.columns import TOKEN_COLUMNS, Labels


class Contents(msgspec.Struct, frozen=True, kw_only=True):
    kind: str
    """The kind of example, or "several" for a mix of kinds."""
    labels: Labels | None
    classes: Classes | None = None
    """The type and the names of labels that are classes. Words' bare numbers have none."""
    columns: list[str]
    """The columns that tokshard made."""
    kept: list[str]
    """The columns that are the user's, whatever their names."""
    kept_text: str | None = None
    """The kept column that holds all that was tokenized."""
    further: list[str] = []
    """The columns that hold the ids of another text, such as a target."""
    padding: Literal["left", "right"] | None
    packed: bool
    offset_unit: Literal["char", "byte"]
    template_ids: list[int] = []
    """The tokens that were put around each text."""
    closing_ids: list[int] = []
    """Those of the `template_ids` that end each row."""

    def is_per_token(self, column: str) -> bool:
        is_a_class = column == "labels" and self.labels == "class"
        is_ours = column in self.columns and column not in self.further
        return is_ours and column in TOKEN_COLUMNS and not is_a_class

    @property
    def ids_column(self) -> str:
        """The column whose tokens are counted as a row's."""
        return "chosen_ids" if "chosen_ids" in self.columns else "input_ids"

    @property
    def length_column(self) -> str | None:
        """The column that tells a row's length without its padding."""
        telling = ("length", "seq_lengths", "attention_mask")
        return next((name for name in telling if name in self.columns), None)
