"""The plan of `tokshard mix`. Its tasks come in rounds, which `__init__.py` explains."""

from collections.abc import Iterator, Mapping
from itertools import chain, count
from typing import Any

import msgspec
import xxhash
from msgspec.structs import replace

from tokshard.base.counts import add_up
from tokshard.base.part_formats import PART_FORMATS
from tokshard.options.mix import Mix
from tokshard.output.manifest import Contribution, Manifest, Part, ValueContribution
from tokshard.output.plan import Plan, Task
from tokshard.output.receipts import WrittenFile
from tokshard.stages.mix import passes
from tokshard.stages.mix.cleaning_plan import Cleaning, task_name
from tokshard.stages.mix.decisions import Form, Layout, PartRange, Phase, PlannedSource, Quota
from tokshard.stages.mix.tasks import (
    CleaningTask,
    GatherTask,
    JoinTask,
    MeasureTask,
    MixReceipt,
    RegroupTask,
    ScatterTask,
    SourcePart,
)

_LEAST_TASK_TOKENS, _MOST_TASK_TOKENS = 1 << 22, 1 << 26
_USUAL_TASKS = 16
_ROW_TOKENS_IN_CLEANING = 32
"""A task of the cleaning holds a verdict for each row, which weighs as much as so many tokens."""
_TEMPORARY_FORMAT = 3
"""Raise it when the files of `buckets.py` change. A half-done mix then scatters anew."""


class MixPlan(Plan, frozen=True, kw_only=True):
    stage, job_type, receipt_type = "mix", Mix, MixReceipt

    receipts: Mapping[str, MixReceipt]
    sources: list[PlannedSource]
    splits: list[str]
    """The first is "train"."""
    phases: list[Phase] = []
    """The sets of `--after`, from the first on."""
    cleaning: Cleaning | None = None
    """None if no document can be removed."""
    layout: Layout | None = None
    """None until the sources are measured and cleaned."""
    checked: dict[str, str] = {}
    """Those of the receipts of measuring. While a stamp holds, its file needs no second check."""
    passes: list[int] = msgspec.field(default_factory=lambda: [0])
    """Those of `all_passes` whose files are being written, or are still needed."""
    is_gathered: bool = False
    """Whether all parts are finished, so that the scattered documents are needed no more."""
    refusal: str | None = None
    """Why the measured sources cannot give the set. One rank finds that out for all."""

    @property
    def form(self) -> Form:
        return Form.of(self.settings.options, self.settings.token_ids)

    @property
    def has_tags(self) -> bool:
        return bool(self.phases or self.settings.options.get("balance"))

    def count_inputs(self) -> int:
        return len(self.sources)

    def tasks(self) -> list[Task]:
        stretches = list(self.reads())
        tasks = list(self._tasks_before_layout(self._key(None), stretches))
        if self.layout is None:
            return tasks
        if not self.is_gathered:
            every_pass = self.all_passes()
            tasks += (task for n in self.passes if n < len(every_pass) for task in every_pass[n])
        key, pieces = self._key(self.layout), self._pieces()
        for index, (name, each) in enumerate(self._named_parts()):
            common: dict[str, Any] = {"part": name, "key": key, "split": self.splits[each.split]}
            common["size"] = 4 * (each.stop - each.start)
            if pieces:
                tasks.append(JoinTask(**common, pieces=[name for name, _ in pieces[index]]))
            else:
                tasks.append(GatherTask(**common, range=each))
        return tasks

    def all_passes(self) -> list[list[Task]]:
        """The tasks between the layout and the parts. Each pass reads what the one before wrote."""
        assert self.layout
        buckets = len(self.layout.bucket_cells)
        # A section that is not shuffled has documents for only a few buckets.
        sizes = passes.group_sizes(buckets) if self.settings.options["shuffle"] else [1]
        key = self._key([self.layout, sizes, _TEMPORARY_FORMAT])
        common: dict[str, Any] = {"key": key, "prepares": True}

        def scattering() -> Iterator[Task]:
            for number, reads in enumerate(self.reads()):
                name, size = f"grouped-000000-{number:06}", _bytes_of(reads)
                yield ScatterTask(**common, part=name, size=size, reads=reads, group_size=sizes[0])

        def regrouping(number: int) -> Iterator[Task]:
            names = (f"grouped-{number:06}-{task:06}" for task in count())
            for group, first in enumerate(range(0, buckets, sizes[number - 1])):
                lots = -(-min(sizes[number - 1], buckets - first) // passes.BUCKETS_A_TASK)
                for lot in range(lots):
                    yield RegroupTask(
                        **common,
                        part=next(names),
                        size=passes.SECTION_BYTES,
                        group=group,
                        lot=(lot, lots),
                        group_size=sizes[number],
                    )

        every_pass = [[*scattering()], *([*regrouping(n)] for n in range(1, len(sizes)))]
        pieces: list[Task] = [
            GatherTask(**common, part=name, size=passes.SECTION_BYTES, range=each)
            for name, each in chain(*self._pieces())
        ]
        return [*every_pass, pieces] if pieces else every_pass

    def _key(self, progress: object) -> str:
        fingerprints = [each.fingerprint for each in self.sources]
        common: list[object] = [self.settings.digest(), self.kept, fingerprints]
        common += [self.cleaning.rules()] if self.cleaning else []
        common += [phase.content() for phase in self.phases]
        return xxhash.xxh3_128_hexdigest(msgspec.json.encode([common, progress]))

    def _named_parts(self) -> Iterator[tuple[str, PartRange]]:
        number = 0
        for each in self.layout.parts if self.layout else ():
            yield f"part-{each.split:06}-{number:06}", each
            number = 0 if each.is_last else number + 1

    def _pieces(self) -> list[list[tuple[str, PartRange]]]:
        """For each part, its pieces and their names. Empty if the parts are gathered whole."""
        parts = self.layout.parts if self.layout else []
        largest = max((each.stop_bucket - each.first_bucket for each in parts), default=0)
        step = passes.piece_size(largest)
        if not (step and PART_FORMATS[self.settings.format].prefers_one_part):
            return []
        return [
            [
                (
                    f"piece-{index:06}-{first:06}",
                    replace(
                        each, first_bucket=first, stop_bucket=min(first + step, each.stop_bucket)
                    ),
                )
                for first in range(each.first_bucket, each.stop_bucket, step)
            ]
            for index, each in enumerate(parts)
        ]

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

    def checked_stamps(self) -> dict[str, str]:
        """Until the set is laid out, they stand in the receipts of the measuring."""
        measured = (each.checked for each in self.receipts.values())
        return self.checked | {url: stamp for each in measured for url, stamp in each.items()}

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
                size += part.counts.tokens + row_tokens * part.counts.rows_out
                if size >= target:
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
            sources=self.contributions([part.by_source for part in parts if part.split == "train"]),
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

    def contributions(self, by_part: list[list[tuple[int, int]]]) -> dict[str, Contribution]:
        """Adds up the documents and tokens that parts have from each source."""
        everything = sum(tokens for part in by_part for _, tokens in part)
        contributions = {}
        for index, source in enumerate(self.sources):
            documents, tokens = (sum(part[index][at] for part in by_part) for at in (0, 1))
            quota = self.layout.quotas[index] if self.layout else Quota(0, 0, 0)
            own = Contribution.of(documents, tokens, everything, quota.available_tokens)
            by_value = {
                value: ValueContribution.of(each.tokens, quota.tokens, each.available_tokens)
                for value, each in quota.by_value.items()
            }
            contributions[source.name] = replace(own, by=by_value)
        for receipt in self._listings():
            for index, reason, documents, tokens in receipt.losses:
                name = self.sources[index].name
                contributions[name] = contributions[name].with_loss(reason, documents, tokens)
        return contributions


def _bytes_of(reads: list[SourcePart]) -> int:
    return sum(4 * each.part.counts.tokens for each in reads)
