"""Which files each task reads, where one round of the cleaning hands records to a later round.

Each *writer* may have records for each *reader*. If every reader looked into every writer's file,
the reads would grow with the square of the corpus. So in a large corpus, rounds of *relays* come
between the two. A relay merges a few neighbouring files, for one *group* of neighbouring readers.
With 10,000 writers and as many readers, 100 groups times 100 relays each read 100 files, and so
does each reader. That makes 2 million reads in place of 100 million.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import count


@dataclass(frozen=True)
class Route:
    """The writers are *level* 0, and the rounds of relays are the levels from 1 on.

    A level's files are numbered by their group, and within a group in the order of the writers.
    """

    writers: int
    readers: int
    most_ways: int

    @cached_property
    def last_level(self) -> int:
        return next(n for n in count() if self.most_ways ** (n + 1) >= self._fewer)

    def file_count(self, level: int) -> int:
        return -(-self.readers // self._readers_a_group(level)) * self._files_a_group(level)

    def group_of(self, level: int, file: int) -> range:
        """The readers whose records the file holds."""
        size = self._readers_a_group(level)
        first = file // self._files_a_group(level) * size
        return range(first, min(first + size, self.readers))

    def files_for(self, level: int, reader: int) -> range:
        size = self._files_a_group(level)
        first = reader // self._readers_a_group(level) * size
        return range(first, first + size)

    def merged_into(self, level: int, file: int) -> range:
        """The files of the level before that the relay which writes this file reads."""
        first = file % self._files_a_group(level) * self._ways
        return self.files_for(level - 1, self.group_of(level, file).start)[first:][: self._ways]

    @property
    def _fewer(self) -> int:
        return min(self.writers, self.readers)

    @cached_property
    def _ways(self) -> int:
        """A relay merges so many files, and each level divides a group so many ways."""
        return next(n for n in count(1) if n ** (self.last_level + 1) >= self._fewer)

    def _files_a_group(self, level: int) -> int:
        return -(-self.writers // int(self._ways**level))

    def _readers_a_group(self, level: int) -> int:
        smallest = -(-self.readers // int(self._ways**self.last_level))
        return smallest * int(self._ways ** (self.last_level - level))
