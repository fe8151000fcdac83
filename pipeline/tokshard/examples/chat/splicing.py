"""The fast layer: renders each shape of conversation once, and pastes a batch's contents in.

It changes no result. A row that is not simple, that fails a guard, or whose shape cannot be proved
is left to the template itself.
"""

import os
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tokshard.base.arrays import (
    Integers,
    character_counts,
    offsets_of,
    splice,
    starts_of,
    text_buffer,
    to_arrow,
    to_lists,
    to_numpy,
    to_strings,
)
from tokshard.examples.chat.conversations import Conversation
from tokshard.examples.chat.dropped import described
from tokshard.examples.chat.simple import ROLES, Shape, SimpleRows
from tokshard.examples.chat.symbols import (
    SLOT,
    Proof,
    ProvingSandbox,
    Slot,
    Strips,
    Symbol,
    SymbolicMessage,
    UnprovableError,
)
from tokshard.examples.chat.template import ChatTemplate, Turn

_MOST_SHAPES, _MOST_MESSAGES = 4096, 200
_TRIM: Strips = (("lstrip", None), ("rstrip", None))
_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))


@dataclass(frozen=True)
class _Pattern:
    """How every conversation of one shape is written, if it passes the proof's guards."""

    proof: Proof
    pieces: list[str | Slot]
    loss_borders: list[int]
    """The pieces at which ranges with loss start and stop, in turn."""
    unwritten: list[int]
    """The messages that the template leaves out."""


class Spliced(NamedTuple):
    rows: Integers
    """Their indexes in the batch, in any order."""
    text: pa.Array
    loss: pa.Array
    dropped: dict[int, str]
    """By a row's index in the batch, what the template has left out."""


class Splicer:
    def __init__(self, template: ChatTemplate, control_tokens: Sequence[re.Pattern[str]]) -> None:
        self._template = template
        self._control_tokens = [re.compile(each.pattern.encode()) for each in control_tokens]
        self._sandbox = ProvingSandbox(template.source, template.variables, template.date)
        self._patterns: dict[Shape, _Pattern | None] = {}
        self._proving = threading.Lock()

    def splice(self, simple: SimpleRows) -> Spliced | None:
        by_shape: dict[Shape | None, list[int]] = {}
        for row, shape in enumerate(simple.shapes):
            by_shape.setdefault(shape, []).append(row)
        contents = _Contents(simple.contents)
        with_control_token = np.flatnonzero(contents.matching(self._control_tokens))
        is_free = np.diff(with_control_token.searchsorted(simple.starts)) == 0
        groups, dropped = [], dict[int, str]()
        for shape, listed in by_shape.items():
            if shape and (pattern := self._pattern(shape)):
                rows = np.array(listed)
                rows = rows[
                    is_free[rows] & contents.pass_guards(pattern.proof, simple.starts[rows])
                ]
                groups.append((rows, pattern, simple.starts[rows]))
                for message in reversed(pattern.unwritten):
                    is_lost = contents.version(_TRIM).sizes[simple.starts[rows] + message] > 0
                    what = f"the text of {described(message, ROLES[shape.roles[message]])}"
                    dropped |= dict.fromkeys(rows[is_lost].tolist(), what)
        if not groups:
            return None
        text, loss = contents.paste([(pattern, firsts) for _, pattern, firsts in groups])
        return Spliced(np.concatenate([rows for rows, _, _ in groups]), text, loss, dropped)

    def _pattern(self, shape: Shape) -> _Pattern | None:
        with self._proving:
            is_wanted = len(self._patterns) < _MOST_SHAPES and len(shape.roles) <= _MOST_MESSAGES
            if is_wanted and shape not in self._patterns:
                try:
                    self._patterns[shape] = self._prove(shape)
                except (UnprovableError, Exception):  # The template will say what is wrong.
                    self._patterns[shape] = None
            return self._patterns.get(shape)

    def _prove(self, shape: Shape) -> _Pattern:
        proof = self._sandbox.proof = Proof()
        messages: list[dict[str, object]] = [
            SymbolicMessage(
                role=ROLES[code], content=Symbol(proof, proof.character_for(Slot(index)))
            )
            for index, code in enumerate(shape.roles)
        ]
        rendering = self._sandbox.render(messages)
        text, conversation = rendering.text, Conversation(messages, None, shape.prompt_messages)
        if any(len(stretches) > 1 for stretches in rendering.stretches.values()):
            raise UnprovableError  # Which of them counts depends on whether a content is blank.
        turns = list(self._template.turns(conversation, rendering))
        for turn in turns:
            self._guard_borders(proof, text, turn)

        borders = [border for turn in turns for border in (turn.start, turn.stop)]
        slots = (place for found in SLOT.finditer(text) for place in found.span())
        cuts = sorted({0, len(text), *borders, *slots})
        pieces = [proof.slot_of(text[a:b]) or text[a:b] for a, b in pairwise(cuts)]
        written = {piece.message for piece in pieces if isinstance(piece, Slot)}
        unwritten = [index for index in range(len(messages)) if index not in written]
        return _Pattern(proof, pieces, list(map(cuts.index, borders)), unwritten)

    def _guard_borders(self, proof: Proof, text: str, turn: Turn) -> None:
        """A content must not continue the header, nor look like the end of its turn."""
        own = text[turn.start : turn.stop]
        same = len(os.path.commonprefix([own, turn.header_left]))
        if same < len(turn.header_left) and (slot := proof.slot_of(own[same : same + 1])):
            proof.filled.add((slot, turn.header_left[same]))
        if slot := proof.slot_of(own.rstrip()[-1:]):
            proof.filled.add((Slot(slot.message, slot.strips + _TRIM), ""))
            proof.absent.update((slot.message, marker) for marker in self._template.markers)


class _Version:
    """All the contents of a batch, after the same strips."""

    def __init__(self, texts: pa.Array) -> None:
        self.texts = texts
        borders = offsets_of(texts)
        self.data = text_buffer(texts)[borders[0] : borders[-1]]
        self.starts, self.sizes = borders[:-1] - borders[0], np.diff(borders)

    @cached_property
    def characters(self) -> Integers:
        return to_numpy(character_counts(self.texts))


class _Contents:
    def __init__(self, texts: pa.Array) -> None:
        self._versions: dict[Strips, _Version] = {(): _Version(texts)}
        self._holding = cache(lambda text: self.matching([re.compile(re.escape(text.encode()))]))

    def version(self, strips: Strips) -> _Version:
        if strips not in self._versions:
            method, characters = strips[-1]
            trim = pc.utf8_ltrim if method == "lstrip" else pc.utf8_rtrim
            texts = self.version(strips[:-1]).texts
            self._versions[strips] = _Version(
                trim(texts, _WHITESPACE if characters is None else characters)
            )
        return self._versions[strips]

    def matching(self, patterns: Sequence[re.Pattern[bytes]]) -> NDArray[np.bool_]:
        """Which contents have a match. One that runs across a border counts for both sides."""
        whole = self._versions[()]
        found = np.zeros(len(whole.starts), np.bool_)
        spans = [
            match.span() for pattern in patterns for match in pattern.finditer(whole.data.data)
        ]
        if spans:
            found[whole.starts.searchsorted(np.array(spans) - [0, 1], "right") - 1] = True
        return found

    def pass_guards(self, proof: Proof, firsts: Integers) -> NDArray[np.bool_]:
        """For the conversations whose messages start at `firsts`."""
        passes = np.ones(len(firsts), np.bool_)
        for message, text in proof.absent:
            passes &= ~self._holding(text)[firsts + message]
        for slot, character in proof.filled:
            version, at = self.version(slot.strips), firsts + slot.message
            passes &= version.sizes[at] > 0
            if character and len(version.data):
                first_bytes = version.data.view(np.uint8).take(version.starts[at], mode="clip")
                passes &= first_bytes != character.encode()[0]
        return passes

    def paste(self, groups: list[tuple[_Pattern, Integers]]) -> tuple[pa.Array, pa.Array]:
        """The texts, and their ranges with loss, of the conversations that start at some messages.

        Every fixed text and every version of every content is an item of one table.
        """
        pieces = dict.fromkeys(piece for pattern, _ in groups for piece in pattern.pieces)
        fixed = [piece for piece in pieces if isinstance(piece, str)]
        versions = {p.strips: self.version(p.strips) for p in pieces if isinstance(p, Slot)}
        parts = [_Version(to_strings(fixed)), *versions.values()]
        first_items = dict(
            zip(versions, starts_of(np.array([len(p.sizes) for p in parts]))[1:], strict=False)
        )
        item_of: dict[str | Slot, int] = {text: index for index, text in enumerate(fixed)}
        item_of |= {p: first_items[p.strips] + p.message for p in pieces if isinstance(p, Slot)}
        sizes = np.concatenate([part.sizes for part in parts])
        characters = np.concatenate([part.characters for part in parts])

        items, text_sizes, borders, border_counts = [], [], [], []
        for pattern, firsts in groups:
            is_slot = np.array([isinstance(piece, Slot) for piece in pattern.pieces], np.int64)
            table = (
                np.array([item_of[piece] for piece in pattern.pieces], np.int64)
                + firsts[:, None] * is_slot
            )
            items.append(table.ravel())
            text_sizes.append(sizes[table].sum(axis=1))
            places = np.column_stack([0 * firsts, characters[table].cumsum(axis=1)])
            borders.append(places[:, pattern.loss_borders].ravel())
            border_counts.append(np.full(len(firsts), len(pattern.loss_borders)))
        each_item, text_starts = np.concatenate(items), starts_of(np.concatenate(text_sizes))
        source = np.concatenate([part.data for part in parts])
        data = splice(source, starts_of(sizes)[each_item], sizes[each_item], 0)
        buffers = [None, pa.py_buffer(text_starts), pa.py_buffer(data)]
        return (
            pa.Array.from_buffers(pa.large_string(), len(text_starts) - 1, buffers),
            to_lists(starts_of(np.concatenate(border_counts)), to_arrow(np.concatenate(borders))),
        )
