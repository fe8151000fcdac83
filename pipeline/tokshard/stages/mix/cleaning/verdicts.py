"""What has been decided about each row. A stretch has a table, which each round writes anew."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from tokshard.base.arrays import Integers
from tokshard.output.removed import REASONS
from tokshard.stages.mix.cleaning.exchange import Records, joined, pick_records
from tokshard.stages.mix.cleaning_plan import PAGE_ROWS, Cleaning, Positions, Step, file_path
from tokshard.stages.mix.routes import Route
from tokshard.storage.folder import Folder

# A row's fate is one of the reasons for removing it, or one of two more.
EXACT, NEAR, EXCLUDED, IN_OTHER_SPLIT = map(
    REASONS.index, ("exact", "near", "excluded", "held_out")
)
KEPT, UNDECIDED = len(REASONS), len(REASONS) + 1

VERDICT = np.dtype(
    [
        ("fate", "u1"),
        ("match", "<i8"),  # a position. An undecided document waits for the fate of its match.
        ("similarity", "<f8"),
        ("side", "u1"),
        ("tokens", "<i4"),
        ("is_later_window", "?"),  # Such a row gets its fate from its document's first row.
        ("first_word", "<i8"),  # in the stretch's file of words
        ("counted_words", "<i4"),
        ("doubtful_words", "<i4"),
    ]
)
NO_MATCH = -1
JUDGEMENT = ("fate", "match", "similarity")
"""The fields that say what becomes of a row."""

Drafts = Callable[[str], BinaryIO]
"""Begins one of a task's files, by its path."""


def share_among_windows(verdicts: Records) -> None:
    """Gives each later window the judgement of its document, unless that is undecided."""
    later = np.flatnonzero(verdicts["is_later_window"])
    # The windows of a document follow its first row, with no gap.
    firsts = np.maximum.accumulate(np.where(np.diff(later, prepend=-1) > 1, later - 1, 0))
    is_decided = verdicts["fate"][firsts] != UNDECIDED
    for name in JUDGEMENT:
        verdicts[name][later[is_decided]] = verdicts[name][firsts[is_decided]]


@dataclass(frozen=True)
class Context:
    """What every task of the cleaning knows."""

    folder: Folder
    cleaning: Cleaning
    positions: Positions

    def ranks_of(self, positions: Integers, must_stay: NDArray[np.bool_]) -> Integers:
        starts, ranks = np.array(self.cleaning.ranks).T
        return np.where(must_stay, 0, ranks[starts.searchsorted(positions, "right") - 1])

    def route_from(self, step: Step) -> Route:
        route = self.cleaning.route_from(step, self.positions.stretch_count)
        assert route
        return route

    def verdicts_of(self, stretch: int) -> Records:
        """The stretch's table as the last finished round has left it."""
        with self.folder.open(self._paths_of_verdicts[stretch]) as file:
            verdicts = np.empty(len(self.positions.stretch(stretch)), VERDICT)
            for page in np.array_split(verdicts.view(np.uint8), 1 + len(verdicts) // PAGE_ROWS):
                page[:] = np.frombuffer(file.read(len(page)), np.uint8)
        return verdicts

    def verdicts_at(self, positions: Integers) -> Records:
        """The same for single rows, whose positions rise."""
        picked = [np.empty(0, VERDICT)]
        for stretch, own in self.positions.by_stretch(positions):
            with self.folder.open(self._paths_of_verdicts[stretch]) as file:
                start = self.positions.stretch(stretch).start
                picked.append(pick_records(file, VERDICT, own - start))
        return joined(picked)

    @cached_property
    def _paths_of_verdicts(self) -> dict[int, str]:
        return {
            stretch: file_path(each.step, stretch, "verdicts", each.repeat)
            for each in self.cleaning.rounds[:-1]
            if each.step in ("signed", "settled")
            for stretch in each.numbers
        }
