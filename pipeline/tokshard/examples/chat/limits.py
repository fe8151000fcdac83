"""Limits on the time and memory of one rendering. Jinja2's sandbox has none of its own.

A rendering has a budget, and pays from it for each loop pass, each call, and the size of each value
that it makes. No single value may be large, which bounds every operation that is linear in its
operands. One that can take far more memory or time than that is checked beforehand.
"""

import re
import time
from collections.abc import Mapping, Sized
from typing import Any

BUDGET, BUDGET_FOR_EACH_BYTE = 1 << 27, 64
LARGEST_VALUE, LARGEST_VALUE_FOR_EACH_BYTE = 1 << 21, 16
SECONDS, BYTES_FOR_EACH_FURTHER_SECOND = 5.0, 100_000
STEP = 64
"""The cost of a loop pass, a call, or an item of a list."""
_MOST_BITS = 1 << 14
_MOST_WORK = 1 << 32
"""The characters that one call may compare or copy."""
_CONTAINERS: tuple[Any, ...] = (list, tuple, dict, set, type({}.items()), type({}.values()))

_PADS = {"center", "ljust", "rjust", "zfill", "batch", "slice", "round", "to_bytes"}
_INSERTS = {"indent", "wordwrap", "expandtabs", "translate", "urlize"}
_SEARCHES = {"trim", "strip", "lstrip", "rstrip", "rfind", "rindex", "rsplit", "rpartition"}
"""These may compare each character of their subject with each of their argument."""
_RESCANS = {"wordwrap", "urlize", "striptags", "encode", "pprint", "sum"}
"""These may go over their subject again for each of its characters or items."""
_FORMATS = {"format", "format_map", "%"}
COSTLY = {*_PADS, *_INSERTS, *_SEARCHES, *_RESCANS, *_FORMATS, "replace", "join", "*", "**"}
"""The filters, methods and operators that `Budget.check_ahead` must see."""


class OverLimitError(Exception):
    """Completes the sentence "the chat template ..."."""


class Budget:
    def __init__(self, data: Any) -> None:
        """A large conversation, the `data`, is allowed more."""
        self._largest = 1 << 62
        size = self.size_of(data)
        self._largest = LARGEST_VALUE + LARGEST_VALUE_FOR_EACH_BYTE * size
        self._left = BUDGET + BUDGET_FOR_EACH_BYTE * size
        self._seconds = SECONDS + size / BYTES_FOR_EACH_FURTHER_SECOND
        self._deadline = time.monotonic() + self._seconds

    def pay_for(self, value: Any, *, has_old_items: bool = False) -> Any:
        """A list that only holds what is paid for already costs a pointer for each item."""
        size = len(value) if type(value) is str else self.size_of(value)
        self._left -= STEP + (8 * len(value) if has_old_items and type(value) is list else size)
        if self._left < 0 or size > self._largest:
            raise _too_much()
        if time.monotonic() > self._deadline:
            raise OverLimitError(f"took longer than {self._seconds:.0f} seconds, the limit")
        return value

    def size_of(self, value: Any) -> int:
        """About the length of a value as text. A list that holds another twice counts it twice."""
        size, waiting = 0, [value]
        while waiting:
            each = waiting.pop()
            if isinstance(each, str | bytes):
                size += len(each)
            elif isinstance(each, _CONTAINERS):
                size += STEP * len(each)
                if size > self._largest:
                    raise _too_much()
                is_dict = isinstance(each, dict)
                waiting += [*dict.keys(each), *dict.values(each)] if is_dict else each
            elif isinstance(each, int) and each.bit_length() > _MOST_BITS:
                raise _too_much()
        return size

    def check_size(self, size: int) -> None:
        if size > self._largest:
            raise _too_much()

    def check_ahead(self, name: str, subject: Any, arguments: list[Any]) -> None:
        if name in _SEARCHES:
            work = self.size_of(subject) * self.size_of(arguments[0]) if arguments else 0
        else:
            work = STEP * self.size_of(subject) ** 2 if name in _RESCANS else 0
            if self._most_added(name, subject, arguments) > self._left:
                raise _too_much()
        if work > _MOST_WORK:
            raise OverLimitError(f"gave {name} more text than the limit allows")

    def _most_added(self, name: str, subject: Any, arguments: list[Any]) -> int:
        number = max((abs(each) for each in arguments if isinstance(each, int)), default=0)
        size = self.size_of(arguments)
        if name == "**":
            return number * abs(subject).bit_length() * STEP**2 if isinstance(subject, int) else 0
        if name == "*":
            if not any(isinstance(each, Sized) for each in (subject, *arguments)):
                return 0
            return subject * size if isinstance(subject, int) else number * self.size_of(subject)
        if name in _PADS:
            return number * STEP
        if name in _INSERTS:
            return (number + size) * self.size_of(subject)
        if name in _FORMATS:
            text = str(subject)
            # A width may stand in the format, or be an argument that the format points to.
            widths = f"{text} {arguments if re.search(r'[*]|:[^}]*[{]', text) else ''}"
            width = max(map(int, re.findall(r"\d{1,18}", widths)), default=0)
            return (text.count("{") + text.count("%")) * (size + width)
        if name == "replace":
            return str(subject).count(str(arguments[0])) * size if arguments else 0
        is_sequence = isinstance(subject, Sized) and not isinstance(subject, Mapping)
        return self.size_of(subject) + (len(subject) if is_sequence else 1) * size


def _too_much() -> OverLimitError:
    return OverLimitError("made more text or loop passes than the limit allows")
