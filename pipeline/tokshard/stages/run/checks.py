"""The checks that fail a run: the limits that it sets, and the choices that only rows can raise."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from tokshard.base.counts import Counts
from tokshard.base.part_formats import PART_FORMATS
from tokshard.base.rows import BadRow
from tokshard.base.wording import percent, plural, some
from tokshard.errors import DataError, InputError, LimitError, TokshardError
from tokshard.options.job import Job
from tokshard.output.plan import Task
from tokshard.shaping.spelled import STILL_SPECIAL
from tokshard.stages.run.plan import RunPlan, ShardReceipt

JUDGED_BY_INPUT = ("rows_in", "rows_skipped", "rows_with_control_tokens")
_MOST_SPELLED = 0.01
_SMALLEST_BATCH = 4096


def check_bad_rows(job: Job, row: BadRow, count: int) -> None:
    """Raises unless the job allows `row` to be skipped, as the last of `count` bad rows."""
    if job.on_bad_row == "fail":
        remedy = row.remedy or "Fix the row, or pass --on-bad-row skip."
        raise InputError(f"{row}.", remedy, file=row.file)
    if job.max_bad_rows is not None and count > job.max_bad_rows:
        raise LimitError(
            f"{row}.",
            f"That makes more bad rows than the {job.max_bad_rows:,} that --max-bad-rows allows. "
            "Fix them, or raise the limit.",
        )


def check_shard(job: Job, receipt: ShardReceipt) -> None:
    """Raises if one shard shows that the job must make a choice."""
    counts = receipt.counts
    if counts.rows_truncated and not job.asks_to_cut():
        first = receipt.examples.get("rows_truncated")
        raise LimitError(
            f"the tokenizer file's own limit cuts {plural(counts.truncated_tokens, 'token')} off "
            f"{plural(counts.rows_truncated, 'row')}{f', first in {first}' if first else ''}.",
            "Pass --truncation to cut long rows, --overflow to make windows of them, or "
            "--no-truncation to keep them whole.",
        )
    if STILL_SPECIAL in receipt.examples and job.special_text is None:
        raise LimitError(
            f"{receipt.examples[STILL_SPECIAL]} stands in the text, and this tokenizer's "
            "vocabulary has no way to spell it as text: it becomes the control token.",
            "Accept the token with --special-text plain or --special-text match, or leave such "
            "rows out with --where and --restart.",
        )


def check_whole(job: Job, plan: RunPlan, counts: Counts) -> None:
    if counts.rows_skipped or counts.rows_with_control_tokens:
        for name, own in _counts_by_input(plan):
            _check_input(job, name, own, plan)
    if not counts.rows_out and not (counts.rows_skipped and job.max_bad_rows is not None):
        raise DataError(
            f"no row is left: {counts.rows_in:,} were read, {counts.rows_filtered:,} filtered out "
            f"and {counts.rows_in - counts.rows_filtered:,} dropped. "
            "Check the inputs, and any --where or --min-tokens."
        )
    check_rates(job, plan, counts)
    if PART_FORMATS[job.format].least_tokens:
        tokens = [(task, plan.receipts[task.part].counts.tokens) for task in plan.tasks()]
        check_part_sizes(job, tokens, DataError)


def check_part_sizes(job: Job, tokens: list[tuple[Task, int]], error: type[TokshardError]) -> None:
    """Raises if a part is too small for the format's trainer, and `mix` would make a larger one."""
    least = PART_FORMATS[job.format].least_tokens
    for split in {task.split for task, _ in tokens}:
        own = [(size, str(task)) for task, size in tokens if size and task.split == split]
        (smallest, name), (largest, _) = min(own, default=(0, "")), max(own, default=(0, ""))
        total = sum(size for size, _ in own)
        is_uneven = largest >= 8 * smallest and total >= _SMALLEST_BATCH
        if len(own) > 1 and smallest <= least and (is_uneven or total > 2 * least):
            raise error(
                f"the part of {name} has about {plural(smallest, 'token')}, and a trainer for "
                f"--format {job.format} aborts on a file that is smaller than its batch.",
                f"Run without --format, and then: tokshard mix OUTPUT -o SET --format {job.format}",
            )


def check_rates(job: Job, plan: RunPlan, counts: Counts) -> None:
    rate = counts.lost_text / max(
        counts.tokens + counts.target_tokens + counts.dropped_characters, 1
    )
    if rate > job.max_unknown_rate:
        lost = [f"{each!r} (U+{ord(each):04X})" for each in plan.lost_characters()][:10]
        raise LimitError(
            f"{plural(counts.unknown_tokens, 'unknown token')} and "
            f"{plural(counts.dropped_characters, 'dropped character')} make a rate of {rate:.4g}, "
            f"above --max-unknown-rate {job.max_unknown_rate:g}."
            + (f" The commonest lost characters: {some(lost, 10)}." if lost else ""),
            "Use a tokenizer that fits this corpus, or raise the limit.",
        )
    rate = counts.rows_truncated / max(counts.rows_tokenized, 1)
    if job.max_truncated_rate is not None and rate > job.max_truncated_rate:
        raise LimitError(
            f"{plural(counts.rows_truncated, 'truncated row')} make a rate of {rate:.4g}, above "
            f"--max-truncated-rate {job.max_truncated_rate:g}. "
            "Use --overflow or a larger --max-length, or raise the limit."
        )


def _check_input(job: Job, name: str, counts: Counter[str], plan: RunPlan) -> None:
    rows, skipped, spelled = (counts[each] for each in JUDGED_BY_INPUT)
    if 2 * skipped > rows and job.max_bad_rows is None:
        raise LimitError(
            f"{skipped:,} of the {plural(rows, 'row')} of {name} are bad.",
            "Run without --on-bad-row skip to see why, or allow that many with --max-bad-rows.",
        )
    # A message never forges a turn, however often it spells one.
    has_turns = plan.settings.chat and plan.settings.chat.templates
    if spelled > _MOST_SPELLED * rows and job.special_text is None and not has_turns:
        examples = [r.examples.get("rows_with_control_tokens") for r in plan.receipts.values()]
        first = min(filter(None, examples), key=lambda each: (not each.startswith(name), each))
        raise LimitError(
            f"{percent(spelled / rows)} of the rows of {name} spell a special token, so it may be "
            f"meant as one. The first: {first}.",
            "If they are, pass --special-text match, with --no-special-tokens if the text has its "
            "own BOS or EOS. If they are text, pass --special-text plain.",
        )


def _counts_by_input(plan: RunPlan) -> Iterator[tuple[str, Counter[str]]]:
    """Files that are each one document are judged together."""
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for part, _, shards in plan.parts():
        receipt = plan.receipts[part]
        names = ["the text files" if each.format == "text" else each.input.name for each in shards]
        for count in JUDGED_BY_INPUT:
            values = receipt.counts_by_file.get(count) or [getattr(receipt.counts, count)]
            for name, value in zip(names, values, strict=False):
                totals[name][count] += value
    return iter(totals.items())
