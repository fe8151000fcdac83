"""What is counted while rows become tokens."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from tokshard.base.arrays import Integers
from tokshard.base.rows import Located


class Counts(msgspec.Struct):
    """The totals of a shard, or of a whole job. docs/jobs.md says what each one means."""

    rows_in: int = 0
    rows_out: int = 0
    rows_skipped: int = 0
    rows_null: int = 0
    rows_truncated: int = 0
    tokens: int = 0
    padding_tokens: int = 0
    truncated_tokens: int = 0
    unknown_tokens: int = 0
    dropped_characters: int = 0
    text_bytes: int = 0
    rows_empty: int = 0
    rows_with_doubled_special: int = 0
    rows_filtered: int = 0
    loss_tokens: int = 0
    targets_truncated: int = 0
    rows_without_loss: int = 0
    rows_with_dropped_content: int = 0
    rows_with_control_tokens: int = 0
    target_tokens: int = 0

    @property
    def lost_text(self) -> int:
        """Text that the tokenizer cannot spell becomes its unknown token, or else is dropped."""
        return self.unknown_tokens + self.dropped_characters

    @property
    def rows_tokenized(self) -> int:
        """The input rows that reached the output."""
        return self.rows_in - self.rows_skipped - self.rows_filtered - self.rows_without_loss


def add_up(counts: Iterable[Counts]) -> Counts:
    return Counts(*map(sum, zip(*map(msgspec.structs.astuple, counts), strict=True)))


@dataclass
class Tally:
    """All that the steps of one shard note down."""

    counts: Counts = field(default_factory=Counts)
    examples: dict[str, str] = field(default_factory=dict)
    """For some of the counts, the first row that was counted."""
    by_file: defaultdict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    """In a shard of several files: by a count's name, each file's count before any packing."""
    lost_characters: dict[str, tuple[int, str]] | None = None
    """Characters that the tokenizer lacks, each with its count in a sample and its context."""

    def count_rows(
        self, name: str, rows: Located, indexes: Sequence[int] | Integers, what: str = ""
    ) -> None:
        """Adds some of the `rows` to the count of this name. `what` describes the first."""
        if len(indexes):
            setattr(self.counts, name, getattr(self.counts, name) + len(indexes))
            if len(rows.files) > 1:
                self.by_file[name].update(rows.file_index[np.asarray(indexes)].tolist())
            self.examples.setdefault(name, str(rows.bad_row(indexes[0], what)).removesuffix(": "))
