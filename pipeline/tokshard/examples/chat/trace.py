"""Notes which message a template's loops are on while it writes."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from tokshard.examples.chat.limits import Budget
from tokshard.examples.chat.values import Object

Stretch = tuple[int, int]
"""A start and a stop, in characters."""


class Rendering(NamedTuple):
    text: str
    stretches: dict[int, list[Stretch]]
    """By a message's index, the text that was written for it.

    A tool's result may lie inside the stretch of the message that called the tool.
    """


@dataclass(slots=True)
class _Pass:
    loop: int
    item: Any
    first_piece: int
    message: int | None = None


class Trace:
    """The state of the rendering that is under way."""

    def __init__(self, messages: list[Object], budget: Budget) -> None:
        self.budget = budget
        self.pieces: list[str] = []
        self._roles = [message["role"] for message in messages]
        self._indexes = {id(message): index for index, message in enumerate(messages)}
        self._open: list[_Pass] = []
        """A pass for each loop that is running, the outermost first."""
        self._written: list[tuple[int, int, int]] = []
        """A message, its first piece, and the piece after its last."""
        self._copied: dict[int, tuple[int, bool]] = {}
        """By loop: the latest answer that it met a copy of, and whether that was its last pass."""

    def begin_pass(self, item: Any, loop: int) -> None:
        self.end_pass(loop)
        self._open.append(_Pass(loop, item, len(self.pieces)))
        if isinstance(item, dict):
            self._own(item)

    def end_pass(self, loop: int) -> None:
        if self._open and self._open[-1].loop == loop:
            ended = self._open.pop()
            if ended.message is not None and len(self.pieces) > ended.first_piece:
                self._written.append((ended.message, ended.first_piece, len(self.pieces)))

    def note_item(self, value: Any, index: Any) -> None:
        """A loop over numbers is on a message once it has fetched `messages[number]`."""
        current = self._open[-1] if self._open else None
        if current and current.item is index and current.message is None:
            self._own(value)

    def _own(self, item: Any) -> None:
        current, index = self._open[-1], self._indexes.get(id(item))
        outer = [self._roles[each.message] for each in self._open if each.message is not None]
        if not outer:
            current.message = self._original_of(item, current.loop) if index is None else index
        elif outer == ["assistant"] and index is not None and self._roles[index] == "tool":
            current.message = index

    def _original_of(self, copy: Any, loop: int) -> int | None:
        """Some templates loop over messages of their own making, and may have merged neighbours.

        A copy with the assistant's role is taken for the assistant's next message. After a copy
        with another role, it is the next one that follows somebody else's.
        """
        if type(copy) is not dict or "role" not in copy:
            return None
        latest, is_adjacent = self._copied.get(loop, (-1, False))
        self._copied[loop] = latest, False
        if copy["role"] != "assistant":
            return None
        for index in range(latest + 1, len(self._roles)):
            starts_run = index == 0 or self._roles[index - 1] != "assistant"
            if self._roles[index] == "assistant" and (is_adjacent or starts_run):
                self._copied[loop] = index, True
                return index
        return None

    def rendering(self) -> Rendering:
        starts = [0, *accumulate(map(len, self.pieces))]
        stretches: dict[int, list[Stretch]] = {}
        for index, first, stop in self._written:
            if starts[stop] > starts[first]:
                stretches.setdefault(index, []).append((starts[first], starts[stop]))
        return Rendering("".join(self.pieces), stretches)
