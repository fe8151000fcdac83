"""Compiles a tokenizer file into a `Program`."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import TypeVar

import numpy as np

from tokshard.engine import program, spec
from tokshard.engine.compiler.added_tokens import lower_added_tokens
from tokshard.engine.compiler.byte_spelling import lower_byte_spelling
from tokshard.engine.compiler.cuts import plan_shortcut
from tokshard.engine.compiler.fusing import fuse
from tokshard.engine.compiler.merges import find_seams, without_idle_merges
from tokshard.engine.compiler.models import ids_by_token, lower_model, lower_vocabulary
from tokshard.engine.compiler.normalizers import lower_normalizer
from tokshard.engine.compiler.pre_tokenizers import lower_pre_tokenizer
from tokshard.engine.files import TokenizerFile
from tokshard.engine.patterns import PatternError
from tokshard.engine.spec.values import Invalid, quote
from tokshard.errors import TokenizerError

MOST_STAGES = 1_000

_Component = TypeVar("_Component")
_Stage = TypeVar("_Stage")


def compile_tokenizer(file: TokenizerFile) -> program.Program:
    """Raises TokenizerError."""
    source = spec.parse(file)
    try:
        return _compile(source)
    except Invalid as error:
        raise TokenizerError(f"{file.name}, {error}") from None


def _compile(source: spec.Spec) -> program.Program:
    normalizer = _stages("normalizer", lower_normalizer, source.normalizer)
    pre_tokenizer = _stages("pre_tokenizer", lower_pre_tokenizer, source.pre_tokenizer)
    ids = ids_by_token(source.model)
    vocabulary = lower_vocabulary(source.model, ids)
    model = without_idle_merges(lower_model(source.model, ids), ids, vocabulary.tokens)
    added = lower_added_tokens(source.added_tokens, ids, len(source.model.vocab), normalizer)
    trims = list(_trims(source.post_processor))
    if trims:
        _check_trimming(ids)
    spelled_last = pre_tokenizer[-1:] == [program.ByteMap()]
    splits = any(isinstance(stage, program.Splitter) for stage in pre_tokenizer)
    # Seams are between the characters that the model sees, which a byte map has respelled.
    seams = [] if spelled_last and splits else find_seams(model, ids)
    return program.Program(
        raw_tokens=added.raw,
        normalizer=normalizer,
        fused=fuse(normalizer),
        normalized_tokens=added.normalized,
        pre_tokenizer=pre_tokenizer,
        vocabulary=vocabulary,
        model=model,
        byte_spelling=lower_byte_spelling(model, ids) if spelled_last else None,
        shortcut=plan_shortcut(pre_tokenizer, seams, cacheable=not _overshoots(model)),
        trims=trims,
        added_names=added.names,
        post_processor=source.post_processor,
        decoder=source.decoder,
        truncation=source.truncation,
        padding=source.padding,
    )


def _stages(
    path: str, lower: Callable[[_Component], Iterator[_Stage]], component: _Component | None
) -> list[_Stage]:
    try:
        stages = [] if component is None else list(islice(lower(component), MOST_STAGES + 1))
    except PatternError as error:
        raise Invalid(path, str(error)) from None
    if len(stages) > MOST_STAGES:
        raise Invalid(path, f"there are more than {MOST_STAGES:,} steps, the limit")
    return stages


def _trims(processor: spec.PostProcessor | None) -> Iterator[bool]:
    if isinstance(processor, spec.ProcessorSequence):
        for member in processor.processors:
            yield from _trims(member)
    elif isinstance(processor, spec.ByteLevel | spec.RobertaProcessing) and processor.trim_offsets:
        yield processor.add_prefix_space


def _check_trimming(ids: Mapping[str, int]) -> None:
    """Offsets are trimmed by id, which two tokens that differ in their spaces cannot share."""

    def spaces(token: str) -> list[int]:
        blanked = token.replace("Ġ", " ")
        return [len(token) - len(rest) for rest in (blanked.lstrip(), blanked.rstrip())]

    tokens = {id: token for token, id in ids.items()}
    for token, id in ids.items() if len(tokens) < len(ids) else ():
        if spaces(token) != spaces(tokens[id]):
            raise Invalid(
                "model.vocab",
                f"{quote(token)} and {quote(tokens[id])} share the id {id}, so their trimmed "
                "offsets are undefined",
                "Give each its own id",
            )


def _overshoots(model: program.Model) -> bool:
    """Whether offsets can pass the piece's end. They then depend on the row, and are not cached."""
    return (
        isinstance(model, program.Bpe)
        and bool(model.prefix or model.suffix)
        and bool((np.frombuffer(model.byte_ids, np.int32) != program.NO_ID).any())
    )
