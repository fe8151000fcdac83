"""The fast layer: renders each shape of conversation once, and pastes a batch's contents in.

It changes no result. A row that fails a guard, or whose shape cannot be proved, is left
to the template itself.
"""

import re
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property, partial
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
from tokshard.examples.chat.dropped import Dropped
from tokshard.examples.chat.messages import Message
from tokshard.examples.chat.patterns import Pattern, Prover
from tokshard.examples.chat.shapes import NoShapeError, taken_apart
from tokshard.examples.chat.simple import SPEAKERS, SimpleRows
from tokshard.examples.chat.symbols import Proof, Slot, Strips, UnprovableError
from tokshard.examples.chat.template import ChatTemplate
from tokshard.examples.chat.values import BadConversationError, is_blank
from tokshard.shaping.kind import TooMuchTextError

_MOST_SHAPES, _MOST_MESSAGES = 4096, 200
_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))


class Spliced(NamedTuple):
    rows: Integers
    """Their indexes in the batch, in any order."""
    text: pa.Array
    loss: pa.Array
    dropped: dict[int, Dropped]
    """By a row's index in the batch, what the template has left out."""


class Splicer:
    """Its methods raise TooMuchTextError if the texts would take over `most_bytes`."""

    def __init__(self, template: ChatTemplate, check: Callable[[list[Message]], None]) -> None:
        """`check` raises for messages that make a bad row."""
        self._template = template
        self._control_tokens = [re.compile(e.pattern.encode()) for e in template.control.patterns]
        self._prover, self._check = Prover(template), check
        self._patterns: dict[Hashable, Pattern | None] = {}
        self._proving = threading.Lock()

    def splice_simple(self, simple: SimpleRows, most_bytes: int) -> Spliced | None:
        groups = [
            (pattern, rows)
            for shape, rows in simple.by_shape()
            if (pattern := self._pattern(shape, len(shape), partial(self._example_of, shape)))
            and not pattern.proof.as_json
        ]
        return self._splice(groups, simple.starts, simple.contents, most_bytes)

    def splice_others(
        self, conversations: Sequence[Conversation | str], most_bytes: int
    ) -> Spliced | None:
        """For those with tools, calls or reasoning, at the cost of some Python for each."""
        groups: dict[int, tuple[Pattern, list[int]]] = {}
        contents, starts = list[str](), [0]
        for row, conversation in enumerate(conversations):
            if found := self._taken_apart(conversation):
                groups.setdefault(id(found[0]), (found[0], []))[1].append(row)
                contents += found[1]
            starts.append(len(contents))
        return self._splice([*groups.values()], np.array(starts), to_strings(contents), most_bytes)

    def _example_of(self, shape: bytes) -> Conversation:
        speakers = (SPEAKERS[code] for code in shape)
        messages = [Message(role, "Text.", has_loss=has_loss) for role, has_loss in speakers]
        return self._template.renderer.fitted(Conversation(messages))

    def _taken_apart(self, conversation: Conversation | str) -> tuple[Pattern, list[str]] | None:
        if isinstance(conversation, str):
            return None
        renderer = self._template.renderer
        try:
            fitted = renderer.fitted(conversation)
            shape, texts = taken_apart(fitted, has_parts=renderer.content_form is list)
            pattern = self._patterns.get(shape)
            if not pattern and not any(map(is_blank, texts)):  # A blank text is no good example.
                pattern = self._pattern(shape, len(fitted.messages), lambda: fitted)
            return (pattern, texts + pattern.json_texts(fitted, texts)) if pattern else None
        except (NoShapeError, BadConversationError, TypeError, ValueError, RecursionError):
            return None  # That is left to the template.

    def _pattern(
        self, shape: Hashable, messages: int, example: Callable[[], Conversation]
    ) -> Pattern | None:
        if shape in self._patterns:
            return self._patterns[shape]
        with self._proving:
            if len(self._patterns) < _MOST_SHAPES and messages <= _MOST_MESSAGES:
                try:
                    self._check((conversation := example()).messages)
                    self._patterns[shape] = self._prover.prove(conversation)
                except (UnprovableError, Exception):  # The template will say what is wrong.
                    self._patterns[shape] = None
            return self._patterns.get(shape)

    def _splice(
        self,
        groups: Sequence[tuple[Pattern, list[int] | Integers]],
        starts: Integers,
        texts: pa.Array,
        most_bytes: int,
    ) -> Spliced | None:
        """`starts` says where each row's texts start."""
        if not groups:
            return None
        contents = _Contents(texts)
        unusual = np.flatnonzero(contents.matching(self._control_tokens) | contents.are_blank())
        is_usual = np.diff(unusual.searchsorted(starts)) == 0
        passed, dropped = [], dict[int, Dropped]()
        for pattern, listed in groups:
            rows = np.asarray(listed)
            passed.append(rows[is_usual[rows] & contents.pass_guards(pattern.proof, starts[rows])])
            if pattern.dropped:
                dropped |= dict.fromkeys(passed[-1].tolist(), pattern.dropped)
        firsts = [
            (pattern, starts[rows]) for (pattern, _), rows in zip(groups, passed, strict=True)
        ]
        return Spliced(np.concatenate(passed), *contents.paste(firsts, most_bytes), dropped)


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
            trimmed = trim(texts, _WHITESPACE if characters is None else characters)
            self._versions[strips] = _Version(trimmed)
        return self._versions[strips]

    def are_blank(self) -> NDArray[np.bool_]:
        whole = self._versions[()]
        is_blank: NDArray[np.bool_] = whole.sizes == 0
        is_blank[to_numpy(pc.indices_nonzero(pc.utf8_is_space(whole.texts)))] = True
        return is_blank

    def matching(self, patterns: Sequence[re.Pattern[bytes]]) -> NDArray[np.bool_]:
        """Which contents have a match. One that runs across a border counts for both sides."""
        whole = self._versions[()]
        found = np.zeros(len(whole.starts), np.bool_)
        spans = [match.span() for each in patterns for match in each.finditer(whole.data.data)]
        if spans:
            found[whole.starts.searchsorted(np.array(spans) - [0, 1], "right") - 1] = True
        return found

    def pass_guards(self, proof: Proof, firsts: Integers) -> NDArray[np.bool_]:
        """For the conversations whose messages start at `firsts`."""
        passes = np.ones(len(firsts), np.bool_)
        for number, text in proof.absent:
            passes &= ~self._holding(text)[firsts + number]
        for slot, character in proof.filled:
            version, at = self.version(slot.strips), firsts + slot.text
            passes &= version.sizes[at] > 0
            if character and len(version.data):
                first_bytes = version.data.view(np.uint8).take(version.starts[at], mode="clip")
                passes &= first_bytes != character.encode()[0]
        return passes

    def paste(
        self, groups: list[tuple[Pattern, Integers]], most_bytes: int
    ) -> tuple[pa.Array, pa.Array]:
        """The texts, and their ranges with loss, of the conversations whose texts start there.

        Every fixed text and every version of every content is an item of one table.
        """
        pieces = dict.fromkeys(piece for pattern, _ in groups for piece in pattern.pieces)
        fixed = [piece for piece in pieces if isinstance(piece, str)]
        versions = {p.strips: self.version(p.strips) for p in pieces if isinstance(p, Slot)}
        parts = [_Version(to_strings(fixed)), *versions.values()]
        part_starts = starts_of(np.array([len(part.sizes) for part in parts]))
        first_items = dict(zip(versions, part_starts[1:-1], strict=True))
        item_of: dict[str | Slot, int] = {text: index for index, text in enumerate(fixed)}
        item_of |= {p: first_items[p.strips] + p.text for p in pieces if isinstance(p, Slot)}
        sizes = np.concatenate([part.sizes for part in parts])
        characters = np.concatenate([part.characters for part in parts])

        pasted = sum(len(pattern.pieces) * len(firsts) for pattern, firsts in groups)
        if 8 * pasted > most_bytes:
            raise TooMuchTextError(most_bytes / (8 * pasted))
        items, text_sizes, borders, border_counts = [], [], [], []
        for pattern, firsts in groups:
            is_slot = np.array([isinstance(piece, Slot) for piece in pattern.pieces], np.int64)
            first_row = np.array([item_of[piece] for piece in pattern.pieces], np.int64)
            table = first_row + firsts[:, None] * is_slot
            items.append(table.ravel())
            text_sizes.append(sizes[table].sum(axis=1))
            places = np.column_stack([0 * firsts, characters[table].cumsum(axis=1)])
            borders.append(places[:, pattern.loss_borders].ravel())
            border_counts.append(np.full(len(firsts), len(pattern.loss_borders)))
        each_item, text_starts = np.concatenate(items), starts_of(np.concatenate(text_sizes))
        if text_starts[-1] > most_bytes:
            raise TooMuchTextError(most_bytes / text_starts[-1])
        pool = np.concatenate([part.data for part in parts])
        data = splice(pool, starts_of(sizes)[each_item], sizes[each_item], 0)
        buffers = [None, pa.py_buffer(text_starts), pa.py_buffer(data)]
        return (
            pa.Array.from_buffers(pa.large_string(), len(text_starts) - 1, buffers),
            to_lists(starts_of(np.concatenate(border_counts)), to_arrow(np.concatenate(borders))),
        )
