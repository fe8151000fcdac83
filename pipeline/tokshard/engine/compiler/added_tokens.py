"""Numbers the added tokens as the reference does, whatever ids the file claims for them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tokshard import _engine
from tokshard.engine import program, spec
from tokshard.engine.compiler.tables import char_table, packed, trie
from tokshard.engine.decoders import spelled_in_bytes
from tokshard.engine.spec.values import Invalid, quote
from tokshard.engine.unicode import charset


class Added(NamedTuple):
    raw: program.AddedTokens
    normalized: program.AddedTokens
    names: program.AddedNames


def lower_added_tokens(
    parsed: spec.Spec, model_ids: Mapping[str, int], normalizer: list[program.Rewrite]
) -> Added:
    tokens = [token for token in parsed.added_tokens if token.content]
    normal_forms = _normalize([token.content for token in tokens if token.normalized], normalizer)
    ids: dict[str, int] = {}
    by_id: dict[int, spec.AddedToken] = {}  # Gaps in the vocabulary make ids collide: last wins.
    rewritten: dict[int, str] = {}
    next_id = len(parsed.model.vocab)
    for token in tokens:
        id = ids.get(token.content, model_ids.get(token.content))
        if id is None:
            id, next_id = next_id, next_id + 1
        ids[token.content], by_id[id] = id, token
        if token.normalized and normal_forms[token.content] != token.content:
            rewritten[id] = normal_forms[token.content]

    texts = {id: rewritten.get(id, token.content) for id, token in by_id.items()}
    special = frozenset(token.content for token in tokens if token.special)
    to_decode = {}
    if parsed.version == "2.0":  # It decodes a special token as such even if it is normalized.
        special |= {texts[id] for id, token in by_id.items() if token.special}
    if parsed.has_byte_level_model:  # The decoder would take the é of an added token for a byte.
        for id, token in by_id.items():
            is_spelled = token.content in model_ids
            to_decode[id] = token.content if is_spelled else spelled_in_bytes(texts[id].encode())
    names = program.AddedNames(ids, texts, special, to_decode)
    raw = {token.content: id for id, token in by_id.items() if not token.normalized}
    raw |= {token.content: ids[token.content] for token in tokens if token.as_in_tiktoken}
    ids_of_forms = _normalized_ids if parsed.version == "1.0" else _normalized_ids_of_version_2
    return Added(
        _matcher(raw, by_id, names, parsed.version),
        _matcher(ids_of_forms(by_id, names), by_id, names, parsed.version),
        names,
    )


def _normalized_ids_of_version_2(
    by_id: dict[int, spec.AddedToken], names: program.AddedNames
) -> dict[str, int]:
    """The id for each normalized form. Of tokens with the same form, the lowest id wins."""
    ids = {names.tokens[id]: id for id in sorted(by_id, reverse=True) if by_id[id].normalized}
    if "" in ids:
        raise Invalid(
            "added_tokens",
            f"{quote(by_id[ids['']].content)} is normalized to nothing",
            'Remove it, or set its "normalized" to false',
        )
    return ids


def _normalized_ids(by_id: dict[int, spec.AddedToken], names: program.AddedNames) -> dict[str, int]:
    """The id for each normalized form."""
    normalized: dict[str, int] = {}
    for id, token in by_id.items():
        if token.normalized and (rival := normalized.setdefault(names.tokens[id], id)) != id:
            raise Invalid(
                "added_tokens",
                f"{quote(by_id[rival].content)} and {quote(token.content)} are the same once "
                "normalized, so tokenizers picks one of their ids at random",
                'Remove one, or set its "normalized" to false',
            )
    if "" in normalized and len(normalized) > 1:
        raise Invalid(
            "added_tokens",
            f"{quote(by_id[normalized['']].content)} is normalized to nothing, and beside other "
            "normalized tokens that makes tokenizers loop for ever",
            'Remove it, or set its "normalized" to false',
        )
    return normalized


def _normalize(texts: list[str], normalizer: list[program.Rewrite]) -> dict[str, str]:
    try:
        return dict(zip(texts, _engine.normalize(normalizer, texts) if texts else [], strict=True))
    except _engine.RowFailure as failure:
        raise Invalid("added_tokens", f"a token cannot be normalized: {failure}") from None


def _matcher(
    ids: dict[str, int],
    by_id: dict[int, spec.AddedToken],
    names: program.AddedNames,
    version: spec.Version,
) -> program.AddedTokens:
    tokens = [by_id[id] for id in ids.values()]
    flags = [
        t.single_word | t.lstrip << 1 | t.rstrip << 2 | (t.content in names.special) << 3
        for t in tokens
    ]
    words = (
        [(charset("single_word", version), 1)] if any(token.single_word for token in tokens) else []
    )
    return program.AddedTokens(
        trie({content: index for index, content in enumerate(ids)}),
        packed(list(ids.values()), np.int32),
        packed(flags, np.uint8),
        char_table(words),
        searches_once=version == "1.0",
    )
