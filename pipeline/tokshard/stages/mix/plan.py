"""The plan of `tokshard mix`. Its tasks come in three rounds, which `__init__.py` explains."""

from collections.abc import Iterator, Mapping

import msgspec
import xxhash

from tokshard.base.counts import add_up
from tokshard.options.mix import Mix
from tokshard.output.manifest import InputFile, Manifest, Part, SourceShare
from tokshard.output.plan import Plan, Task
from tokshard.output.receipts import Receipt

_LEAST_TASK_TOKENS, _MOST_TASK_TOKENS = 1 << 22, 1 << 26
_USUAL_TASKS = 16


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
    reads: list[SourcePart]


class ScatterTask(Task, frozen=True, gc=False, kw_only=True):
    reads: list[SourcePart]


class GatherTask(Task, frozen=True, gc=False, kw_only=True):
    range: PartRange


class MixReceipt(Receipt, frozen=True, omit_defaults=True, gc=False):
    by_source: list[tuple[int, int]] = []
    """For a part, its documents and tokens from each source."""


class MixPlan(Plan, frozen=True, kw_only=True):
    stage, job_type, receipt_type = "mix", Mix, MixReceipt

    receipts: Mapping[str, MixReceipt]
    sources: list[PlannedSource]
    splits: list[str]
    """The first is "train"."""
    layout: Layout | None = None
    """None until the sources are measured."""
    is_gathered: bool = False
    """Whether all parts are finished, so that the scattered documents are needed no more."""

    def count_inputs(self) -> int:
        return len(self.sources)

    def tasks(self) -> list[Task]:
        common = [self.settings.digest(), self.kept, [each.fingerprint for each in self.sources]]
        digest = xxhash.xxh3_128_hexdigest(msgspec.json.encode([common, self.layout]))
        tasks: list[Task] = []
        kind, prefix = (ScatterTask, "scattered") if self.layout else (MeasureTask, "measured")
        for number, reads in enumerate(() if self.is_gathered else self.reads()):
            name, size = f"{prefix}-000000-{number:06}", _bytes_of(reads)
            tasks.append(kind(part=name, key=digest, size=size, prepares=True, reads=reads))
        number = 0
        for each in self.layout.parts if self.layout else ():
            name, split = f"part-{each.split:06}-{number:06}", self.splits[each.split]
            size = 4 * (each.stop - each.start)
            tasks.append(GatherTask(part=name, key=digest, size=size, split=split, range=each))
            number = 0 if each.is_last else number + 1
        return tasks

    def reads(self) -> Iterator[list[SourcePart]]:
        """The sources' parts, in stretches that are each one task's work."""
        tokens = sum(part.counts.tokens for source in self.sources for part in source.parts)
        target = min(max(tokens // _USUAL_TASKS, _LEAST_TASK_TOKENS), _MOST_TASK_TOKENS)
        reads: list[SourcePart] = []
        size = 0
        for index, source in enumerate(self.sources):
            document = 0
            for part in source.parts:
                reads.append(SourcePart(index, document, part))
                document += part.counts.rows_out
                if (size := size + part.counts.tokens + part.counts.rows_out) >= target:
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
            inputs=[
                InputFile(s.location, sum(f.bytes for p in s.parts for f in p.files), s.fingerprint)
                for s in self.sources
            ],
            parts=parts,
        )

    def shares(self, by_part: list[list[tuple[int, int]]]) -> dict[str, SourceShare]:
        """Adds up the documents and tokens that parts have from each source."""
        everything = sum(tokens for part in by_part for _, tokens in part)
        shares = {}
        for index, source in enumerate(self.sources):
            documents, tokens = (sum(part[index][at] for part in by_part) for at in (0, 1))
            available = self.layout.quotas[index].available_tokens if self.layout else 0
            shares[source.name] = SourceShare.of(documents, tokens, everything, available)
        return shares


def _bytes_of(reads: list[SourcePart]) -> int:
    return sum(4 * each.part.counts.tokens for each in reads)
