"""Settles an output's classes from its inputs' labels, or refuses inputs that would change them."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from tokshard.base.classes import Classes, LabelSurvey
from tokshard.base.counts import Tally
from tokshard.base.rows import InputRows
from tokshard.base.wording import some
from tokshard.errors import UsageError
from tokshard.examples.labels import MOST_NAMES, survey_labels
from tokshard.inputs.model import Survey
from tokshard.inputs.reading import Reader
from tokshard.inputs.wanted import wanted_columns
from tokshard.shaping.kind import Kind
from tokshard.stages.run.shard import Chooser

_BOOLEANS = ["false", "true"]
_WRITTEN_NUMBER = re.compile(r"(?=.*[0-9])(?=.*[,%$€£])[-+0-9.,%$€£ ]+")


def with_labels(survey: Survey, kind: Kind) -> Survey:
    """Reads an input's labels, if the job has any. A row that `--where` drops adds no class."""
    label = next((each for each in kind.reads() if each.holds_classes), None)
    if label is None or not survey.shards:
        return survey
    options = replace(kind.options, keep=())
    # Parquet can give one column alone. Other formats need the job's columns to find their rows.
    columns = [label] if survey.shards[0].format == "parquet" else kind.reads()
    reader = Reader(options, wanted_columns(columns, options), pa.schema([]))
    choose = Chooser(options).choose

    def batches() -> Iterator[InputRows]:
        for rows in reader.read(survey.shards, lambda bad: None):
            yield choose(rows, Tally(), lambda bad: None)

    per_word = kind.labels() == "word classes"
    return replace(survey, labels=survey_labels(batches(), label.key, per_word=per_word))


def first_classes(surveys: Mapping[str, LabelSurvey], kind: Kind) -> Classes | None:
    """`surveys` are by input, in order. None stands for words whose classes have no names."""
    names = [*kind.options.label_names] or _names_found(surveys)
    is_list = any(each.has_lists for each in surveys.values())
    # With names, a single label is a class even if it is spelled 1.0.
    is_float = any(each.has_floats for each in surveys.values()) and (is_list or not names)
    form: Any = ("float" if is_float else "integer") + " list" * is_list
    return Classes(form, names) if names or kind.labels() == "class" else None


def refuse_new_classes(
    classes: Classes | None, surveys: Mapping[str, LabelSurvey], kind: Kind
) -> None:
    """With `--label-names`, a row of another class is a bad row instead."""
    if kind.options.label_names:
        return
    known = classes.names if classes else []
    for file, survey in surveys.items():
        new = sorted({*survey.names} - {*known})
        if new and (known or not survey.declared):
            has = f"the classes {some(known)}" if known else "numbers as labels"
            raise UsageError(
                f"{file} has a new class, {some(new)}, and the output was begun with {has}. "
                "Correct the input, or pass --restart, with --label-names to choose the order."
            )
    if known:
        _refuse_bare_numbers(surveys, known)


def _names_found(surveys: Mapping[str, LabelSurvey]) -> list[str]:
    declared = dict.fromkeys(name for each in surveys.values() for name in each.declared)
    others = sorted({name for each in surveys.values() for name in each.names} - declared.keys())
    if others and not declared and {*others} <= {*_BOOLEANS}:
        others = _BOOLEANS
    remedy = "Correct the labels, or list the classes with --label-names."

    def holder(name: str) -> str:
        return next(file for file, each in surveys.items() if name in each.names)

    if len(others) > MOST_NAMES:
        raise UsageError(
            f"the labels have over {MOST_NAMES:,} different names, such as {others[0]!r:.60} in "
            f"{holder(others[0])}. Name another column, or list the classes with --label-names."
        )
    spellings = {_loosely(name): name for name in declared}
    for name in others:
        if _WRITTEN_NUMBER.fullmatch(name):
            raise UsageError(
                f"{holder(name)} has the label {name!r}. Write a number with no unit and no "
                "decimal comma, and a list in brackets. If it is a class, pass --label-names."
            )
        if (twin := spellings.setdefault(_loosely(name), name)) != name:
            raise UsageError(
                f"{holder(name)} has the class {name!r}, which differs from {twin!r} only in "
                f"letter case or spelling. {remedy}"
            )
    if names := [*declared, *others]:
        _refuse_bare_numbers(surveys, names)
    return names


def _loosely(name: str) -> str:
    """The same for "Pos", "pos." and a "pos" in full-width letters."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".") or name


def _refuse_bare_numbers(surveys: Mapping[str, LabelSurvey], names: Sequence[str]) -> None:
    """A number can stand for a name only if every ClassLabel agrees on their order."""
    orders = {tuple(each.declared) for each in surveys.values() if each.declared}
    numbered = [file for file, each in surveys.items() if each.has_numbers]
    if numbered and orders != {tuple(names)}:
        raise UsageError(
            f"{numbered[0]} has numbers as labels, but other labels are names: {some([*names])}. "
            "Correct the labels, drop rows with --where, or list the classes with --label-names."
        )
