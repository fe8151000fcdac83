"""Reads labels as people save them, and turns each into the number that an output writes."""

import contextlib
import decimal
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa

from tokshard.base.classes import UNLABELLED, Classes, LabelSurvey
from tokshard.base.columns import NO_LOSS
from tokshard.base.rows import InputRows, Located
from tokshard.base.wording import some
from tokshard.inputs.lists import parse_spelled

NO_LIST = "is not a list of classes"
MOST_NAMES = 10_000
"""A column with more is hardly one of classes. More may be declared, or given by name."""
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?")


class Declared(str):
    """The name that a ClassLabel gives a number. It is a name even if it is spelled as a number."""


Label = int | float | str


class LabelError(ValueError):
    """Its message completes a sentence that begins with the column's name."""


def label_of(value: Any) -> Label:
    """A number or a name. Text that spells a number is one, as it must be in a CSV file."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        text = str(value).strip()
        if _INTEGER.fullmatch(text):
            value = int(text)
        elif _FLOAT.fullmatch(text):
            value = float(text)
        elif text:
            return text.lower() if text.lower() in ("true", "false") else text
        else:
            value = None
    if isinstance(value, decimal.Decimal):
        value = float(value)
    if value is None or value != value:
        raise LabelError("has no label")
    if not isinstance(value, int | float) or not -(2**63) <= value < 2**63:
        raise LabelError(f"holds {value!r:.40}, which is no class and no number")
    return value


def labels_in(value: Any, declared: Sequence[str], *, per_word: bool) -> Label | list[Label]:
    """One row's label or labels. `declared` are the names of its input's ClassLabel."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "(")):
        with contextlib.suppress(ValueError):  # Then it is a name, such as "[spam]".
            value = parse_spelled(value)

    def one(each: Any) -> Label:
        if declared and type(each) is int and each >= 0:
            if each >= len(declared):
                raise LabelError(f"holds {each}, but its ClassLabel has {len(declared):,} names")
            return Declared(declared[each])
        return label_of(each)

    if isinstance(value, list):
        # In a row's list, true and false say which classes the row has.
        return [one(int(each) if type(each) is bool and not per_word else each) for each in value]
    if per_word and value not in (None, ""):
        raise LabelError(NO_LIST)
    return [] if per_word else one(value)


def survey_labels(batches: Iterable[InputRows], column: str, *, per_word: bool) -> LabelSurvey:
    """Of one input. Rows whose labels are bad are left for the run to report."""
    survey, names = LabelSurvey(), set[str]()
    for rows in batches:
        declared = rows.class_names[0] if rows.class_names else ()
        survey.declared = [*declared]
        array = rows.columns[column]
        for value in array.to_pylist() if array.type.num_fields else array.unique().to_pylist():
            with contextlib.suppress(LabelError):
                labels = labels_in(value, declared, per_word=per_word)
                survey.has_lists |= isinstance(labels, list) and not per_word
                for label in labels if isinstance(labels, list) else [labels]:
                    if isinstance(label, str):
                        names.add(str(label))
                    elif label not in (UNLABELLED, NO_LOSS):
                        survey.has_numbers = True
                        survey.has_floats |= isinstance(label, float) and not per_word
        if len(names) > max(MOST_NAMES, len(declared)):
            break
        if per_word and survey.has_numbers and not names:
            break  # Numbers for words are whole, so the rest could teach us nothing.
    survey.names = sorted(names)
    return survey


class Numbering:
    """Turns the labels of an input into those that the output writes."""

    def __init__(self, column: str, classes: Classes, *, per_word: bool) -> None:
        self._column, self._classes, self._per_word = column, classes, per_word
        self._by_name = {name: index for index, name in enumerate(classes.names)}
        self._by_label: dict[Label, int] = {}
        for name, index in self._by_name.items():
            with contextlib.suppress(LabelError):
                self._by_label.setdefault(label_of(name), index)
        # With the names 1,2,3,4,5 the label 1 is the first class, and not the second.
        self._numbers_are_names = not all(isinstance(label, str) for label in self._by_label)

    def numbers(
        self, array: pa.Array, rows: Located, kind: pa.DataType
    ) -> tuple[pa.Array, dict[int, str]]:
        """The rows' labels as an array of this type, and why each bad row is bad."""
        convert: Callable[[Any], Any] = self._of_words if self._per_word else self._of_row
        values, faults = [], {}
        # An output that has no names goes on taking a ClassLabel's numbers as they are.
        class_names = rows.class_names if self._by_name else ()
        for index, value in enumerate(array.to_pylist()):
            declared = class_names[rows.file_index[index]] if class_names else ()
            try:
                values.append(convert(labels_in(value, declared, per_word=self._per_word)))
            except LabelError as error:
                faults[index] = f"{self._column!r} {error}"
                values.append([] if kind.num_fields else 0)
        return pa.array(values, kind), faults

    def _of_words(self, labels: list[Label]) -> list[int]:
        numbers = [self._number(label) for label in labels]
        if self._by_name:
            return [NO_LOSS if number == UNLABELLED else int(number) for number in numbers]
        if not all(-(2**31) <= number < 2**31 for number in numbers):
            raise LabelError("holds a number that does not fit 32 bits")
        return list(map(int, numbers))

    def _of_row(self, labels: Label | list[Label]) -> Any:
        count = len(self._by_name)
        if not self._classes.is_list:
            if isinstance(labels, list):
                raise LabelError("holds a list, but the output has one label for each row")
            return self._number(labels)
        each = labels if isinstance(labels, list) else [labels]
        if count and all(isinstance(label, str) for label in each):
            flags = [0] * count
            for label in each:
                flags[int(self._number(label))] = 1
            return flags
        if each is not labels or (count and len(each) != count):
            raise LabelError(f"is not a list of {f'{count:,} ' * bool(count)}numbers")
        return [self._plain_number(label) for label in each]

    def _number(self, label: Label) -> int | float:
        if not self._by_name:
            return self._plain_number(label)
        if isinstance(label, Declared):
            if label in self._by_name:
                return self._by_name[label]
            label = label_of(label)
        elif not isinstance(label, str) and label not in self._by_label:
            is_index = not self._numbers_are_names and 0 <= label < len(self._by_name)
            if is_index or label in (UNLABELLED, NO_LOSS):
                return self._plain_number(label)
        if label not in self._by_label:
            raise LabelError(
                f"holds {label!r:.60}, which is not among the classes {some([*self._by_name])}"
            )
        return self._by_label[label]

    def _plain_number(self, label: Label) -> int | float:
        if isinstance(label, str):
            raise LabelError(f"holds {label!r:.60}, but the output's labels are numbers")
        if self._classes.form.startswith("float"):
            return float(label)
        if label != int(label):
            raise LabelError(f"holds {label!r}, but the output's labels are whole numbers")
        return int(label)
