"""Lowers the model to the kernel's tables."""

from collections.abc import Mapping

import numpy as np

from tokshard.engine import program, spec
from tokshard.engine.compiler.tables import char_table, packed, strings, vocabulary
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


def lower_model(model: spec.Model, ids: Mapping[str, int]) -> program.Model:
    match model:
        case spec.BPE():
            return _bpe(model)
        case spec.Unigram(scored, unk_id, byte_fallback):
            return program.Unigram(
                scores=packed([score for _, score in scored], np.float64),
                byte_ids=_byte_ids(ids if byte_fallback else {}),
                unknown=NO_ID if unk_id is None else unk_id,
            )
        case spec.WordPiece(_, unk_token, prefix, most_chars):
            return program.WordPiece(prefix, min(most_chars, 1 << 32), ids.get(unk_token, NO_ID))
        case spec.WordLevel(_, unk_token):
            return program.WordLevel(ids.get(unk_token, NO_ID))


def _bpe(model: spec.BPE) -> program.Bpe:
    ids = model.vocab
    prefix, suffix = model.continuing_subword_prefix or "", model.end_of_word_suffix or ""
    affixes = [("", ""), (prefix, ""), ("", suffix), (prefix, suffix)]
    alphabets = {pair: _alphabet(ids, *pair) for pair in set(affixes)}
    return program.Bpe(
        alphabet=[alphabets[pair] for pair in affixes],
        prefix=prefix,
        suffix=suffix,
        byte_ids=_byte_ids(ids if model.byte_fallback else {}),
        unknown=None if model.unk_token is None else ids.get(model.unk_token, NO_ID),
        fuse_unknown=model.fuse_unk,
        merges=packed(model.merge_ids, np.int32),
        shared_ids=len(set(ids.values())) < len(ids),
        whole_words=vocabulary(ids if model.ignore_merges else {}),
    )


def _alphabet(ids: Mapping[str, int], prefix: str, suffix: str) -> program.CharTable:
    """1 + the id of each character's token, when it is spelled with these affixes."""
    length = len(prefix) + 1 + len(suffix)
    return char_table(
        points={
            ord(token[len(prefix)]): id + 1
            for token, id in ids.items()
            if len(token) == length and token.startswith(prefix) and token.endswith(suffix)
        }
    )


def _byte_ids(ids: Mapping[str, int]) -> memoryview:
    return packed([ids.get(f"<0x{byte:02X}>", NO_ID) for byte in range(256)], np.int32)
