"""What the post-processors put around a text or a pair.

They are run once, on placeholders for the texts. That leaves a flat list of slots which holds
for every row, however the processors are chained.
"""

from dataclasses import dataclass, replace
from functools import cached_property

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


Segment = tuple[Slot, ...]
"""What a processor takes for one encoding. It holds at most one text, and follows its windows."""


@dataclass(frozen=True)
class Template:
    segments: tuple[Segment, ...]
    reserved: int
    """The tokens that truncation leaves room for."""
    wrapped_after: tuple[int, ...]
    """For each text, how many processors trim its offsets before one puts a token in front."""

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        return tuple(slot for segment in self.segments for slot in segment)

    @cached_property
    def texts(self) -> tuple[int, ...]:
        """The texts in the order of their places. An odd template repeats one or leaves it out."""
        return tuple(slot.text for slot in self.slots if slot.text is not None)

    @cached_property
    def ids(self) -> tuple[int, ...]:
        return tuple(slot.id for slot in self.slots if slot.text is None)

    def ending_in(self, eos: int) -> "Template":
        last = self.slots[-1] if self.slots else _token(eos, 0)
        if self.slots and last.text is None and last.id == eos:
            return self
        segments = (*self.segments, (_token(eos, last.type_id),))
        return replace(self, segments=segments, reserved=self.reserved + 1)


def build_template(
    processor: spec.PostProcessor | None, *, pair: bool, special_tokens: bool
) -> Template:
    segments: list[Segment] = [
        (Slot(text=text, type_id=text, later_type_id=text),) for text in range(1 + pair)
    ]
    reserved, wrapped_after = 0, [0] * len(segments)
    for step in _steps(processor):
        if isinstance(step, spec.ByteLevel | spec.RobertaProcessing) and step.trim_offsets:
            for text in {segment[0].text for segment in segments if segment}:
                if text is not None:
                    wrapped_after[text] += 1
        if isinstance(step, spec.TemplateProcessing):
            segments = _apply_template(step, segments, special_tokens)
            reserved += _count_tokens(step, step.pair if pair else step.single)
        elif isinstance(step, spec.BertProcessing):
            segments = _apply_bert(step, segments) if special_tokens else segments
            reserved += 3 if pair else 2
        elif isinstance(step, spec.RobertaProcessing):
            segments = _apply_roberta(step, segments, special_tokens)
            reserved += 4 if pair else 2
    return Template(tuple(segments), reserved if special_tokens else 0, tuple(wrapped_after))


def _steps(processor: spec.PostProcessor | None) -> list[spec.PostProcessor]:
    if isinstance(processor, spec.ProcessorSequence):
        return [step for inner in processor.processors for step in _steps(inner)]
    return [] if processor is None else [processor]


def _token(id: int, type_id: int) -> Slot:
    return Slot(id=id, special=True, type_id=type_id, later_type_id=type_id)


def _wrap(before: list[int], segment: Segment, after: int, type_id: int) -> Segment:
    """Whatever is wrapped counts as text from then on, even another processor's tokens."""
    inner = [replace(slot, special=False) for slot in segment]
    return (*(_token(id, type_id) for id in before), *inner, _token(after, type_id))


def _with_type(segment: Segment, type_id: int) -> Segment:
    return tuple(replace(slot, type_id=type_id) for slot in segment)


def _apply_bert(step: spec.BertProcessing, segments: list[Segment]) -> list[Segment]:
    cls, sep = step.cls[1], step.sep[1]
    return [
        _wrap([], segment, sep, 1) if index else _wrap([cls], segment, sep, 0)
        for index, segment in enumerate(segments)
    ]


def _apply_roberta(
    step: spec.RobertaProcessing, segments: list[Segment], special_tokens: bool
) -> list[Segment]:
    segments = [_with_type(segment, 0) for segment in segments]
    if not special_tokens:
        return segments
    cls, sep = step.cls[1], step.sep[1]
    return [
        _wrap([sep if index else cls], tuple(replace(p, later_type_id=0) for p in segment), sep, 0)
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
            result.append(_with_type(segments[place.id == "B"], place.type_id))
        elif special_tokens and (token := slot.special_token):
            if token.id not in step.special_tokens:
                raise TemplateError(f"the template uses {token.id!r}, which special_tokens lacks")
            ids = step.special_tokens[token.id].ids
            result.append(tuple(_token(id, token.type_id) for id in ids))
    return result


def _count_tokens(step: spec.TemplateProcessing, slots: list[spec.TemplateItem]) -> int:
    names = [slot.special_token.id for slot in slots if slot.special_token]
    return sum(len(step.special_tokens[name].ids) for name in names if name in step.special_tokens)
