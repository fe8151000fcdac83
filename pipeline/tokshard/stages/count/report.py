"""Plans and runs a count, and lays its figures out."""

import math
import tempfile
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import pyarrow as pa
from msgspec.structs import astuple

from tokshard.base.counts import add_up
from tokshard.base.logs import collecting, warn
from tokshard.base.text_table import align, join
from tokshard.base.wording import one_line, percent, plural
from tokshard.options.count import Count
from tokshard.output.plan import Task
from tokshard.runner.dispatch import dispatch
from tokshard.runner.schedule import Schedule, raise_together
from tokshard.stages.count.work import Counted, CountWork, Figures, check_groups
from tokshard.stages.run.planner import Planner


class Group(Figures, kw_only=True):
    bytes_per_token: float
    unknown_share: float

    @classmethod
    def of(cls, figures: Iterable[Figures]) -> "Group":
        total = Figures()
        for each in figures:
            total.add(*astuple(each))
        tokens = max(total.tokens, 1)
        return cls(
            *astuple(total),
            bytes_per_token=total.text_bytes / tokens,
            unknown_share=total.unknown_tokens / tokens,
        )

    def cells(self) -> list[str]:
        return [
            f"{self.rows:,}",
            f"{self.tokens:,}",
            f"{self.bytes_per_token:.2f}",
            percent(self.unknown_share),
        ]


class TokenizerCount(Group, kw_only=True):
    dropped_characters: int
    rows_filtered: int
    rows_skipped: int
    by: dict[str, Group]


class CountReport(msgspec.Struct):
    tokenizers: dict[str, TokenizerCount]
    by: str | None
    warnings: list[str]

    def __str__(self) -> str:
        rows = [
            ["tokenizer", one_line(self.by or ""), "rows", "tokens", "bytes a token", "unknown"]
        ]
        for name, count in self.tokenizers.items():
            rows.append([one_line(name), "(all)" if self.by else "", *count.cells()])
            rows += (["", one_line(value), *group.cells()] for value, group in count.by.items())
        return "\n".join(join(align(rows, [column > 1 for column in range(len(rows[0]))])))


def count_report(options: dict[str, Any], tokenizers: Sequence[str]) -> CountReport:
    tokenizers = list(dict.fromkeys(tokenizers))
    with collecting() as warnings, tempfile.TemporaryDirectory(prefix="tokshard-") as scratch:
        whole: dict[str, Any] = {
            "truncation": False,
            "padding": "none",
            "columns": "input_ids",
            "keep_splits": False,
        }
        counts = [Count(**options, **whole, tokenizer=name) for name in tokenizers]
        results = _count_all(counts, scratch)
        figures = {
            n: _figures(n, each, counts[0]) for n, each in zip(tokenizers, results, strict=True)
        }
        return CountReport(figures, counts[0].by, warnings)


def _count_all(counts: list[Count], scratch: str) -> list[Counted]:
    planners = list(map(Planner, counts))
    pipelines = [planner.pipeline(planner.new_settings, pa.schema([])) for planner in planners]
    _, tasks = planners[0].propose(None, scratch)
    raise_together(planners[0].unreadable)
    totals = [Counted() for _ in counts]

    def on_done(task: Task, results: list[Counted]) -> None:
        for total, result in zip(totals, results, strict=True):
            for name, figures in result.groups.items():
                total.groups[name].add(*astuple(figures))
            total.tally.counts = add_up([total.tally.counts, result.tally.counts])
            total.first_bad_row = total.first_bad_row or result.first_bad_row
        check_groups(len(totals[0].groups), counts[0].by)

    schedule = Schedule(tasks, math.inf, on_done)
    dispatch(CountWork(counts[0], pipelines), schedule, counts[0])
    raise_together(schedule.failures)
    return totals


def _figures(name: str, counted: Counted, count: Count) -> TokenizerCount:
    counts = counted.tally.counts
    if counted.first_bad_row:
        warn(f"skipped {plural(counts.rows_skipped, 'bad row')}, such as {counted.first_bad_row}")
    if counts.dropped_characters:
        warn(
            f"{name} dropped {plural(counts.dropped_characters, 'character')} that it cannot spell."
        )
    largest_first = sorted(counted.groups.items(), key=lambda item: (-item[1].text_bytes, item[0]))
    return TokenizerCount(
        **msgspec.structs.asdict(Group.of(counted.groups.values())),
        dropped_characters=counts.dropped_characters,
        rows_filtered=counts.rows_filtered,
        rows_skipped=counts.rows_skipped,
        by={value: Group.of([figures]) for value, figures in largest_first if count.by},
    )
