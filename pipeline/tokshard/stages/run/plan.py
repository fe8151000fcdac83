"""The plan of `tokshard run`: its inputs, and the shards that they are divided or gathered into."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import msgspec
import xxhash

from tokshard.base.counts import add_up
from tokshard.base.part_formats import PART_FORMATS
from tokshard.base.rows import BadRow
from tokshard.base.wording import plural
from tokshard.inputs.model import Shard, Survey
from tokshard.options.job import FIELDS, LEAST_SHARD_BYTES, Job
from tokshard.output.manifest import SKIPPED_ROWS, InputFile, Manifest, Part
from tokshard.output.plan import Plan, Task
from tokshard.output.private import public_names
from tokshard.output.receipts import Receipt
from tokshard.stages.run import skipped
from tokshard.storage.base import FileInfo
from tokshard.storage.folder import STATE, Folder


class PlannedInput(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """An input. It keeps its number, and so its parts' names, whatever happens to the others."""

    number: int
    input: FileInfo
    survey: Survey
    bundle: int | None = None
    """Small inputs that have the same value here are read by one task, into one part."""
    split: str = "train"
    named_split: str | None = None
    """The split that its name or its dataset gives it, if that is not the one that it goes to."""


class ShardTask(Task, frozen=True, gc=False, kw_only=True):
    shards: list[Shard]
    """One range of a file, or the whole of each file of a bundle."""

    def __str__(self) -> str:
        first = self.shards[0]
        if len(self.shards) > 1:
            where = f"and {plural(len(self.shards) - 1, 'more file')}"
        elif first.extent.portion and not first.extent.first_row:
            where = f"from byte {first.extent.portion[0]:,} of its text"
        else:
            where = f"from row {first.extent.first_row:,}"
        return f"{first.input.name} {where} ({self.part})"


class ShardReceipt(Receipt, frozen=True, omit_defaults=True, gc=False):
    skipped: list[BadRow] = []
    """The first skipped rows. If there are more, a sidecar lists them all."""
    examples: dict[str, str] = {}
    rows_by_file: list[int] = []
    """For a shard of several files, the output rows of each."""
    counts_by_file: dict[str, list[int]] = {}
    """For such a shard, the counts by which each input is judged, unless there is no need."""
    lost_characters: dict[str, tuple[int, str]] = {}
    """See `Tally.lost_characters`."""
    rechecked_for: str = ""
    """The digest of later settings that are known to give the same rows."""


class RunPlan(Plan, frozen=True, kw_only=True):
    stage, job_type, receipt_type = "run", Job, ShardReceipt

    receipts: Mapping[str, ShardReceipt]
    inputs: list[PlannedInput] = msgspec.field(name="entries")
    """In the order of their numbers."""
    kept_defaults: dict[str, Any] = {}
    """What options come to that a job leaves out, if an earlier release began the output."""
    least_shard_bytes: int = LEAST_SHARD_BYTES
    """For new inputs. It grows with the corpus and never falls, which would undo bundles."""

    def parts(self) -> Iterator[tuple[str, list[int], list[Shard]]]:
        """Each part's name, the indexes of its inputs, and its shards."""
        bundles: dict[int | None, list[int]] = {}
        for index, each in enumerate(self.inputs):
            if each.bundle is not None:
                bundles.setdefault(each.bundle, []).append(index)
        for index, each in enumerate(self.inputs):
            if each.bundle is None:
                for place, shard in enumerate(each.survey.shards):
                    yield f"part-{each.number:06}-{place:06}", [index], [shard]
            elif (members := bundles[each.bundle])[0] == index:
                shards = [self.inputs[member].survey.shards[0] for member in members]
                yield f"part-{each.number:06}-000000", members, shards

    def job(self, output: str) -> Job:
        """The job that began the output, as far as it shapes the rows."""
        known = {name: value for name, value in self.settings.options.items() if name in FIELDS}
        if self.settings.chat and not self.settings.chat.templates:
            known["chat_template"] = "none"
        if self.settings.chat and not self.settings.resolved:  # as earlier releases rendered it
            known |= {"system_column": "", "history_column": "", "dropped_content": "allow"}
        return Job(inputs=(output,), tokenizer=self.settings.tokenizer, output=output, **known)

    def skipped_rows(self, folder: Folder) -> Iterator[BadRow]:
        """The rows that finished shards left out, under their inputs' present names."""
        for part, _, shards in self.parts():
            if (receipt := self.receipts.get(part)) and receipt.skipped:
                names = [shard.input.name for shard in shards]
                yield from skipped.of_part(folder, part, receipt.files, receipt.skipped, names)

    def lost_characters(self) -> dict[str, tuple[int, str]]:
        """Those of all the finished shards' samples, the commonest first."""
        found: dict[str, tuple[int, str]] = {}
        for _, receipt in sorted(self.receipts.items()):
            for character, (count, example) in receipt.lost_characters.items():
                before, first_example = found.get(character, (0, example))
                found[character] = before + count, first_example
        return dict(sorted(found.items(), key=lambda item: -item[1][0]))

    def lists(self, folder: Folder) -> dict[str, Callable[[], Iterable[bytes]]]:
        if not any(receipt.skipped for receipt in self.receipts.values()):
            return {}
        names = [each.input.name for each in self.inputs]
        files = dict(zip(names, public_names(names), strict=True))
        public = partial(skipped.as_published, files, self.settings.options)
        return {
            f"{STATE}/{SKIPPED_ROWS}": lambda: skipped.list_content(self.skipped_rows(folder)),
            SKIPPED_ROWS: lambda: skipped.list_content(map(public, self.skipped_rows(folder))),
        }

    def count_inputs(self) -> int:
        return len(self.inputs)

    def tasks(self) -> list[Task]:
        common = self.settings.digest() + xxhash.xxh3_128_hexdigest(self.kept)
        columns = self.settings.options.get("columns") or ()
        index_columns = PART_FORMATS[self.settings.format].index_columns
        writes_names = "source_file" in (*columns, *index_columns)
        tasks: list[Task] = []
        for part, indexes, shards in self.parts():
            split = self.inputs[indexes[0]].split
            content = [f"{each.key} {each.input.name if writes_names else ''}" for each in shards]
            content += [] if split == "train" else [split]
            task = ShardTask(
                part=part,
                key=xxhash.xxh3_128_hexdigest((common + "\n".join(content)).encode()),
                size=sum(shard.extent.text_bytes for shard in shards),
                split=split,
                inputs=tuple(shard.input.name for shard in shards),
                stream=shards[0].stream,
                shards=shards,
            )
            tasks.append(task)
        return tasks

    def manifest(self, finished: Mapping[str, ShardReceipt]) -> Manifest:
        parts = []
        rows_so_far: Counter[int] = Counter()
        for name, indexes, shards in self.parts():
            if receipt := finished.get(name):
                first = indexes[0]
                part = Part(
                    name=name,
                    input=first,
                    # In a stream, only the shards before it can tell at which row a shard starts.
                    first_row=shards[0].extent.first_row or rows_so_far[first],
                    files=receipt.part_files,
                    counts=receipt.counts,
                    inputs=indexes if len(indexes) > 1 else [],
                    rows_by_input=receipt.rows_by_file,
                    split=self.inputs[first].split,
                )
                parts.append(part)
                rows_so_far[first] += receipt.counts.rows_in
        return Manifest(
            format_version=self.format_version,
            settings=self.settings,
            counts=add_up(part.counts for part in parts),
            inputs=[
                InputFile(e.input.name, e.input.size, e.survey.fingerprint) for e in self.inputs
            ],
            parts=parts,
        )
