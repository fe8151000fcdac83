"""`tokshard stats`: what an output holds, in all and by the values of a column.

The totals are the manifest's. The parts are read only for the rows' lengths and groups.
"""

from collections import defaultdict
from typing import Any

import msgspec

from tokshard.base.text_table import align, join
from tokshard.base.wording import one_line, percent
from tokshard.inspect.lengths import Bin, bars, histogram, percentiles
from tokshard.inspect.tally import PartReader, Totals
from tokshard.output.output import Output
from tokshard.output.removed import REASONS
from tokshard.stages.count.work import check_groups


class Stats(msgspec.Struct, kw_only=True):
    """A share or a ratio is None where the output does not tell."""

    rows: int
    tokens: int
    bytes_per_token: float | None
    truncated_share: float | None
    padded_share: float | None
    unknown_share: float | None
    loss_share: float | None
    length_percentiles: dict[str, int]
    length_histogram: list[Bin]

    def cells(self) -> dict[str, str]:
        shares = {
            "rows truncated": self.truncated_share,
            "padding": self.padded_share,
            "unknown": self.unknown_share,
        }
        shares |= {} if self.loss_share is None else {"with loss": self.loss_share}
        return {
            "rows": f"{self.rows:,}",
            "tokens": f"{self.tokens:,}",
            "bytes a token": "-" if self.bytes_per_token is None else f"{self.bytes_per_token:.2f}",
            **{name: "-" if share is None else percent(share) for name, share in shares.items()},
        }


class StatsReport(Stats, kw_only=True):
    complete: bool
    dropped_characters: int
    lengths_include_padding: bool
    """True if rows are padded, and no column says how much."""
    by: str | None
    groups: dict[str, Stats]
    sources: dict[str, dict[str, Any]]
    """For a mix: what each source gives to the training split, and what it has lost."""

    def __str__(self) -> str:
        totals = self.cells() | {"dropped characters": f"{self.dropped_characters:,}"}
        lines = [] if self.complete else ["The output is incomplete: this is what it has so far."]
        lines += join(align(list(totals.items()), [False, True]))
        if self.length_histogram:
            padded = ", with padding" if self.lengths_include_padding else ""
            ranks = ", ".join(f"{name} {n:,}" for name, n in self.length_percentiles.items())
            lines += ["", f"tokens a row{padded}: {ranks}"]
            lines += join(align(bars(self.length_histogram), [True, True, False]))
        if self.sources:
            rows = [["source", "documents", "tokens", "share", "epochs"]]
            for name, each in self.sources.items():
                figures = [f"{each['documents']:,}", f"{each['tokens']:,}", percent(each["share"])]
                rows.append([one_line(name), *figures, f"{each['epochs']:.3g}"])
            lines += ["", "the training split:", *join(align(rows, [False, *[True] * 4]))]
        if any(each["removed"] for each in self.sources.values()):
            rows = [["source", "documents", "tokens", *REASONS]]
            for name, each in self.sources.items():
                by_reason = (each["removed_by_reason"].get(reason, 0) for reason in REASONS)
                counts = (each["removed"], each["removed_tokens"], *by_reason)
                rows.append([one_line(name), *(f"{count:,}" for count in counts)])
            lines += ["", "removed:", *join(align(rows, [False, *[True] * 6]))]
        if self.by is not None and self.groups:
            ranks_shown = ("p50", "p99")
            rows = [[one_line(self.by), *self.cells(), *ranks_shown]]
            for value, group in self.groups.items():
                lengths = (f"{group.length_percentiles.get(name, 0):,}" for name in ranks_shown)
                rows.append([one_line(value), *group.cells().values(), *lengths])
            lines += ["", *join(align(rows, [column > 0 for column in range(len(rows[0]))]))]
        return "\n".join(lines)


def stats_report(location: str, by: str | None = None) -> StatsReport:
    output = Output.open(location)
    whole = Totals(output.manifest.counts)
    groups: dict[str, Totals] = defaultdict(Totals)
    padding_is_hidden = False
    if output.parts():
        reader = PartReader(output, by)
        padding_is_hidden = reader.padding_is_hidden
        for part in output.parts():
            for value, tally in reader.tally(part).items():
                whole.rows_by_length.update(tally.rows_by_length)
                groups[value].add(tally)
            check_groups(len(groups), by)
    largest_first = sorted(groups.items(), key=lambda item: -item[1].counts.tokens)
    return StatsReport(
        **msgspec.structs.asdict(_stats(whole, output)),
        complete=output.complete,
        dropped_characters=whole.counts.dropped_characters,
        lengths_include_padding=padding_is_hidden,
        by=by,
        sources={name: msgspec.structs.asdict(s) for name, s in output.manifest.sources.items()},
        groups={value: _stats(tally, output) for value, tally in largest_first if by},
    )


def _stats(tally: Totals, output: Output) -> Stats:
    counts, has_loss = tally.counts, output.manifest.counts.loss_tokens > 0

    def ratio(name: str, whole: int) -> float | None:
        is_missing = name in tally.missing or (name == "text_bytes" and output.is_mix)
        return None if is_missing else getattr(counts, name) / max(whole, 1)

    return Stats(
        rows=counts.rows_out,
        tokens=counts.tokens,
        bytes_per_token=ratio("text_bytes", counts.tokens + counts.truncated_tokens),
        truncated_share=ratio("rows_truncated", counts.rows_tokenized),
        padded_share=ratio("padding_tokens", counts.tokens + counts.padding_tokens),
        unknown_share=ratio("unknown_tokens", counts.tokens),
        loss_share=ratio("loss_tokens", counts.tokens) if has_loss else None,
        length_percentiles=percentiles(tally.rows_by_length),
        length_histogram=histogram(tally.rows_by_length),
    )
