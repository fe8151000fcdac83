"""What every kind of example tells the steps that read, compose and shape its rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar

import numpy as np
import pyarrow as pa

from tokshard.base.chat_settings import ChatSettings
from tokshard.base.classes import Classes
from tokshard.base.columns import DEFAULT_COLUMNS, Labels
from tokshard.base.counts import Tally
from tokshard.base.rows import InputRows, OnBadRow, Rows
from tokshard.engine.tokenizer import Tokenizer
from tokshard.inputs.wanted import Wanted, wanted_columns
from tokshard.options.job import RowOptions
from tokshard.shaping.block import Block
from tokshard.shaping.texts import TextTokenizer


class TooMuchTextError(Exception):
    """Several rows become more text than should be held at once, as with a long template.

    A composer raises this before it has counted or reported anything.
    """

    def __init__(self, share: float) -> None:
        self.share = share
        """About the share of the rows that would fit."""


class Composer(ABC):
    """Makes passages of the columns that were read."""

    @abstractmethod
    def compose(self, rows: InputRows, tally: Tally, on_bad_row: OnBadRow) -> Rows: ...

    def compose_in_batches(
        self, rows: InputRows, tally: Tally, on_bad_row: OnBadRow
    ) -> Iterator[Rows]:
        """Composes the rows as one batch, or as several if one would take too much memory."""
        try:
            composed = self.compose(rows, tally, on_bad_row)
        except TooMuchTextError as error:
            step = max(int(len(rows) * error.share / 2), 1)
        else:
            yield composed
            return
        for start in range(0, len(rows), step):
            some = rows.take(np.arange(start, min(start + step, len(rows))))
            yield from self.compose_in_batches(some, tally, on_bad_row)

    def warnings(self) -> Iterable[str]:
        return ()


class Kind(ABC):
    """A kind of example, with a job's options. The kinds are in `tokshard.examples`."""

    name: ClassVar[str]
    """As the manifest records it."""
    chosen_by: ClassVar[tuple[str, ...]]
    """The options that ask for this kind."""
    only_with: ClassVar[tuple[str, ...]] = ()
    """Options that must be given too, or else the job is of a later kind."""
    takes: ClassVar[tuple[str, ...]] = ()
    """Further options. A kind refuses those that only other kinds list."""
    text_tokenizer: ClassVar[type[TextTokenizer]] = TextTokenizer
    is_pair: ClassVar[bool] = False
    is_target: ClassVar[bool] = False
    """A translation model has another template for a target than for a text."""
    is_rendered: ClassVar[bool] = False
    """Its text is written by a template. So EOS is a part of the text, and the tokenizer file's
    truncation and padding do not apply."""
    checks_types: ClassVar[bool] = False
    """Whether the planner composes a few rows, since only that shows a column's type is wrong."""

    def __init__(self, options: RowOptions) -> None:
        self.options = options
        self.classes: Classes | None = None
        """For labels that are classes. They are set once the inputs have been surveyed."""

    @abstractmethod
    def reads(self) -> list[Wanted]:
        """The input columns of an example. The first is the one that a file is surest to have."""

    @abstractmethod
    def composer(self, tokenizer: Tokenizer, chat: ChatSettings | None) -> Composer: ...

    def labels(self) -> Labels | None:
        return None

    def label_type(self) -> pa.DataType | None:
        """The type of the column `labels`. None stands for the usual list of int32."""
        return None

    def finished(self, block: Block) -> Block:
        """The last step before output rows are written, after padding or packing."""
        return block

    def further(self) -> "dict[str, Kind]":
        """The kind of each passage in `Rows.further`. Each has options of its own."""
        return {}

    def default_columns(self) -> tuple[str, ...]:
        """Offsets would point into one of several texts, or into one that the user has not got."""
        return DEFAULT_COLUMNS[:2] if self.options.pack or self.is_rendered else DEFAULT_COLUMNS

    def added_columns(self) -> tuple[str, ...]:
        """Those that are written whatever `--columns` says."""
        return ()

    def adds_special_tokens(self) -> bool:
        return self.options.special_tokens

    def needs_eos(self, tokenizer: Tokenizer) -> str | None:
        """The flag because of which rows end in the model's EOS even without `--eos`."""
        return None

    def chat_settings(self, tokenizer: Tokenizer, eos: int | None) -> ChatSettings | None:
        return None

    def whole_text_column(self) -> str | None:
        """The input column that holds all that is tokenized, if there is one."""
        return None

    def wanted(self) -> list[Wanted]:
        """Every input column that the job reads."""
        return wanted_columns(self.reads(), self.options)
