"""The temporary files through which the tasks of one round pass records to those of the next.

A file sorts its records into numbered *slots*, and keeps their order within a slot. It is a series
of sections, each as much as the writer holds at once. Then come a directory of where each slot
starts in each section, and the number of sections.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tokshard.base.arrays import Integers, slices_by_weight, starts_of
from tokshard.storage.folder import Folder

Records = NDArray[Any]

RECORDS_AT_ONCE = 1 << 21
_NEARBY_BYTES = 1 << 16
"""Records that lie no further apart than this are fetched with one read."""


class SlotWriter:
    def __init__(self, file: BinaryIO, slot_count: int) -> None:
        self._file = file
        self._slot_count = slot_count
        self._held: list[tuple[Records, Integers]] = []
        self._held_count = 0
        self._sections: list[Integers] = []
        self._written_bytes = 0

    def add(self, records: Records, slots: Integers) -> None:
        self._held.append((records, slots))
        self._held_count += len(records)
        if self._held_count >= RECORDS_AT_ONCE:
            self._write_section()

    def close(self) -> None:
        if self._held_count:
            self._write_section()
        directory = np.array(self._sections, "<i8").T
        self._file.write(directory.tobytes() + len(self._sections).to_bytes(8, "little"))

    def _write_section(self) -> None:
        records = joined([each for each, _ in self._held])
        slots = np.concatenate([each for _, each in self._held])
        self._held, self._held_count = [], 0
        # NumPy sorts the narrow types by radix.
        order = slots.astype(np.min_scalar_type(self._slot_count)).argsort(kind="stable")
        sizes = np.bincount(slots, minlength=self._slot_count) * records.itemsize
        self._sections.append(self._written_bytes + starts_of(sizes))
        self._written_bytes += self._file.write(records.take(order).view(np.uint8).data)


class SlotReader:
    """Reads a range of slots from some files. A file may lack the slots before `first_slot`."""

    def __init__(
        self, folder: Folder, paths: list[str], dtype: np.dtype[Any], slots: range, first_slot: int
    ) -> None:
        self._folder, self._paths, self._dtype = folder, paths, dtype
        self.slots, self._first_slot = slots, first_slot
        directories = folder.for_each(self._read_directory, paths)
        self._directory = np.hstack([np.empty((len(slots) + 1, 0), np.int64), *directories])
        """A line for each slot, and a column for each section of each file."""
        self._file_of_section = np.repeat(np.arange(len(paths)), [t.shape[1] for t in directories])

    def read(self, slot: int) -> Iterator[Records]:
        """The slot's records in the order of the files, a bounded number at a time."""
        starts, stops = self._directory[slot - self.slots.start :][:2]
        return (records for records, _ in self._read_sections(starts, stops))

    def read_whole(self, slot: int) -> Records:
        return joined([np.empty(0, self._dtype), *self.read(slot)])

    def read_in_turn(self) -> Iterator[Records]:
        """The records of one slot after another."""
        return chain.from_iterable(map(self.read, self.slots))

    def copy_to(self, file: BinaryIO) -> None:
        """Merges the files into one that has only these slots. It reads each section once."""
        writer = SlotWriter(file, len(self.slots))
        for records, sections in self._read_sections(self._directory[0], self._directory[-1]):
            counts = np.diff(self._directory[:, sections], axis=0).T // self._dtype.itemsize
            slots = np.tile(np.arange(len(self.slots)), len(sections))
            writer.add(records, slots.repeat(counts.ravel()))
        writer.close()

    def _read_sections(
        self, starts: Integers, stops: Integers
    ) -> Iterator[tuple[Records, Integers]]:
        """Takes a range of bytes for each section. Gives records, and which sections held them."""
        filled = np.flatnonzero(stops > starts)
        counts = (stops - starts)[filled] // self._dtype.itemsize
        for some in slices_by_weight(counts, RECORDS_AT_ONCE):
            ranges: dict[str, list[tuple[int, int]]] = {}
            for section in filled[some].tolist():
                path = self._paths[self._file_of_section[section]]
                ranges.setdefault(path, []).append((int(starts[section]), int(stops[section])))
            data = b"".join(self._folder.for_each(partial(self._read_ranges, ranges), ranges))
            yield np.frombuffer(data, self._dtype), filled[some]

    def _read_directory(self, path: str) -> Integers:
        with self._folder.open(path) as file:
            end = file.seek(-8, 2)
            sections = int.from_bytes(file.read(8), "little")
            # The directory's last entry is where the records end, and so where it starts itself.
            start = int.from_bytes(read_range(file, end - 8, end), "little") if sections else 0
            file.seek(start + 8 * sections * (self.slots.start - self._first_slot))
            directory = np.frombuffer(file.read(8 * sections * (len(self.slots) + 1)), "<i8")
        return directory.reshape(len(self.slots) + 1, sections)

    def _read_ranges(self, ranges: dict[str, list[tuple[int, int]]], path: str) -> bytes:
        with self._folder.open(path) as file:
            return b"".join(read_range(file, start, stop) for start, stop in ranges[path])


def read_range(file: BinaryIO, start: int, stop: int) -> bytes:
    file.seek(start)
    return file.read(stop - start)


def pick_records(file: BinaryIO, dtype: np.dtype[Any], indexes: Integers) -> Records:
    """The records with these rising indexes, from a file that is one array."""
    gaps = np.flatnonzero(np.diff(indexes) * dtype.itemsize > _NEARBY_BYTES) + 1
    picked = []
    for nearby in np.split(indexes, gaps):
        first, stop = int(nearby[0]), int(nearby[-1]) + 1
        data = read_range(file, first * dtype.itemsize, stop * dtype.itemsize)
        picked.append(np.frombuffer(data, dtype).take(nearby - first))
    return joined(picked)


def joined(pieces: list[Records]) -> Records:
    """`np.concatenate` would copy field by field."""
    return np.concatenate([each.view(np.uint8) for each in pieces]).view(pieces[0].dtype)


def records_of(dtype: np.dtype[Any], count: int, **fields: Any) -> Records:
    """A field that is not given is zero."""
    records = np.zeros(count, dtype)
    for name, values in fields.items():
        records[name] = values
    return records


def grouped(
    batches: Iterable[Records], remembered: int = 0
) -> Iterator[tuple[Records, Integers, Integers]]:
    """Groups a stream of records by their field `key`, and keeps their order within a group.

    For each batch, it gives sorted records, the indexes of the batch's own among them that are not
    first in their group, and the index of that first for each. Of earlier batches, a group has only
    its first record and its last `remembered`. So a key that comes a million times takes no memory.
    """
    earlier: list[Records] = []
    for batch in batches:
        records = joined([*earlier, batch])
        order = np.ascontiguousarray(records["key"]).argsort(kind="stable")
        records = records.take(order)
        is_first = np.append(True, records["key"][1:] != records["key"][:-1])
        repeats = np.flatnonzero(~is_first & (order >= len(records) - len(batch)))
        starts = np.flatnonzero(is_first)
        yield records, repeats, starts[starts.searchsorted(repeats) - 1]
        is_needed = is_first.copy()
        is_needed[len(records) - min(remembered, len(records)) :] = True
        for distance in range(1, remembered + 1):
            is_needed[:-distance] |= is_first[distance:]
        earlier = [records.compress(is_needed)]
