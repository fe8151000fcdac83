"""Carries records from the tasks of one step to those of a later one, along a `Route`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tokshard.stages.mix.cleaning.exchange import SlotReader, SlotWriter
from tokshard.stages.mix.cleaning.verdicts import Context, Drafts
from tokshard.stages.mix.cleaning_plan import Step, file_path


@dataclass(frozen=True)
class Channel:
    step: Step
    """The step that writes the records."""
    dtype: np.dtype[Any]

    def writer(self, context: Context, number: int, draft: Drafts) -> SlotWriter:
        """For the step's task of this number."""
        route = context.route_from(self.step)
        file = draft(self._path(context, 0, number))
        return SlotWriter(file, self._first_slot(context, route.readers))

    def reader(self, context: Context, number: int) -> SlotReader:
        """Of the records for the sector or the stretch of this number."""
        route = context.route_from(self.step)
        files = route.files_for(route.last_level, number)
        return self._reader(context, route.last_level, files, range(number, number + 1))

    def relay(self, context: Context, number: int, draft: Drafts) -> None:
        """Does a task of the round of relays that is under way."""
        route = context.route_from(self.step)
        level = len(context.cleaning.relays_for(self.step))
        files, readers = route.merged_into(level, number), route.group_of(level, number)
        reader = self._reader(context, level - 1, files, readers)
        reader.copy_to(draft(self._path(context, level, number)))

    def _reader(self, context: Context, level: int, files: range, readers: range) -> SlotReader:
        route = context.route_from(self.step)
        group = route.group_of(level, files.start)
        first, start, stop = (
            self._first_slot(context, each) for each in (group.start, readers.start, readers.stop)
        )
        paths = [self._path(context, level, file) for file in files]
        return SlotReader(context.folder, paths, self.dtype, range(start, stop), first)

    def _first_slot(self, context: Context, reader: int) -> int:
        """A sector of the keys has a slot for each rank, and a stretch has one for each page."""
        if self.step in ("measured", "signed"):
            return reader * context.cleaning.rank_count
        return context.positions.first_page_of(reader)

    def _path(self, context: Context, level: int, file: int) -> str:
        if level == 0:
            return file_path(self.step, file, "slots")
        repeat = context.cleaning.relays_for(self.step)[level - 1].repeat
        return file_path("relayed", file, "slots", repeat)
