"""Works out how a template writes every conversation of one shape."""

import contextlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import getitem
from typing import Any

import msgspec

from tokshard.examples.chat.conversations import Conversation
from tokshard.examples.chat.dropped import Dropped
from tokshard.examples.chat.outlines import TOOLS, made_up, outline_of
from tokshard.examples.chat.shapes import THOUGHT, is_thought, json_originals, with_symbols
from tokshard.examples.chat.symbols import SLOT, Path, Proof, ProvingSandbox, Slot, UnprovableError
from tokshard.examples.chat.template import ChatTemplate, Written
from tokshard.examples.chat.turns import Turn

_MOST_INDENT = 8
_LONGEST_SEPARATORS = 20


@dataclass(frozen=True)
class Pattern:
    """It holds for the conversations that pass the proof's guards, and have no blank text."""

    proof: Proof
    pieces: list[str | Slot]
    loss_borders: list[int]
    """The pieces at which ranges with loss start and stop, in turn."""
    dropped: Dropped | None
    encoders: list[tuple[Path, Callable[[Any], str]]]
    """For each value that the template writes as JSON."""

    def json_texts(self, conversation: Conversation, texts: list[str]) -> list[str]:
        """The further texts of a conversation, which the template makes with `tojson`."""
        originals: Any = json_originals(conversation, texts)
        return [encode(reduce(getitem, path, originals)) for path, encode in self.encoders]


class Prover:
    """One thread may use it at a time."""

    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self._sandbox = ProvingSandbox(template.jinja, template.variables, template.date)

    def prove(self, example: Conversation) -> Pattern:
        """The example is fitted. Raises UnprovableError, or whatever the template raises."""
        if self._sandbox.escapes:
            raise UnprovableError
        template, proof = self._template, Proof()
        trial = self._write_made_up(example)
        assert trial.given
        messages, tools, _ = with_symbols(example, proof)
        for message, taken in zip(messages, trial.given.messages, strict=True):
            if "content" in taken:
                message.setdefault("content", "")
        self._sandbox.proof = proof
        rendering = self._sandbox.render(messages, tools, add_generation_prompt=template.prompts)
        if any(len(stretches) > 1 for stretches in rendering.stretches.values()):
            raise UnprovableError
        text, turns = rendering.text, template.turns(example.messages, rendering)
        for turn in turns:
            self._guard_borders(proof, text, turn)
        roles = [each.role for each in example.messages]
        answers = template.answers_with_loss(example.messages)
        if any(template.finder.searches_header(roles, index) for index in answers):
            header = [each for each in template.finder.header if each.strip()]
            proof.absent.update((slot.text, each) for slot in proof.slots for each in header)

        borders = [border for turn in turns for border in (turn.start, turn.stop)]
        slots = (place for found in SLOT.finditer(text) for place in found.span())
        cuts = sorted({0, len(text), *borders, *slots})
        pieces = [proof.slot_of(text[a:b]) or text[a:b] for a, b in pairwise(cuts)]
        if any(slot.cuts_text for slot in pieces if isinstance(slot, Slot)):
            raise UnprovableError  # Only the real text shows whether some of it is dropped.
        if trial.dropped and not trial.dropped.is_convention:
            proof.spell_every_object()  # A control token is counted even in what is left out.
        encoders = [(path, _encoder(**style)) for path, style in proof.as_json]
        return Pattern(proof, pieces, list(map(cuts.index, borders)), trial.dropped, encoders)

    def _write_made_up(self, example: Conversation) -> Written:
        """Shows what is dropped, and raises if the ranges with loss cannot be found."""
        messages = made_up(outline_of(example.messages))
        for number, (message, real) in enumerate(zip(messages, example.messages, strict=True)):
            if real.role == "assistant" and is_thought(real.content):
                message.content = THOUGHT.format(f"Thought{number}x", message.content)
        made = Conversation(messages, example.tools and TOOLS)
        return self._template.write(self._template.renderer.fitted(made))

    def _guard_borders(self, proof: Proof, text: str, turn: Turn) -> None:
        """A text must not continue the header, nor look like the end of a turn."""
        own, finder = text[turn.start : turn.stop], self._template.finder
        same = len(os.path.commonprefix([own, turn.header_left]))
        if same < len(turn.header_left) and (slot := proof.slot_of(own[same : same + 1])):
            proof.filled.add((slot, turn.header_left[same]))
        if slot := proof.slot_of(own.rstrip()[-1:]):
            markers = (*finder.markers, *finder.end_markers)
            proof.absent.update((slot.text, each) for each in markers)
        if not own.endswith(finder.end_markers) and proof.slot_of(text[turn.stop : turn.stop + 1]):
            raise UnprovableError


def _encoder(
    ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> Callable[[Any], str]:
    """Gives what `tojson` gives. Python's own indenting is ten times as slow as msgspec's."""
    is_usual_indent = indent is None or indent in range(1, _MOST_INDENT + 1)
    if not is_usual_indent or len(str(separators)) > _LONGEST_SEPARATORS:
        raise UnprovableError
    style: Any = {"ensure_ascii": ensure_ascii, "separators": separators, "sort_keys": sort_keys}
    style["check_circular"] = False
    encode, flat = (json.JSONEncoder(indent=each, **style).encode for each in (indent, None))

    def indented(value: Any) -> str:
        with contextlib.suppress(msgspec.DecodeError):  # Python writes NaN, which is not JSON.
            return msgspec.json.format(flat(value), indent=indent)
        return encode(value)

    return indented if indent and separators is None else encode
