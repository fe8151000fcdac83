"""The plan of `tokshard mix`. Its tasks come in three rounds, which `__init__.py` explains."""

from collections.abc import Iterator, Mapping

import msgspec
import xxhash

from tokshard.base.counts import add_up
from tokshard.options.mix import Mix
from tokshard.output.manifest import InputFile, Manifest, Part, SourceShare
from tokshard.output.plan import Plan, Task
from tokshard.output.receipts import Receipt, WrittenFile
from tokshard.stages.mix.cleaning_plan import Cleaning, Step, task_name

_LEAST_TASK_TOKENS, _MOST_TASK_TOKENS = 1 << 22, 1 << 26
_USUAL_TASKS = 16
_ROW_TOKENS_IN_CLEANING = 32
"""A task of the cleaning holds a verdict for each row, which weighs as much as so many tokens."""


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


class Quota(msgspec.Struct, frozen=True):
    """Which of a source's training documents are taken, and how often."""

    available_tokens: int
    whole_epochs: int
    choice_limit: int
    """A document comes once more if its choice key is below this."""


class PartRange(msgspec.Struct, frozen=True):
    """The tokens of a part, counted from the start of its split, and the buckets that hold them."""

    split: int
    start: int
    stop: int
    is_last: bool
    first_bucket: int
    stop_bucket: int


class Layout(msgspec.Struct, frozen=True):
    """Where every document goes. It is a few numbers for each part, and none for a document."""

    quotas: list[Quota]
    cell_bits: int
    bucket_cells: list[int]
    """Each bucket's first cell."""
    bucket_starts: list[int]
    """Each bucket's first token, counted from the start of its split."""
    parts: list[PartRange]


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
    """That of its stretch, or of its share of the keys."""
    repeat: int
    reads: list[SourcePart]
    """Empty unless it signs."""


class ScatterTask(Task, frozen=True, gc=False, kw_only=True):
    reads: list[SourcePart]


class GatherTask(Task, frozen=True, gc=False, kw_only=True):
    range: PartRange


class MixReceipt(Receipt, frozen=True, omit_defaults=True, gc=False):
    by_source: list[tuple[int, int]] = []
    """For a part, its documents and tokens from each source."""
    undecided: int = 0
    """For a task that settles near copies, the documents that must wait for another round."""
    losses: list[tuple[int, str, int, int]] = []
    """For a file of `removed/`: each source and reason, with its documents and tokens."""


class MixPlan(Plan, frozen=True, kw_only=True):
    stage, job_type, receipt_type = "mix", Mix, MixReceipt

    receipts: Mapping[str, MixReceipt]
    sources: list[PlannedSource]
    splits: list[str]
    """The first is "train"."""
    cleaning: Cleaning | None = None
    """None if no document can be removed."""
    layout: Layout | None = None
    """None until the sources are measured and cleaned."""
    is_gathered: bool = False
    """Whether all parts are finished, so that the scattered documents are needed no more."""

    def count_inputs(self) -> int:
        return len(self.sources)

    def tasks(self) -> list[Task]:
        common = [self.settings.digest(), self.kept, [each.fingerprint for each in self.sources]]
        common += [self.cleaning.rules()] if self.cleaning else []
        before_layout, digest = (
            xxhash.xxh3_128_hexdigest(msgspec.json.encode([common, layout]))
            for layout in (None, self.layout)
        )
        stretches = list(self.reads())
        tasks = list(self._tasks_before_layout(before_layout, stretches))
        for number, reads in enumerate(stretches if self.layout and not self.is_gathered else ()):
            name, size = f"scattered-000000-{number:06}", _bytes_of(reads)
            tasks.append(ScatterTask(part=name, key=digest, size=size, prepares=True, reads=reads))
        number = 0
        for each in self.layout.parts if self.layout else ():
            name, split = f"part-{each.split:06}-{number:06}", self.splits[each.split]
            size = 4 * (each.stop - each.start)
            tasks.append(GatherTask(part=name, key=digest, size=size, split=split, range=each))
            number = 0 if each.is_last else number + 1
        return tasks

    def _tasks_before_layout(self, key: str, stretches: list[list[SourcePart]]) -> Iterator[Task]:
        """Those whose files are still needed."""
        rounds = self.cleaning.rounds if self.cleaning else []
        for number, reads in enumerate(stretches if not self.layout or len(rounds) > 1 else ()):
            name, size = task_name("measured", number), _bytes_of(reads)
            yield MeasureTask(
                part=name, key=key, size=size, prepares=True, number=number, reads=reads
            )
        for each in rounds:
            for number in each.numbers:
                reads = stretches[number] if each.step == "signed" else []
                yield CleaningTask(
                    part=task_name(each.step, number, each.repeat),
                    key=key,
                    size=_bytes_of(reads) or 1,
                    prepares=True,
                    step=each.step,
                    number=number,
                    repeat=each.repeat,
                    reads=reads,
                )

    def reads(self) -> Iterator[list[SourcePart]]:
        """The sources' parts, in stretches that are each one task's work."""
        tokens = sum(part.counts.tokens for source in self.sources for part in source.parts)
        target = min(max(tokens // _USUAL_TASKS, _LEAST_TASK_TOKENS), _MOST_TASK_TOKENS)
        row_tokens = _ROW_TOKENS_IN_CLEANING if self.cleaning else 1
        reads: list[SourcePart] = []
        size = 0
        for index, source in enumerate(self.sources):
            document = 0
            for part in source.parts:
                reads.append(SourcePart(index, document, part))
                document += part.counts.rows_out
                if (
                    size := size + part.counts.tokens + row_tokens * part.counts.rows_out
                ) >= target:
                    yield reads
                    reads, size = [], 0
        if reads:
            yield reads

    def manifest(self, finished: Mapping[str, MixReceipt]) -> Manifest:
        parts = [
            Part(t.part, 0, 0, r.part_files, r.counts, split=t.split, by_source=r.by_source)
            for t in self.tasks()
            if not t.prepares and (r := finished.get(t.part))
        ]
        return Manifest(
            format_version=self.format_version,
            settings=self.settings,
            counts=add_up(part.counts for part in parts),
            sources=self.shares([part.by_source for part in parts if part.split == "train"]),
            inputs=[source.as_input() for source in self.sources],
            parts=parts,
            benchmarks={b.name: b.input for b in self.cleaning.benchmarks} if self.cleaning else {},
            removed=self.removed_files(),
        )

    def removed_files(self) -> list[WrittenFile]:
        return [file for receipt in self._listings() for file in receipt.files]

    def _listings(self) -> list[MixReceipt]:
        """The receipts of the tasks that write `removed/`. Every rank's summary counts them all."""
        return [
            self.receipts[name] for name in sorted(self.receipts) if name.startswith("removed-")
        ]

    def shares(self, by_part: list[list[tuple[int, int]]]) -> dict[str, SourceShare]:
        """Adds up the documents and tokens that parts have from each source."""
        everything = sum(tokens for part in by_part for _, tokens in part)
        shares = {}
        for index, source in enumerate(self.sources):
            documents, tokens = (sum(part[index][at] for part in by_part) for at in (0, 1))
            available = self.layout.quotas[index].available_tokens if self.layout else 0
            shares[source.name] = SourceShare.of(documents, tokens, everything, available)
        for receipt in self._listings():
            for index, reason, documents, tokens in receipt.losses:
                name = self.sources[index].name
                shares[name] = shares[name].with_loss(reason, documents, tokens)
        return shares


def _bytes_of(reads: list[SourcePart]) -> int:
    return sum(4 * each.part.counts.tokens for each in reads)
