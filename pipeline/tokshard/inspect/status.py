"""`tokshard status`: how far an output is. It lists the parts, and reads none."""

from typing import Literal

import msgspec

from tokshard.base.counts import Counts, add_up
from tokshard.base.wording import byte_size, plural, some
from tokshard.inspect.outdated import changed_sources, remark_on
from tokshard.output.claims import running
from tokshard.output.ledger import Ledger
from tokshard.output.manifest import MANIFEST, Manifest
from tokshard.output.output import not_an_output
from tokshard.storage.folder import Folder


class StatusReport(Counts, kw_only=True):
    """The counts are those of the finished shards."""

    status: Literal["complete", "running", "incomplete", "outdated"]
    running: list[str]
    inputs: int
    shards_total: int
    shards_finished: int
    output_bytes: int
    changed_sources: list[str] = []
    """For a mix, the places that have changed since it was made."""

    def __str__(self) -> str:
        ranks = [name.replace("-", " ") for name in self.running if name.startswith("rank")]
        remark = f": {some(ranks)}" if ranks else ""
        if self.status == "incomplete":
            remark = ": run the job again to finish it"
        elif self.changed_sources:
            remark = f": {remark_on(self.changed_sources)}"
        return (
            f"{self.status}{remark}\n"
            f"{self.shards_finished:,} of {plural(self.shards_total, 'shard')} finished, "
            f"from {plural(self.inputs, 'input')}\n"
            f"{plural(self.rows_out, 'row')}, {plural(self.tokens, 'token')}, "
            f"{byte_size(self.output_bytes)}"
        )


def status_report(location: str) -> StatusReport:
    folder = Folder(location)
    runs = running(folder)
    ledger = Ledger(folder)
    if ledger.plan:
        inputs, shards = ledger.plan.count_inputs(), len(ledger.shards)
        receipts = ledger.finished(ledger.shards, reread=False).values()
        finished = [(receipt.part_files, receipt.counts) for receipt in receipts]
    elif manifest := Manifest.read(folder):  # a copy made without the .state folder
        inputs, shards = len(manifest.inputs), len(manifest.parts)
        finished = [(p.files, p.counts) for p in manifest.parts if ledger.has_sizes(p.files)]
    elif runs:  # a first run that is still planning
        inputs, shards, finished = 0, 0, []
    else:
        raise not_an_output(folder)
    complete = MANIFEST in folder.listing("") and len(finished) == shards
    changed = changed_sources(ledger.plan) if complete and not runs else []
    at_rest: Literal["outdated", "complete"] = "outdated" if changed else "complete"
    return StatusReport(
        **msgspec.structs.asdict(add_up(counts for _, counts in finished)),
        status="running" if runs else at_rest if complete else "incomplete",
        changed_sources=changed,
        running=runs,
        inputs=inputs,
        shards_total=shards,
        shards_finished=len(finished),
        output_bytes=sum(file.bytes for files, _ in finished for file in files),
    )
