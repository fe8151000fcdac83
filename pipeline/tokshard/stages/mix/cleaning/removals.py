"""Reads `removed/` back, for the rounds that lay the set out and scatter it."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tokshard.base.arrays import Integers, to_numpy
from tokshard.output.removed import read_removed, removed_path
from tokshard.stages.mix.cleaning_plan import Positions, task_name
from tokshard.storage.folder import Folder


@dataclass
class Removals:
    """Tells which rows of the sources are left. It is quickest when it is asked in their order."""

    folder: Folder
    positions: Positions
    paths: set[str]
    """The files of `removed/`. A stretch that lost nothing may have none."""
    _last_read: dict[int, NDArray[np.bool_]] = field(default_factory=dict)

    def kept_among(self, source: int, rows: Integers) -> Integers:
        """The indexes of those of these rising rows that are left."""
        kept = [np.empty(0, np.bool_)]
        for stretch, own in self.positions.by_stretch(self.positions.source_starts[source] + rows):
            if stretch not in self._last_read:
                self._last_read = {stretch: self._read(stretch)}
            kept.append(self._last_read[stretch][own - self.positions.stretch(stretch).start])
        return np.flatnonzero(np.concatenate(kept))

    def _read(self, stretch: int) -> NDArray[np.bool_]:
        positions, path = self.positions, removed_path(task_name("removed", stretch))
        is_kept = np.ones(len(positions.stretch(stretch)), np.bool_)
        listed = read_removed(self.folder, path, ["source", "row"]) if path in self.paths else ()
        for batch in listed:
            sources = list(map(positions.names.index, batch["source"].dictionary.to_pylist()))
            starts = positions.source_starts[sources][to_numpy(batch["source"].indices)]
            is_kept[starts + to_numpy(batch["row"]) - positions.stretch(stretch).start] = False
        return is_kept
