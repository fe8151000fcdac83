"""What a mix has decided, in the form that its plan stores: sources, quotas, phases and layout."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from tokshard.output.manifest import InputFile, Part


class PlannedSource(msgspec.Struct, frozen=True):
    name: str
    location: str
    weight: float | None
    fingerprint: str
    """A digest of its parts' checksums."""
    parts: list[Part]

    @property
    def documents(self) -> int:
        return sum(part.counts.rows_out for part in self.parts)

    def as_input(self) -> InputFile:
        size = sum(file.bytes for part in self.parts for file in part.files)
        return InputFile(self.location, size, self.fingerprint)


class Quota(msgspec.Struct, frozen=True, omit_defaults=True):
    """Which of a source's training documents are taken, and how often.

    The epochs include those of earlier phases.
    """

    available_tokens: int
    whole_epochs: int
    choice_limit: int
    """A document comes once more if its choice key is below this."""
    tokens: int = 0
    """Those that are taken. Since format 3."""
    by_value: "dict[str, Quota]" = {}
    """With `--balance`, these decide, and `whole_epochs` is only the most of theirs."""

    def of_value(self, value: str) -> "Quota":
        return self.by_value.get(value, Quota(0, 0, 0)) if self.by_value else self


class Form(msgspec.Struct, frozen=True):
    """How a source's rows become documents."""

    eos: int | None
    eos_on_every_row: bool
    """The format needs that, even after a conversation's own end token."""
    cut_length: int | None
    """A longer row is cut."""
    splits_text: bool
    """Packing splits a long row that has no labels, so only rows with labels are cut."""

    @classmethod
    def of(cls, options: Mapping[str, Any], token_ids: Mapping[str, int]) -> "Form":
        return cls(
            eos=token_ids.get("eos_id"),
            eos_on_every_row=options["format"] == "llmc",
            cut_length=None if options["pack"] == "concat" else options["max_length"],
            splits_text=options["pack"] == "best-fit",
        )


class PhaseSource(msgspec.Struct, frozen=True):
    name: str
    location: str
    parts: list[tuple[str, int]]
    """Each part's checksum and rows."""
    quota: Quota


class Phase(msgspec.Struct, frozen=True):
    """A set that this one comes after, with all that says which documents it has taken."""

    location: str
    seed: int
    shuffle: bool
    balance: str | None
    form: Form
    sources: list[PhaseSource]

    def content(self) -> "Phase":
        """Without the places, which decide nothing."""
        sources = [replace(each, location="") for each in self.sources]
        return replace(self, location="", sources=sources)


class PartRange(msgspec.Struct, frozen=True):
    """The tokens of a part, counted from the start of its split, and the buckets that hold them."""

    split: int
    start: int
    stop: int
    is_last: bool
    first_bucket: int
    stop_bucket: int


class Layout(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where every document goes. It is a few numbers for each part, and none for a document."""

    quotas: list[Quota]
    cell_bits: int
    bucket_cells: list[int]
    """Each bucket's first cell."""
    bucket_starts: list[int]
    """Each bucket's first token, counted from the start of its split."""
    parts: list[PartRange]
    rows_without_loss: int = 0
    """The rows that are left out, since a cut has taken all their loss."""
