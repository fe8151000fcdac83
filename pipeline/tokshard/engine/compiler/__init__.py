"""Compiles a tokenizer file into a `Program`."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import TypeVar

from msgspec.structs import replace

from tokshard import _engine
from tokshard.engine import program, spec
from tokshard.engine.compiler.added_tokens import lower_added_tokens
from tokshard.engine.compiler.byte_spelling import lower_byte_spelling
from tokshard.engine.compiler.cuts import plan_shortcut
from tokshard.engine.compiler.fusing import fuse
from tokshard.engine.compiler.inner_cuts import with_inner_cuts
from tokshard.engine.compiler.letter_words import special_bytes_around_letters
from tokshard.engine.compiler.merges import BpeDraft, find_seams, without_idle_merges
from tokshard.engine.compiler.models import (
    ids_by_token,
    lower_bpe,
    lower_other_model,
    lower_vocabulary,
)
from tokshard.engine.compiler.normalizers import lower_normalizer
from tokshard.engine.compiler.pre_tokenizers import lower_pre_tokenizer
from tokshard.engine.compiler.swaps import is_swap, without_idle_splits
from tokshard.engine.decoders import BYTE_OF_CHAR
from tokshard.engine.files import TokenizerFile
from tokshard.engine.patterns import PatternError
from tokshard.engine.spec.values import Invalid, quote
from tokshard.errors import TokenizerError

MOST_OPERATIONS = 1_000

_Component = TypeVar("_Component")
_Operation = TypeVar("_Operation")


def compile_tokenizer(file: TokenizerFile) -> program.Program:
    """Raises TokenizerError."""
    parsed = spec.parse(file)
    try:
        return _compile(parsed)
    except Invalid as error:
        raise TokenizerError(f"{file.name}, {error}") from None
    except _engine.BadTable as error:
        raise TokenizerError(f"{file.name}: the tokenizer cannot be run: {error}.") from None


def _compile(parsed: spec.Spec) -> program.Program:
    normalizer = _operations("normalizer", lower_normalizer, parsed.normalizer, parsed.version)
    pre_tokenizer = _operations(
        "pre_tokenizer", lower_pre_tokenizer, parsed.pre_tokenizer, parsed.version
    )
    ids = ids_by_token(parsed.model)
    vocabulary = lower_vocabulary(parsed.model, ids)
    added = lower_added_tokens(parsed, ids, normalizer)
    trims = [
        each.add_prefix_space
        for each in spec.processors_in(parsed.post_processor)
        if isinstance(each, spec.ByteLevel | spec.RobertaProcessing) and each.trim_offsets
    ]
    if trims:
        _check_trimming(ids)
    # The cache comes after the normalizer. Swaps at its end can as well open the pre-tokenizer,
    # unless added tokens are looked for between the two.
    while normalizer and is_swap(normalizer[-1]) and not added.normalized.ids:
        pre_tokenizer.insert(0, normalizer.pop())
    pre_tokenizer = list(without_idle_splits(pre_tokenizer))

    model: program.Model
    if isinstance(parsed.model, spec.BPE):
        draft = without_idle_merges(BpeDraft.of(parsed.model), vocabulary.tokens)
        if reserved := {token.content for token in parsed.added_tokens if token.as_in_tiktoken}:
            words = {word: id for word, id in draft.whole_words.items() if word not in reserved}
            draft = dataclasses.replace(draft, whole_words=words)
        if parsed.has_byte_level_model:
            _check_spelling(parsed.model, added.names)
        model, shortcut = _bpe_and_shortcut(draft, pre_tokenizer)
    else:
        model = lower_other_model(parsed.model, ids, vocabulary.tokens)
        shortcut = plan_shortcut(pre_tokenizer, [], cacheable=True)
    return program.Program(
        raw_tokens=added.raw,
        normalizer=normalizer,
        fused=fuse(normalizer, parsed.version),
        normalized_tokens=added.normalized,
        pre_tokenizer=pre_tokenizer,
        vocabulary=vocabulary,
        model=model,
        shortcut=shortcut,
        trims=trims,
        added_names=added.names,
        post_processor=parsed.post_processor,
        decoder=parsed.decoder,
        truncation=parsed.truncation,
        padding=parsed.padding,
    )


def _bpe_and_shortcut(
    model: BpeDraft, operations: list[program.Operation]
) -> tuple[program.Bpe, program.Shortcut]:
    spelled_last = operations[-1:] == [program.ByteMap()]
    splits = any(isinstance(operation, program.Splitter) for operation in operations)
    # Seams are between the characters that the model sees, which a byte map has respelled.
    seams = [] if spelled_last and splits else find_seams(model)
    shortcut = plan_shortcut(operations, seams, cacheable=not model.overshoots())
    spells = spelled_last and shortcut.cut_level < len(operations)
    if not spells:
        return lower_bpe(model, None), shortcut
    if model.spells_plainly():
        bypassed = operations[shortcut.cut_level : -1]
        shortcut = replace(shortcut, special_bytes=special_bytes_around_letters(bypassed))
        shortcut = with_inner_cuts(shortcut, bypassed, model)
    return lower_bpe(model, lower_byte_spelling(model)), shortcut


def _operations(
    path: str,
    lower: Callable[[_Component, spec.Version], Iterator[_Operation]],
    component: _Component | None,
    version: spec.Version,
) -> list[_Operation]:
    if component is None:
        return []
    try:
        operations = list(islice(lower(component, version), MOST_OPERATIONS + 1))
    except PatternError as error:
        raise Invalid(path, str(error)) from None
    if len(operations) > MOST_OPERATIONS:
        raise Invalid(path, f"there are more than {MOST_OPERATIONS:,} steps, the limit")
    return operations


def _check_spelling(model: spec.BPE, added: program.AddedNames) -> None:
    """tokenizers 1.0 reads a character outside the byte alphabet as its own bytes. That shows only
    where the model looks up whole words, or a byte with its affixes."""
    if model.ignore_merges or model.continuing_subword_prefix or model.end_of_word_suffix:
        for token in model.vocab:
            if not BYTE_OF_CHAR.keys() >= set(token) and token not in added.ids:
                problem = f"the model is byte-level, but {quote(token)} is not spelled in bytes"
                raise Invalid("model.vocab", problem, "Spell it so, or make it an added token")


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
