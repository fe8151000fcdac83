"""The splits of a dataset, such as train and test: which there are, and which are read."""

import re

from tokshard.errors import UsageError
from tokshard.messages.logs import warn
from tokshard.options.job import RowOptions

# The names by which `datasets` tells a file's split.
_KEYWORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "dev", "val"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_KEYWORD = re.compile(rf"(?:^|[-._ 0-9/])({'|'.join(_KEYWORDS)})(?=[-._ 0-9/]|$)")
_NUMBERED = re.compile(r"data/(\w+)-\d{5}-of-\d{5}[^/]*")


def choose_splits(present: list[str], options: RowOptions, dataset: str) -> list[str]:
    for split in options.split:
        if split not in present:
            raise UsageError(
                f"{dataset} has no split {split!r}. Its splits: {', '.join(present)}. "
                "Name one of them with --split."
            )
    if not options.split and len(present) > 1:
        warn(
            f"{dataset} has the splits {', '.join(present)}, and all go into one output. "
            "Choose with --split, or pass --keep-splits."
        )
    return list(options.split) or present


def split_by_name(path: str) -> str | None:
    """The split that a path within a dataset's folder names. A folder's name goes first."""
    if numbered := _NUMBERED.fullmatch(path):
        return numbered[1]
    keyword = _KEYWORD.search(path)
    return _KEYWORDS[keyword[1]] if keyword else None
