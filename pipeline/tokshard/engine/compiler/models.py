"""Lowers the model to the kernel's tables."""

from collections.abc import Mapping

import numpy as np

from tokshard import _engine
from tokshard.engine import program, spec
from tokshard.engine.compiler.merges import BpeDraft
from tokshard.engine.compiler.tables import byte_token_ids, packed, strings, trie, vocabulary
from tokshard.engine.program import NO_ID
from tokshard.engine.spec.values import Invalid

MOST_IDS = 2_000_000
MOST_MERGES = 4_000_000


def ids_by_token(model: spec.Model) -> Mapping[str, int]:
    if isinstance(model, spec.Unigram):
        return {token: id for id, (token, _) in enumerate(model.vocab)}
    return model.vocab


def lower_vocabulary(model: spec.Model, ids: Mapping[str, int]) -> program.Vocabulary:
    if max(max(ids.values(), default=0), len(model.vocab)) > MOST_IDS:
        raise Invalid("model.vocab", f"tokens and their ids are limited to {MOST_IDS:,}")
    if isinstance(model, spec.BPE) and len(model.merge_ids) > MOST_MERGES:
        raise Invalid("model.merges", f"merges are limited to {MOST_MERGES:,}")
    if isinstance(model, spec.Unigram):
        tokens = [token for token, _ in model.vocab]
        return program.Vocabulary(strings(tokens), packed(np.arange(len(tokens)), np.int32))
    return vocabulary(ids)


def lower_bpe(model: BpeDraft, byte_spelling: program.ByteSpelling | None) -> program.Bpe:
    affixes = [("", ""), (model.prefix, ""), ("", model.suffix), (model.prefix, model.suffix)]
    alphabets = {pair: model.alphabet(*pair) for pair in set(affixes)}
    return program.Bpe(
        alphabet=[alphabets[pair] for pair in affixes],
        prefix=model.prefix,
        suffix=model.suffix,
        byte_ids=packed(model.byte_ids, np.int32),
        unknown=model.unknown,
        fuse_unknown=model.fuse_unknown,
        merges=model.merge_table(),
        shared_ids=model.shared_ids,
        whole_words=trie(model.whole_words),
        byte_spelling=byte_spelling,
    )


def lower_other_model(
    model: spec.Unigram | spec.WordPiece | spec.WordLevel,
    ids: Mapping[str, int],
    tokens: program.Strings,
) -> program.Model:
    match model:
        case spec.Unigram(scored, unk_id, byte_fallback):
            scores = packed([score for _, score in scored], np.float64)
            nodes, longest, candidates = (
                memoryview(a) for a in _engine.build_unigram(tokens, scores)
            )
            byte_ids = packed(byte_token_ids(ids if byte_fallback else {}), np.int32)
            return program.Unigram(
                nodes, longest, candidates, byte_ids, NO_ID if unk_id is None else unk_id
            )
        case spec.WordPiece(_, unk_token, prefix, most_chars):
            return program.WordPiece(
                trie(ids), prefix, min(most_chars, 1 << 32), ids.get(unk_token, NO_ID)
            )
        case spec.WordLevel(_, unk_token):
            return program.WordLevel(trie(ids), ids.get(unk_token, NO_ID))
