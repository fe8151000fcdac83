"""What a mix reports when it ends."""

from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from tokshard.base.counts import add_up
from tokshard.base.wording import percent, plural
from tokshard.runner.summary import Summary
from tokshard.stages.mix.plan import MixPlan
from tokshard.stages.mix.tasks import MixReceipt


class MixSummary(Summary, kw_only=True):
    documents_removed: int = 0
    splits: dict[str, dict[str, int]] = {}
    """The documents, rows and tokens of each."""
    sources: dict[str, dict[str, Any]] = {}
    """What each source gives to the training split, and what it has lost to the cleaning."""

    def closing_lines(self) -> list[str]:
        splits = [
            f"split {name}: {plural(each['documents'], 'document')} in "
            f"{plural(each['rows'], 'row')}, {plural(each['tokens'], 'token')}"
            for name, each in self.splits.items()
            if len(self.splits) > 1
        ]
        sources = [
            f"{name}: {plural(each['documents'], 'document')}, "
            f"{plural(each['tokens'], 'token')} ({percent(each['share'])}), "
            f"{each['epochs']:.3g} epochs{_losses(each['removed_by_reason'])}"
            for name, each in self.sources.items()
        ]
        return [*super().closing_lines(), *splits, *sources]


def _losses(by_reason: dict[str, int]) -> str:
    listed = ", ".join(f"{count:,} {reason}" for reason, count in by_reason.items())
    return listed and f"; removed: {listed}"


def summary_of(
    summary: Summary, plan: MixPlan | None, receipts: dict[str, MixReceipt]
) -> MixSummary:
    if plan is None:
        return MixSummary(**asdict(summary))
    manifest = plan.manifest(receipts)
    totals = {
        split: add_up(part.counts for part in manifest.parts if part.split == split)
        for split in plan.splits
    }
    if plan.layout:
        summary = replace(summary, rows_without_loss=plan.layout.rows_without_loss)
    return MixSummary(
        **asdict(summary),
        documents_removed=sum(own.removed for own in manifest.sources.values()),
        splits={
            split: {"documents": each.rows_in, "rows": each.rows_out, "tokens": each.tokens}
            for split, each in totals.items()
        },
        sources={
            name: asdict(own) | {"by": msgspec.to_builtins(own.by)}
            for name, own in manifest.sources.items()
        },
    )
