"""The labels of `--label-column` and `--word-labels`: what inputs hold, and what is written."""

from typing import Any, Literal

import msgspec

UNLABELLED = -1
"""In a ClassLabel of `datasets`, as in the test split of many a benchmark."""


class Classes(msgspec.Struct, frozen=True, omit_defaults=True):
    """An output's first run settles these, so that no later input can renumber a class."""

    form: Literal["integer", "float", "integer list", "float list"] = "integer"
    """The type of one label, which belongs to a row or to a word."""
    names: list[str] = []
    """A single label is an index into these. A label that is a list has a number for each name."""

    @property
    def is_list(self) -> bool:
        return self.form.endswith("list")

    def feature(self) -> dict[str, Any] | None:
        """How `datasets` describes a label that is an index."""
        is_index = self.names and self.form == "integer"
        return {"names": self.names, "_type": "ClassLabel"} if is_index else None


class LabelSurvey(msgspec.Struct, omit_defaults=True, gc=False):
    """What the labels of one input are."""

    declared: list[str] = []
    """The names of its ClassLabel, in order."""
    names: list[str] = []
    """The classes that its rows have, sorted."""
    has_numbers: bool = False
    has_floats: bool = False
    has_lists: bool = False
