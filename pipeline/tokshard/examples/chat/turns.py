"""Finds the assistant's turns in a template's text: each from after its header through its end."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tokshard.examples.chat.outlines import Mark
from tokshard.examples.chat.renderer import TAG, Renderer
from tokshard.examples.chat.trace import Rendering, Stretch
from tokshard.examples.chat.values import BadConversationError

_THINKING = re.compile("(?i)think|thought|reason")


class Turn(NamedTuple):
    """A range that has loss."""

    start: int
    stop: int
    header_left: str = ""
    """The part of the generation prompt that the text does not have before `start`."""


class TurnFinder:
    """Learns a template's headers and end markers from made-up conversations."""

    def __init__(
        self, renderer: Renderer, jinja: str, added_tokens: Collection[str], eos: str | None
    ) -> None:
        self._renderer = renderer
        self._probes = {
            letters: rendering
            for letters in ("ua", "uaua", "sua", "ur", "uc", "ucta", "aua")
            if (rendering := renderer.probe(letters))
        }
        written = "\n".join([jinja, *(each.text for each in self._probes.values())])
        tokens = (token for token in added_tokens if token.strip() and token in written)
        self.markers = tuple(sorted(tokens, key=len, reverse=True))
        """The added tokens that the template writes, the longest first."""
        self._marker = re.compile("|".join([*map(re.escape, self.markers), TAG]))
        after_user, after_tool = self._header_after("u") or [], self._header_after("uct")
        self.header = after_user
        """What the generation prompt adds, in whole markers and lines, so that no word is cut."""
        self._header_after_tool = after_user if after_tool is None else after_tool
        self._preamble = self._learn_preamble()
        self._learn_ends(eos)
        self._learn_tokens(added_tokens)

    def turns(self, roles: Sequence[str], index: int, rendering: Rendering) -> Iterator[Turn]:
        """Of one answer. There are several if the results of its calls are written inside it."""
        text, stretches = rendering.text, rendering.stretches.get(index, [])
        written = [each for each in stretches if not text[slice(*each)].isspace()] or stretches
        if len(written) > 1:
            raise BadConversationError(f"the template writes message {index + 1} in several places")
        if not written:
            return
        start, stop = written[0]
        headers = [self.header]
        if self.searches_header(roles, index):
            start += len(self._preamble) * text.startswith(self._preamble, start, stop)
            start, headers[0] = _find_header(self.header, text, start, stop)
        elif roles[index - 1] == "tool":
            headers.insert(0, self._header_after_tool)
        skipped = (_skip(header, text, start, stop) for header in headers)
        start, header_left = max(skipped, key=lambda each: each[0])
        for result_start, result_stop in _results_inside(roles, index, rendering, start, stop):
            if start < result_start:
                yield Turn(start, self._end(text, start, result_start))
            start = result_stop
            if start == stop:
                return
        yield Turn(start, self._end(text, start, stop), header_left)

    @staticmethod
    def searches_header(roles: Sequence[str], index: int) -> bool:
        """If the assistant speaks first, its pass may begin with the template's system turn."""
        return all(roles[earlier] == "system" for earlier in range(index - 1, -1, -1))

    def _end(self, text: str, start: int, stop: int) -> int:
        """Through the marker at which a model would stop, wherever the template writes that."""
        for ending, surplus in self._endings:
            if text.endswith(ending, start, stop):
                stop -= surplus
                break
        bare = text[start:stop].rstrip()
        if not bare.endswith(self.end_markers):
            following = self._marker.match(text, stop)
            if following and self._ends_a_turn(following[0]):
                return following.end()
        return start + len(bare) if bare.endswith(self.markers) else stop

    def _ends_a_turn(self, marker: str) -> bool:
        """A model that has no end marker stops at the marker of whoever speaks next."""
        if not self.end_markers:
            return [marker] != self.header[:1]
        return marker in self.end_markers or marker in self._end_of_calls

    def _header_after(self, letters: str) -> list[str] | None:
        """What the generation prompt adds after these messages, and an answer's turn also has.

        None if the template does not write the last of them.
        """
        prompted = self._renderer.probe(letters, add_generation_prompt=True)
        answered, last = self._probes.get(letters + "a"), str(Mark(len(letters) - 1))
        if not prompted or not answered or not (stretches := answered.stretches.get(len(letters))):
            return None
        before_answer = answered.text[: stretches[0][0]]
        if last not in prompted.text or last not in before_answer:
            return None
        with_prompt, without = (text.rpartition(last)[2] for text in (prompted.text, before_answer))
        header = with_prompt.removeprefix(os.path.commonprefix([with_prompt, without]))
        # The generation prompt may put a reminder before the header, which no answer has.
        lead = self._lead(letters + "a", len(letters))
        return self._pieces(lead if lead.strip() and header.endswith(lead) else header)

    def _lead(self, letters: str, index: int) -> str:
        """What the pass of a made-up message has before the message's text."""
        if not (probe := self._probes.get(letters)):
            return ""
        own = "".join(probe.text[start:stop] for start, stop in probe.stretches.get(index, ()))
        return own.partition(str(Mark(index)))[0]

    def _learn_preamble(self) -> str:
        """What an answer's pass begins with only if the assistant speaks first."""
        first, usual = self._lead("aua", 0), self._lead("uaua", 1)
        pieces = [self._pieces(each)[::-1] for each in (first, usual)]
        return first.removesuffix("".join(os.path.commonprefix(pieces)[::-1]))

    def _pieces(self, text: str) -> list[str]:
        return list(filter(None, re.split(f"({self._marker.pattern}|\n| +$)", text)))

    def _learn_ends(self, eos: str | None) -> None:
        longer = self._probes.get("uaua") or self._probes["ua"]
        tails = [
            longer.text[start:stop].partition(str(Mark(index)))[2]
            for index in (1, 3)
            for start, stop in longer.stretches.get(index, ())
        ]
        # A pass may go on after the end of its turn, and write the next user's header.
        self._endings = [
            (tail, len(tail.partition(eos)[2])) for tail in tails if eos and eos in tail
        ]
        ends = [marker for tail in tails for marker in self._marker.findall(tail)]
        if not ends:  # The next pass may write the end, and the text after the loop the last one.
            ends = self._marker.findall(self._probes["ua"].text.rpartition(str(Mark(1)))[2])[:1]
        self.end_markers = tuple(dict.fromkeys(ends))
        after_answer = self._probes["ua"].text.rpartition(str(Mark(1)))[2]
        self.ends_last_turn = self._marker.search(after_answer) is not None
        called = self._probes.get("uc")
        self._end_of_calls = self._markers_of(called, 1)[-1:] if called else []

    def _learn_tokens(self, added_tokens: Collection[str]) -> None:
        def markers_in(letters: str) -> set[str]:
            probe = self._probes.get(letters)
            return set(self._marker.findall(probe.text)) if probe else set()

        named = set(filter(_THINKING.search, added_tokens))
        self.thinking_markers = (markers_in("ur") - markers_in("ua") | named) - {*self.end_markers}
        """The markers that the template puts round reasoning."""
        borders = markers_in("ua") | markers_in("uaua") | markers_in("sua")
        if with_result := self._probes.get("ucta"):
            of_result = self._markers_of(with_result, 2)
            borders.update(of_result[:1], of_result[-1:] if not self._header_after_tool else ())
        self.turn_markers = borders.intersection(self.markers) - self.thinking_markers
        """The added tokens that begin or end anybody's turn."""

    def _markers_of(self, rendering: Rendering, index: int) -> list[str]:
        stretches = rendering.stretches.get(index, ())
        return [
            each for stretch in stretches for each in self._marker.findall(rendering.text, *stretch)
        ]


def _skip(header: list[str], text: str, start: int, stop: int) -> tuple[int, str]:
    """Skips as much of the header as the text has. Also gives the rest of the header."""
    while header and text.startswith(header[0], start, stop):
        start, header = start + len(header[0]), header[1:]
    return start, "".join(header)


def _find_header(header: list[str], text: str, start: int, stop: int) -> tuple[int, list[str]]:
    """Where the longest run of the header's pieces first stands, and the header from there on."""
    runs = [
        ("".join(header[first:last]), first)
        for first in range(min(len(header), 4))
        for last in range(first + 1, min(len(header), 16) + 1)
        if not header[first].isspace()
    ]
    for run, first in sorted(runs, key=lambda each: -len(each[0])):
        if (place := text.find(run, start, stop)) >= 0:
            return place, header[first:]
    return start, header


def _results_inside(
    roles: Sequence[str], index: int, rendering: Rendering, start: int, stop: int
) -> Iterator[Stretch]:
    for later in range(index + 1, len(roles)):
        if roles[later] != "tool":
            return
        for stretch in rendering.stretches.get(later, ()):
            if start <= stretch[0] < stop:
                yield stretch
