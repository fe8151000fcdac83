"""What a mix's plan says about cleaning: the rules, the rounds, and how far they have got."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal

import msgspec
import numpy as np

from tokshard.base.arrays import Integers, starts_of
from tokshard.output.manifest import InputFile
from tokshard.output.receipts import SIDECARS
from tokshard.stages.mix.routes import Route

Step = Literal["measured", "matched", "signed", "paired", "settled", "removed", "relayed"]

SKETCH_BINS = 128
"""As in kernel/columns/similarity.h."""
PAGE_ROWS = 1 << 14
"""A stretch is settled this many rows at a time."""
LEAST_SECTOR_KEYS, MOST_SECTOR_KEYS = 1 << 18, 1 << 22
MOST_WAYS = 256
"""Relays are used once there are more stretches than this, and more sectors too."""
_USUAL_SECTORS = 16
_MOST_MISSES = 0.01


class Benchmark(msgspec.Struct, frozen=True):
    """An output that `--exclude` names."""

    name: str
    input: InputFile
    documents: int


class Round(msgspec.Struct, frozen=True):
    step: Step
    numbers: list[int]
    """Its tasks' stretches, their sectors of the keys, or the files that they relay to."""
    repeat: int = 0
    """How many rounds of the same step have come before."""
    relays_for: Step | None = None
    """For a round of relays, the step whose records it passes on."""


class Cleaning(msgspec.Struct, frozen=True, kw_only=True):
    dedup: Literal["exact", "near"] | None
    similarity: float
    within_sources: bool
    """Whether a document is only a copy of one in its own source."""
    has_other_splits: bool
    guards_rows: bool
    """Whether a training row might equal a row of another split."""
    benchmarks: list[Benchmark]
    ranks: list[tuple[int, int]]
    """Each position at which the *rank* of the rows changes, and their rank from there on.

    Of two copies, the one of lower rank stays, and within a rank the earlier. So a row that an
    earlier phase has seen can win against a newer row before it. Rank 0 is for rows that must stay.
    """
    digest_sectors: int = 1
    band_sectors: int = 1
    """Among how many tasks the digests are divided, and the band keys."""
    most_ways: int = MOST_WAYS
    rounds: list[Round] = []
    """Those that have begun after the measuring. All but the last are finished."""

    @property
    def needs_digests(self) -> bool:
        return bool(self.dedup) or self.guards_rows

    @property
    def needs_words(self) -> bool:
        return self.dedup == "near" or bool(self.benchmarks)

    @property
    def rank_count(self) -> int:
        return 1 + max(rank for _, rank in self.ranks)

    @property
    def band_bins(self) -> int:
        return _band_bins(self.similarity)

    def sized_for(self, rows: int) -> "Cleaning":
        key_sets = 1 + (self.within_sources and self.has_other_splits)
        return msgspec.structs.replace(
            self,
            digest_sectors=_sectors(rows * (bool(self.dedup) + self.guards_rows)),
            band_sectors=_sectors(rows * key_sets * (SKETCH_BINS // self.band_bins)),
            most_ways=MOST_WAYS,
        )

    def rules(self) -> list[object]:
        """All that decides what is removed, besides the sources and the mix's settings."""
        benchmarks = [(each.name, each.input.fingerprint) for each in self.benchmarks]
        return [self.guards_rows, benchmarks, self.ranks]

    def route_from(self, step: Step, stretches: int) -> Route | None:
        """None if the step hands on no records."""
        sectors = self.digest_sectors if step in ("measured", "matched") else self.band_sectors
        if step in ("matched", "paired"):
            return Route(sectors, stretches, self.most_ways)
        if (step == "measured" and self.needs_digests) or (step, self.dedup) == ("signed", "near"):
            return Route(stretches, sectors, self.most_ways)
        return None

    def relays_for(self, step: Step) -> list[Round]:
        return [each for each in self.rounds if each.relays_for == step]

    def next_round(self, stretches: int, waiting: list[int]) -> Round | None:
        """`waiting` are the stretches in which the last round has left documents undecided."""
        steps = [each.step for each in self.rounds]
        last: Step = next((step for step in reversed(steps) if step != "relayed"), "measured")
        route, level = self.route_from(last, stretches), len(self.relays_for(last))
        if route and level < route.last_level:
            files = list(range(route.file_count(level + 1)))
            return Round("relayed", files, steps.count("relayed"), relays_for=last)
        everything = list(range(stretches))
        if last == "measured" and self.needs_digests:
            return Round("matched", list(range(self.digest_sectors)))
        if last in ("measured", "matched") and self.needs_words:
            return Round("signed", everything)
        if last == "signed" and self.dedup == "near":
            return Round("paired", list(range(self.band_sectors)))
        if last == "paired":
            waiting = everything
        if waiting:
            return Round("settled", waiting, steps.count("settled"))
        return None if last == "removed" else Round("removed", everything)


@cache
def _band_bins(threshold: float) -> int:
    """The most bins in a band with which two documents at the threshold still share some band."""
    widths = range(1, SKETCH_BINS + 1)
    return max(w for w in widths if (1 - threshold**w) ** (SKETCH_BINS // w) <= _MOST_MISSES)


def _sectors(keys: int) -> int:
    size = min(max(keys // _USUAL_SECTORS, LEAST_SECTOR_KEYS), MOST_SECTOR_KEYS)
    return max(-(-keys // size), 1)


def task_name(step: Step, number: int, repeat: int = 0) -> str:
    return f"{step}-{repeat:06}-{number:06}"


def file_path(step: Step, number: int, suffix: str, repeat: int = 0) -> str:
    return f"{SIDECARS}/{task_name(step, number, repeat)}.{suffix}"


@dataclass(frozen=True)
class Positions:
    """Where the sources, the stretches and their pages start, and where the last of each ends."""

    names: list[str]
    """Of the sources, and then of the benchmarks, whose rows are numbered after the sources'."""
    source_starts: Integers
    stretch_starts: Integers
    page_starts: Integers

    @classmethod
    def of(cls, rows_by_name: list[tuple[str, int]], stretch_rows: list[int]) -> "Positions":
        stretch_starts = starts_of(np.array(stretch_rows, np.int64))
        pages = map(range, stretch_starts[:-1], stretch_starts[1:], [PAGE_ROWS] * len(stretch_rows))
        return cls(
            [name for name, _ in rows_by_name],
            starts_of(np.array([rows for _, rows in rows_by_name], np.int64)),
            stretch_starts,
            np.array([*(start for each in pages for start in each), stretch_starts[-1]]),
        )

    @property
    def rows(self) -> int:
        return int(self.stretch_starts[-1])

    @property
    def stretch_count(self) -> int:
        return len(self.stretch_starts) - 1

    @property
    def page_count(self) -> int:
        return len(self.page_starts) - 1

    def stretch(self, number: int) -> range:
        return range(self.stretch_starts[number], self.stretch_starts[number + 1])

    def pages_in(self, stretch: int) -> range:
        return range(self.first_page_of(stretch), self.first_page_of(stretch + 1))

    def first_page_of(self, stretch: int) -> int:
        return int(self.page_starts.searchsorted(self.stretch_starts[stretch]))

    def sources_of(self, positions: Integers) -> Integers:
        return self.source_starts.searchsorted(positions, "right") - 1

    def stretches_of(self, positions: Integers) -> Integers:
        return self.stretch_starts.searchsorted(positions, "right") - 1

    def pages_of(self, positions: Integers) -> Integers:
        return self.page_starts.searchsorted(positions, "right") - 1

    def by_stretch(self, positions: Integers) -> Iterator[tuple[int, Integers]]:
        """Divides rising positions among their stretches."""
        stretches, firsts = np.unique(self.stretches_of(positions), return_index=True)
        return zip(stretches.tolist(), np.split(positions, firsts)[1:], strict=True)
