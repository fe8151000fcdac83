"""A stage and a kind of example that tokshard does not have, added as the manual says."""

from typing import Annotated

import pyarrow as pa
import pyarrow.compute as pc

from tokshard import Job
from tokshard.base.contents import Contents
from tokshard.base.counts import add_up
from tokshard.base.rows import Passage
from tokshard.inputs.wanted import Wanted
from tokshard.options.common import FinishingOptions
from tokshard.options.declaring import INPUT, Option
from tokshard.output.formats import sink_for
from tokshard.output.manifest import InputFile, Manifest, Part
from tokshard.output.output import Output
from tokshard.output.plan import Plan, Task
from tokshard.output.receipts import Receipt
from tokshard.output.settings import Settings
from tokshard.runner.stage import Stage
from tokshard.runner.work import OutputWork
from tokshard.shaping.kind import Composer, Kind


class EchoJob(Job, frozen=True, kw_only=True):
    echo_column: Annotated[str | None, Option(INPUT, "A text to say twice.", shapes=True)] = None


class Echo(Kind, Composer):
    """A text, and as its target the same text twice."""

    name = "echo"
    chosen_by = ("echo_column",)

    def reads(self):
        return [Wanted(self.options.echo_column, "--echo-column", "text", "every file")]

    def composer(self, tokenizer, chat):
        return self

    def compose(self, rows, tally, on_bad_row):
        text = rows.columns[self.options.echo_column]
        twice = pc.binary_join_element_wise(text, text, pa.scalar(" ", text.type))
        return rows.as_rows(Passage([text]), labels=Passage([twice]))

    def labels(self):
        return "target"

    def further(self):
        return {"labels": Twice(self.options)}


class Twice(Echo):
    def further(self):
        return {}


class Reverse(FinishingOptions, frozen=True, kw_only=True):
    """Writes the rows of an earlier output backwards."""

    source: Annotated[str, Option(INPUT, "An output of run.")]


class ReverseReceipt(Receipt, frozen=True):
    longest: int = 0


class ReversePlan(Plan, frozen=True, kw_only=True):
    stage, job_type, receipt_type = "reverse", Reverse, ReverseReceipt

    receipts: dict[str, ReverseReceipt]
    checksums: dict[str, str]

    def tasks(self):
        return [Task(part=part, key=key, size=1) for part, key in self.checksums.items()]

    def count_inputs(self):
        return 1

    def manifest(self, finished):
        parts = [Part(name, 0, 0, r.part_files, r.counts) for name, r in sorted(finished.items())]
        counts = add_up(part.counts for part in parts)
        inputs = [InputFile("source", 0, "")]
        return Manifest(settings=self.settings, counts=counts, inputs=inputs, parts=parts)


class ReverseWork(OutputWork):
    receipt_type = ReverseReceipt

    def __init__(self, folder, permit, source):
        super().__init__(folder, permit)
        self.source = source

    def fill(self, task, written):
        (part,) = (each for each in self.source.parts() if each.name == task.part)
        rows = [ids[::-1] for batch in self.source.read(part) for ids in batch[0].to_pylist()]
        batch = pa.record_batch({"input_ids": pa.array(rows, pa.list_(pa.int32()))})
        self.write_part(written, sink_for("parquet"), [batch], batch.schema)
        written.tally.counts, written.details = part.counts, {"longest": max(map(len, rows))}


class Reversing(Stage):
    def __init__(self, job):
        self.job, self.source = job, Output.open(job.source)

    def tokenizer_file(self):
        return self.source.tokenizer_file()

    def propose(self, ledger, scratch, deadline):
        contents = Contents(
            kind="text",
            labels=None,
            columns=["input_ids"],
            kept=[],
            padding=None,
            packed=False,
            offset_unit="char",
        )
        fields = {
            "settings": Settings.of("reverse", self.job, self.tokenizer_file(), contents, {}),
            "kept": bytes(pa.schema([]).serialize()),
            "checksums": {part.name: part.files[0].xxh3_128 for part in self.source.parts()},
        }
        tasks = ReversePlan(**fields, receipts={}).tasks()
        return ReversePlan(**fields, receipts=ledger.finished(tasks)), tasks

    def work(self, folder, plan, permit):
        return ReverseWork(folder, permit, self.source)

    def judge(self, folder, plan, counts, *, whole):
        self.longest = max(receipt.longest for receipt in plan.receipts.values())
