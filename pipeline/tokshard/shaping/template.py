"""What the post-processors put around a text or a pair.

They are run once, on placeholders for the texts. That leaves a flat list of slots which holds
for every row, however the processors are chained.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from tokshard.base.columns import NO_VALUE
from tokshard.engine import spec


class TemplateError(Exception):
    """The post-processor cannot be applied. The reference panics on it."""


@dataclass(frozen=True, kw_only=True)
class Slot:
    """One token of the template, or the place of a text."""

    text: int | None = None
    """0 for the first text, 1 for the second, None for the token `id`."""
    id: int = 0
    special: bool = False
    type_id: int
    later_type_id: int
    """The type id in windows after the first, which some processors forget to set."""


Ranges = tuple[tuple[int, range], ...]
"""Sequence ids, each with the slots that it is given to. Of two with one id, the last counts."""


@dataclass(frozen=True)
class Segment:
    """What a processor takes for one encoding. It has at most one text, and that text's windows."""

    slots: tuple[Slot, ...]
    ranges: Ranges = ()
    later_ranges: Ranges = ()
    """The ranges in windows after the first."""

    def as_sequence(self, id: int) -> "Segment":
        return replace(self, ranges=(*self.ranges, (id, range(len(self.slots)))))

    def changed(self, **values: Any) -> "Segment":
        return replace(self, slots=tuple(replace(slot, **values) for slot in self.slots))


@dataclass(frozen=True)
class Template:
    segments: tuple[Segment, ...]
    reserved: int
    """The tokens that truncation leaves room for."""
    wrapped_after: tuple[int, ...]
    """For each text, how many processors trim its offsets before one puts a token in front."""
    sets_types: bool = False
    """Whether a processor gives a pair's texts different type ids, as BERT's does."""

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        return tuple(slot for segment in self.segments for slot in segment.slots)

    @cached_property
    def texts(self) -> tuple[int, ...]:
        """The texts in the order of their places. An odd template repeats one or leaves it out."""
        return tuple(slot.text for slot in self.slots if slot.text is not None)

    @cached_property
    def ids(self) -> tuple[int, ...]:
        return tuple(slot.id for slot in self.slots if slot.text is None)

    @property
    def closing_ids(self) -> tuple[int, ...]:
        """The tokens that come after the last text."""
        closing = takewhile(lambda slot: slot.text is None, reversed(self.slots))
        return tuple(slot.id for slot in closing)[::-1]

    def sequence_ids(self, is_later: Sequence[bool]) -> list[int]:
        """For each slot and, last, for padding. `is_later` says which slots go with later windows.

        As in the reference, an id that no processor has given a range covers the whole row.
        """
        ranges, start = dict[int, range](), 0
        for segment in self.segments:
            own = segment.later_ranges if segment.slots and is_later[start] else segment.ranges
            ranges |= {id: range(start + each.start, start + each.stop) for id, each in own}
            start += len(segment.slots)
        values = [NO_VALUE] * (start + 1)
        for id in range(max(len(ranges), 1)):
            for index in ranges.get(id, range(start + 1)):
                values[index] = id
        return values

    def ending_in(self, eos: int) -> "Template":
        last = self.slots[-1] if self.slots else _token(eos, 0)
        if self.slots and last.text is None and last.id == eos:
            return self
        segments = (*self.segments, Segment((_token(eos, last.type_id),)))
        return replace(self, segments=segments, reserved=self.reserved + 1)


def build_template(
    processor: spec.PostProcessor | None, *, pair: bool, special_tokens: bool
) -> Template:
    segments = [Segment((Slot(text=n, type_id=n, later_type_id=n),)) for n in range(1 + pair)]
    if pair or processor is not None:
        segments = [segment.as_sequence(id) for id, segment in enumerate(segments)]
    if processor is not None:
        segments = [replace(segment, later_ranges=segment.ranges) for segment in segments]
    reserved, wrapped_after, steps = 0, [0] * len(segments), spec.processors_in(processor)
    for step in steps:
        if isinstance(step, spec.ByteLevel | spec.RobertaProcessing) and step.trim_offsets:
            for text in {segment.slots[0].text for segment in segments if segment.slots}:
                if text is not None:
                    wrapped_after[text] += 1
        if isinstance(step, spec.ByteLevel):
            segments = [segment.as_sequence(id) for id, segment in enumerate(segments)]
        elif isinstance(step, spec.TemplateProcessing):
            segments = _apply_template(step, segments, special_tokens)
            reserved += _count_tokens(step, step.pair if pair else step.single)
        elif isinstance(step, spec.BertProcessing):
            segments = _apply_bert(step, segments) if special_tokens else segments
            reserved += 3 if pair else 2
        elif isinstance(step, spec.RobertaProcessing):
            segments = _apply_roberta(step, segments, special_tokens)
            reserved += 4 if pair else 2
    # With no processor that sets them, the second text has type 1 though no model expects that.
    setters = spec.TemplateProcessing | spec.BertProcessing
    types = {slot.type_id for segment in segments for slot in segment.slots}
    sets_types = len(types) > 1 and any(isinstance(step, setters) for step in steps)
    reserved = reserved if special_tokens else 0
    return Template(tuple(segments), reserved, tuple(wrapped_after), sets_types)


def _token(id: int, type_id: int) -> Slot:
    return Slot(id=id, special=True, type_id=type_id, later_type_id=type_id)


def _wrap(before: list[int], segment: Segment, after: int, type_id: int, sequence: int) -> Segment:
    """Whatever is wrapped counts as text from then on, even another processor's tokens."""
    inner = segment.changed(special=False).slots
    ranges = ((sequence, range(len(before), len(before) + len(inner))),)
    slots = (*(_token(id, type_id) for id in before), *inner, _token(after, type_id))
    return Segment(slots, ranges, ranges)


def _apply_bert(step: spec.BertProcessing, segments: list[Segment]) -> list[Segment]:
    cls, sep = step.cls[1], step.sep[1]
    return [
        _wrap([], segment, sep, 1, 1) if index else _wrap([cls], segment, sep, 0, 0)
        for index, segment in enumerate(segments)
    ]


def _apply_roberta(
    step: spec.RobertaProcessing, segments: list[Segment], special_tokens: bool
) -> list[Segment]:
    segments = [segment.changed(type_id=0) for segment in segments]
    if not special_tokens:
        return segments
    cls, sep = step.cls[1], step.sep[1]
    return [
        _wrap([sep if index else cls], segment.changed(later_type_id=0), sep, 0, min(index, 1))
        for index, segment in enumerate(segments)
    ]


def _apply_template(
    step: spec.TemplateProcessing, segments: list[Segment], special_tokens: bool
) -> list[Segment]:
    if len(segments) not in (1, 2):
        raise TemplateError(
            f"a template takes one or two sequences, but the processor before it gives "
            f"{len(segments)}"
        )
    result = []
    for slot in step.pair if len(segments) == 2 else step.single:
        if place := slot.sequence:
            if place.id == "B" and len(segments) == 1:
                raise TemplateError("the template for a single text uses the second text, $B")
            index = int(place.id == "B")
            result.append(segments[index].changed(type_id=place.type_id).as_sequence(index))
        elif special_tokens and (token := slot.special_token):
            if token.id not in step.special_tokens:
                raise TemplateError(f"the template uses {token.id!r}, which special_tokens lacks")
            ids = step.special_tokens[token.id].ids
            result.append(Segment(tuple(_token(id, token.type_id) for id in ids)))
    return result


def _count_tokens(step: spec.TemplateProcessing, slots: list[spec.TemplateItem]) -> int:
    names = [slot.special_token.id for slot in slots if slot.special_token]
    return sum(len(step.special_tokens[name].ids) for name in names if name in step.special_tokens)
