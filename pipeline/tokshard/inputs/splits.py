"""The splits of the inputs, such as train and test: which there are, and which are read."""

import os
import re
from collections import defaultdict
from typing import NamedTuple

from tokshard.base.wording import some
from tokshard.errors import UsageError
from tokshard.inputs import formats
from tokshard.inputs.model import SPLIT_NAME
from tokshard.options.job import RowOptions
from tokshard.storage.base import Listed

# The words by which `datasets` tells a file's split, and a few more that mark held-out data.
_WORDS_OF_SPLIT = {
    "train": "train training trn",
    "validation": "validation validate valid val dev devel development testa",
    "test": "test tests testing tst testb devtest eval evaluation holdout heldout",
}
_SPLIT_OF_WORD = {word: split for split, words in _WORDS_OF_SPLIT.items() for word in words.split()}
_WORD = re.compile(rf"(?<![^\W\d_])({'|'.join(_SPLIT_OF_WORD)})(?:set|data)?(?![^\W\d_])")
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_HELD_OUT = re.compile(r"(h[eo]ld)[-_ ]+out")
_JOINED = re.compile(rf"({'|'.join(sorted(_SPLIT_OF_WORD, key=len, reverse=True))})")
"""Finds such a word even where it is joined to another, as in imdbtest."""
_FILLERS = {"split", "set", "data", "part", "shard", "chunk", "of", "v"}
_NUMBERED = re.compile(r"(?:.*/)?data/(\w+)-\d{5}-of-\d{5}[^/]*")


class Input(NamedTuple):
    listed: Listed
    split: str | None = None
    """The split that its dataset declares."""
    root: str = ""
    """The folder that holds all the files which were found with it."""
    is_named: bool = False
    """Whether the job names this very file, and no folder or pattern."""


class _Hint(NamedTuple):
    """What a file's or a folder's name says of the split."""

    split: str
    other_words: tuple[str, ...]
    """Such as ("wiki",) for wiki.train-01.jsonl. With none, the name can only mean the split."""


def choose_splits(present: list[str], options: RowOptions, dataset: str) -> list[str]:
    for split in options.split:
        if split not in present:
            raise UsageError(
                f"{dataset} has no split {split!r}. Its splits: {', '.join(present)}. "
                "Name one of them with --split."
            )
    chosen = list(options.split) or present
    are_apart = len(chosen) > 1 if options.keep_splits is None else options.keep_splits
    for split in chosen:
        if are_apart and (split == "all" or not re.fullmatch(SPLIT_NAME, split)):
            raise UsageError(
                f"{dataset} has a split {split!r}, a name that datasets refuses. Rename it."
            )
    return chosen


def found_together(files: list[Listed], declared: dict[str, str]) -> list[Input]:
    """`declared` has the splits of saved datasets' files, by their paths."""
    root = os.path.commonprefix([listed.path for listed in files]).rpartition("/")[0]
    return [Input(listed, declared.get(listed.path), root) for listed in files]


def with_splits(inputs: list[Input], options: RowOptions) -> dict[Listed, str]:
    """The inputs that `--split` chooses, with their splits. Refuses to go by a guess."""
    files = [each for each in inputs if each.split is None]
    hints = _hints(files, options)
    named = {listed: hint.split if hint else "train" for listed, hint in hints.items()}
    splits = {each.listed: each.split or named[each.listed] for each in inputs}
    if options.keep_splits is None and len({*splits.values()}) > 1:
        _refuse_guesses(hints)
    if options.split and files:
        wanted = {*options.split, *(_SPLIT_OF_WORD.get(name.lower()) for name in options.split)}
        present = sorted({*splits.values()})
        for name in options.split:
            if {name, _SPLIT_OF_WORD.get(name.lower())}.isdisjoint(present):
                raise UsageError(
                    f"no input is of the split {name!r}. Going by their names, they are of: "
                    f"{', '.join(present)}. Name one of those with --split, or drop it."
                )
        return {listed: split for listed, split in splits.items() if split in wanted}
    return splits


def _hints(files: list[Input], options: RowOptions) -> dict[Listed, _Hint | None]:
    shared = os.path.commonprefix([each.root + "/" for each in files]).rpartition("/")[0]
    hints = {each.listed: _hint_in(each.listed.path, each.root) for each in files}
    # The folders above a root may have any names, so those count only where they leave no doubt.
    by_root = {root: _hint_in(root, shared) for root in {each.root for each in files}}
    above = {each.listed: by_root[each.root] for each in files}
    certain = _certain(above)
    if certain.issuperset(above.values()):  # as in train/ and test/, whatever their files' names
        return above
    hints |= {each: hint for each, hint in above.items() if hint in certain and not hints[each]}
    for each in files:  # as in web/ and mmlu-test/, given as two inputs
        if not (hints[each.listed] or each.is_named or each.root == shared):
            hints[each.listed] = _hint_of(os.path.basename(each.root))
    hints |= _joined_hints([listed for listed, hint in hints.items() if not hint], shared)
    if not any(hints.values()):  # as in corpus/test/
        hint = _hint_of(os.path.basename(shared))
        return dict.fromkeys(hints, hint if hint and not hint.other_words else None)
    is_code = options.input_format == "text" and any(
        formats.by_name(listed.path) != "text" for listed in hints
    )
    if is_code and not all(hints.values()):
        # A tree of source code has files and folders named test, and no folder named train.
        folders = (_hint_in(os.path.dirname(each.listed.path), shared) for each in files)
        names = (hint for listed, hint in hints.items() if formats.by_name(listed.path))
        if _Hint("train", ()) not in {*folders, *names}:
            return dict.fromkeys(hints)
    return hints


def _joined_hints(files: list[Listed], folder: str) -> dict[Listed, _Hint]:
    """Alone, latest.csv says nothing. But imdbtest.csv does, if imdbtrain.csv lies beside it."""
    alike: defaultdict[tuple[str, ...], dict[Listed, str]] = defaultdict(dict)
    for listed in files:
        name = re.sub(r"\d+", "", listed.path[len(folder) :].lower())
        if found := _JOINED.search(name):
            alike[name[: found.start()], name[found.end() :]][listed] = _SPLIT_OF_WORD[found[0]]
    return {
        listed: _Hint(split, rest)
        for rest, splits in alike.items()
        if "train" in splits.values() and len({*splits.values()}) > 1
        for listed, split in splits.items()
    }


def _hint_in(path: str, folder: str) -> _Hint | None:
    """Of the names below `folder`, the first that can only mean a split, else the first hint."""
    hints = list(filter(None, map(_hint_of, path[len(folder) + 1 :].split("/"))))
    if (numbered := _NUMBERED.fullmatch(path)) and numbered[1].lower() not in _SPLIT_OF_WORD:
        # `datasets` saves any split under such a name, but so do others their shards.
        return _Hint(numbered[1], () if hints else (numbered[1],))
    return min(hints, key=lambda hint: bool(hint.other_words), default=None)


def _hint_of(name: str) -> _Hint | None:
    name = _HELD_OUT.sub(r"\1out", _CAMEL_CASE.sub(" ", name).lower())
    if not _WORD.search(name):
        return None
    if (extension := formats.extension(name)) in formats.BY_EXTENSION:
        name = name[: name.rindex(extension)]
    if not (found := _WORD.search(name)):
        return None
    words = re.findall(r"[^\W\d_]+", f"{name[: found.start()]} {name[found.end() :]}")
    return _Hint(_SPLIT_OF_WORD[found[1]], tuple(word for word in words if word not in _FILLERS))


def _certain(hints: dict[Listed, _Hint | None]) -> set[_Hint]:
    """Names such as wiki-train and wiki-test, which differ in the split alone, are no guess."""
    alike = defaultdict(set)
    for hint in filter(None, hints.values()):
        alike[hint.other_words].add(hint)
    return {hint for words, some in alike.items() if not words or len(some) > 1 for hint in some}


def _refuse_guesses(hints: dict[Listed, _Hint | None]) -> None:
    certain = _certain(hints) if all(hints.values()) else set()
    guessed = [
        f"{listed.path} ({hint.split})"
        for listed, hint in hints.items()
        if hint and hint.split != "train" and hint not in certain
    ]
    if guessed:
        raise UsageError(
            f"some inputs may be of other splits than the rest, going by their names: "
            f"{some(guessed)}. Pass --keep-splits to keep them apart, or --no-keep-splits to make "
            "one split of all."
        )
