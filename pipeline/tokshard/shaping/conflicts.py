"""Refuses options that cannot go together."""

from collections.abc import Mapping

from tokshard.base.part_formats import PART_FORMATS
from tokshard.errors import UsageError
from tokshard.options.job import FIELDS, RowOptions

MAX_PADDED_LENGTH = 1 << 24
_CHAT_FLAGS = ("--tools-column", "--chat-template", "--chat-variables", "--chat-date")
_NEEDS = {
    "--prompt-columns": ["--completion-column"],
    "--completion-column": ["--prompt-columns"],
    "--word-labels": ["--words-column"],
    "--target-max-length": ["--target-column"],
    **{
        flag: ["--chat", "--completion-column"]
        for flag in (*_CHAT_FLAGS, "--empty-content", "--loss-on")
    },
}


def refuse(condition: bool, message: str) -> None:
    if condition:
        raise UsageError(message)


def refuse_with(flag: str, why: str, others: Mapping[str, object]) -> None:
    """`others` has the flags that cannot go with `flag`, each with whether it is given."""
    for other, given in others.items():
        refuse(bool(given), f"{flag} cannot go with {other}: {why}. Drop one of them.")


def refuse_padded_length(length: int) -> None:
    refuse(
        length > MAX_PADDED_LENGTH,
        f"rows would be padded to {length:,} tokens, and the limit is {MAX_PADDED_LENGTH:,}. "
        "Lower --max-length, or pass --padding none.",
    )


def refuse_conflicts(options: RowOptions) -> None:
    _refuse_two_kinds_of_text(options)
    per_input = [n for n in options.columns or () if n.startswith("source_") or n == "window_text"]
    if options.pack:
        refuse(
            options.max_length is None, "--pack needs --max-length, the length of a row. Give it."
        )
        refuse_with(
            "--pack",
            "a packed row holds several documents, and pads itself",
            {
                "--overflow": options.overflow,
                "--keep": options.keep,
                f"--columns {','.join(per_input)}": per_input,
                "--target-column": options.target_column,
                "--padding longest": options.padding == "longest",
                "--padding-side left": options.padding_side == "left",
                "--pad-to-multiple-of": options.pad_to_multiple_of,
            },
        )
    if PART_FORMATS[options.format].ids_only:
        refuse_with(
            f"--format {options.format}",
            "that format stores ids alone, with no mask, and trainers pack them as they read",
            {
                "--pack": options.pack,
                "--keep": options.keep,
                f"--padding {options.padding}": options.padding not in (None, "none"),
                "--target-column": options.target_column,
                "--word-labels": options.word_labels,
            },
        )
    if options.overflow:
        why = "windows are made by cutting"
        refuse_with("--overflow", why, {"--no-truncation": not options.truncation})
    refuse(
        bool(options.stride) and not options.overflow,
        "--stride is the overlap of windows. Add --overflow, or drop --stride.",
    )
    refuse(
        options.truncation_strategy == "only-second" and options.pair_column is None,
        "--truncation-strategy only-second cuts the second text of a pair. Add --pair-column.",
    )


def _refuse_two_kinds_of_text(options: RowOptions) -> None:
    kinds = {
        "--chat": options.chat,
        "--completion-column": options.completion_column,
        "--words-column": options.words_column,
        "--text-format": options.text_format,
        "--text-column": options.text_column != "text",
    }
    if given := [flag for flag, value in kinds.items() if value]:
        refuse_with(given[0], "each says what a row's text is", dict.fromkeys(given[1:], True))
    for flag, needed in _NEEDS.items():
        is_met = any(_is_given(options, each) for each in needed)
        refuse(
            _is_given(options, flag) and not is_met,
            f"{flag} needs {' or '.join(needed)}. Add that, or drop {flag}.",
        )
    refuse(
        "labels" in (options.columns or ()) and not options.has_labels,
        "--columns labels needs --chat, --completion-column, --target-column or --word-labels. "
        "To copy an input column of that name, pass --keep labels.",
    )
    if options.joins_plainly:
        why = "only a prompt and a completion can be joined without a template"
        refuse_with("--chat-template none", why, {"--chat": options.chat})
    if options.is_chat:
        others = {"--pair-column": options.pair_column, "--overflow": options.overflow}
        refuse_with(given[0], "a conversation is one row", others)
    if options.words_column:
        wants_text = "window_text" in (options.columns or ())
        others = {"--pair-column": options.pair_column, "--columns window_text": wants_text}
        refuse_with("--words-column", "a list of words is no text", others)
    if options.target_column:
        others = {"--word-labels": options.word_labels, given[0] if given else "": options.is_chat}
        refuse_with("--target-column", "each gives the labels", others)


def _is_given(options: RowOptions, flag: str) -> bool:
    field = FIELDS[flag.removeprefix("--").replace("-", "_")]
    return bool(getattr(options, field.name) != field.default)
