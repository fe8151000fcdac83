"""The splits of a dataset, such as train and test: which there are, and which are read."""

import os
import re
from typing import NamedTuple

from tokshard.base.logs import warn
from tokshard.base.wording import some
from tokshard.errors import UsageError
from tokshard.options.job import RowOptions
from tokshard.storage.base import Listed

# The names by which `datasets` tells a file's split.
_KEYWORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "dev", "val"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_KEYWORD = re.compile(rf"(?:^|[-._ 0-9/])({'|'.join(_KEYWORDS)})(?=[-._ 0-9/]|$)")
SPLIT_NAME = r"\w+(?:\.\w+)*"
_NUMBERED = re.compile(r"data/(\w+)-\d{5}-of-\d{5}[^/]*")


class Input(NamedTuple):
    listed: Listed
    split: str = "train"


def choose_splits(present: list[str], options: RowOptions, dataset: str) -> list[str]:
    for split in options.split:
        if split not in present:
            raise UsageError(
                f"{dataset} has no split {split!r}. Its splits: {', '.join(present)}. "
                "Name one of them with --split."
            )
    if not options.split and len(present) > 1 and not options.keep_splits:
        warn(
            f"{dataset} has the splits {', '.join(present)}, and all go into one output. "
            "Choose with --split, or pass --keep-splits."
        )
    chosen = list(options.split) or present
    for split in chosen if options.keep_splits else ():
        if not re.fullmatch(SPLIT_NAME, split) or split == "all":
            raise UsageError(
                f"{dataset} has a split {split!r}, a name that datasets refuses. Rename it."
            )
    return chosen


def by_their_names(files: list[Listed], options: RowOptions, where: str) -> list[Input]:
    """Gives the files that were found at `where` the splits that their paths name."""
    paths = [os.path.normpath(listed.path) for listed in files]
    root = os.path.commonpath([os.path.dirname(path) for path in paths]) if paths else ""
    folder = os.path.basename(root)
    start = "data/" if folder == "data" else ""
    names = [split_by_name(start + path.removeprefix(f"{root}/")) for path in paths]
    if not any(names):  # as in corpus/test/
        names = [_KEYWORDS.get(folder)] * len(files)
    splits = dict(zip(files, names, strict=True))
    named = sorted({split for split in splits.values() if split})
    if len(named) > 1 and not options.keep_splits:
        warn(
            f"{where} has files named for the splits {', '.join(named)}, "
            "and all go into one output. Give a pattern for one, or pass --keep-splits."
        )
    unnamed = [listed.path for listed, split in splits.items() if not split]
    if named and unnamed and options.keep_splits:
        warn(f"no split is in the name of {some(unnamed)}, whose rows go into the split 'train'.")
    return [Input(listed, split or "train") for listed, split in splits.items()]


def split_by_name(path: str) -> str | None:
    """The split that a path within a dataset's folder names. A folder's name goes first."""
    if numbered := _NUMBERED.fullmatch(path):
        return numbered[1]
    keyword = _KEYWORD.search(path)
    return _KEYWORDS[keyword[1]] if keyword else None
