"""Refuses options that cannot go together."""

from collections.abc import Mapping

from tokshard.base.part_formats import PART_FORMATS
from tokshard.errors import UsageError
from tokshard.options.common import FinishingOptions
from tokshard.options.job import RowOptions
from tokshard.shaping.kind import Kind

MAX_PADDED_LENGTH = 1 << 24


def refuse(condition: bool, message: str) -> None:
    if condition:
        raise UsageError(message)


def refuse_with(flag: str, why: str, others: Mapping[str, object]) -> None:
    """`others` has the flags that cannot go with `flag`, each with whether it is given."""
    for other, given in others.items():
        refuse(bool(given), f"{flag} cannot go with {other}: {why}. Drop one of them.")


def refuse_without_own_rows(flag: str, options: RowOptions) -> None:
    """For an option that writes one value for each row."""
    refuse_with(flag, "a packed row holds several documents", {"--pack": options.pack})
    is_bare = {f"--format {options.format}": PART_FORMATS[options.format].ids_only}
    refuse_with(flag, "that format stores ids alone", is_bare)


def refuse_padded_length(length: int) -> None:
    refuse(
        length > MAX_PADDED_LENGTH,
        f"rows would be padded to {length:,} tokens, and the limit is {MAX_PADDED_LENGTH:,}. "
        "Lower --max-length, or pass --padding none.",
    )


def refuse_finishing_conflicts(
    options: FinishingOptions,
    needing_own_rows: Mapping[str, object],
    needing_columns: Mapping[str, object],
) -> None:
    """The mappings have the stage's own flags that packing, or a format of ids, cannot serve."""
    if options.pack:
        refuse(not options.max_length, "--pack needs --max-length, the length of a row. Give it.")
        others = {**needing_own_rows, "--padding longest": options.padding == "longest"}
        refuse_with("--pack", "a packed row holds several documents, and pads itself", others)
    if PART_FORMATS[options.format].ids_only:
        pads = options.padding not in (None, "none")
        refuse_with(
            f"--format {options.format}",
            "that format stores ids alone, with no mask, and trainers pack them as they read",
            {"--pack": options.pack, f"--padding {options.padding}": pads, **needing_columns},
        )


def refuse_loose_labels(options: FinishingOptions) -> None:
    """For labels that give loss to only some tokens."""
    remedy = "To train on every token, the prompts' too, pass --loss-on all."
    refuse(
        PART_FORMATS[options.format].ids_only,
        f"--format {options.format} has no labels. To keep them, write Parquet or Arrow. {remedy}",
    )
    refuse(
        options.pack == "concat",
        "--pack concat would cut answers loose from their prompts. To keep conversations whole, "
        f"pass --pack best-fit. {remedy}",
    )


def refuse_conflicts(kind: Kind) -> None:
    options = kind.options
    per_input = [n for n in options.columns or () if n.startswith("source_") or n == "window_text"]
    needing_columns = {"--keep": options.keep, "--target-column": options.target_column}
    needing_own_rows = needing_columns | {
        "--overflow": options.overflow,
        f"--columns {','.join(per_input)}": per_input,
        "--padding-side left": options.padding_side == "left",
        "--pad-to-multiple-of": options.pad_to_multiple_of,
    }
    refuse_finishing_conflicts(
        options, needing_own_rows, needing_columns | {"--word-labels": options.word_labels}
    )
    if kind.labels() == "loss" and options.loss_on != "all":
        refuse_loose_labels(options)
    refuse(
        "labels" in (options.columns or ()) and not kind.labels(),
        "--columns labels needs an option that makes labels, such as --chat or --target-column. "
        "To copy an input column of that name, pass --keep labels.",
    )
    if options.overflow:
        why = "windows are made by cutting"
        refuse_with("--overflow", why, {"--no-truncation": options.truncation is False})
    refuse(
        bool(options.stride) and not options.overflow,
        "--stride is the overlap of windows. Add --overflow, or drop --stride.",
    )
    refuse(
        options.truncation_strategy == "only-second" and not kind.is_pair,
        "--truncation-strategy only-second cuts the second text of a pair. Add --pair-column.",
    )
