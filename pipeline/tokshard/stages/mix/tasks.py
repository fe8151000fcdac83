"""The kinds of task that a mix has, and their receipt."""

import msgspec

from tokshard.output.manifest import Part
from tokshard.output.plan import Task
from tokshard.output.receipts import SIDECARS, Receipt
from tokshard.stages.mix.cleaning_plan import Step
from tokshard.stages.mix.decisions import PartRange


class SourcePart(msgspec.Struct, frozen=True):
    source: int
    first_document: int
    """Counted over all the source's parts."""
    part: Part


class MeasureTask(Task, frozen=True, gc=False, kw_only=True):
    number: int
    reads: list[SourcePart]


class CleaningTask(Task, frozen=True, gc=False, kw_only=True):
    step: Step
    number: int
    """That of its stretch, or of its sector of the keys."""
    repeat: int
    reads: list[SourcePart]
    """Empty unless it signs."""


class ScatterTask(Task, frozen=True, gc=False, kw_only=True):
    reads: list[SourcePart]
    group_size: int
    """The buckets in each group that it writes."""


class RegroupTask(Task, frozen=True, gc=False, kw_only=True):
    """Divides one group of the pass before into smaller groups."""

    group: int
    lot: tuple[int, int]
    """It takes the Nth of so many equal lots of the files that hold the group."""
    group_size: int


class GatherTask(Task, frozen=True, gc=False, kw_only=True):
    """Writes a part or, if it only prepares, a *piece* of a part: some of its buckets."""

    range: PartRange


class JoinTask(Task, frozen=True, gc=False, kw_only=True):
    """Writes a part that is too large for one worker to gather, by copying its pieces."""

    pieces: list[str]


class MixReceipt(Receipt, frozen=True, omit_defaults=True, gc=False):
    by_source: list[tuple[int, int]] = []
    """For a part, its documents and tokens from each source."""
    checked: dict[str, str] = {}
    """For a task that measures: the stamp of each file that it has found whole, by its URL."""
    groups: list[tuple[int, int]] = []
    """For a file of scattered documents, some ranges that hold all its groups."""
    undecided: int = 0
    """For a task that settles near copies, the documents that must wait for another round."""
    losses: list[tuple[int, str, int, int]] = []
    """For a file of `removed/`: each source and reason, with its documents and tokens."""


def temporary_path(task_name: str) -> str:
    return f"{SIDECARS}/{task_name}.tmp"
