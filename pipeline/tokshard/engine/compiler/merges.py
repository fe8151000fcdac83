"""Facts about a BPE model's merges: which characters they never join, and which are never used."""

import string
from collections.abc import Mapping
from itertools import compress

import numpy as np
from msgspec.structs import replace

from tokshard import _engine
from tokshard.engine import program
from tokshard.engine.compiler.cuts import Seam
from tokshard.engine.compiler.tables import packed, vocabulary
from tokshard.engine.program import NO_ID
from tokshard.engine.unicode import CharSet

# Characters that tend to start a word, in sets that vocabularies treat alike. Any would be safe.
_OPENERS = (
    *" ▁Ġ",
    "\nĊ",
    string.digits,
    string.ascii_letters,
    string.punctuation,
    "，。、！？：；（）「」",
)


def find_seams(model: program.Model, ids: Mapping[str, int]) -> list[Seam]:
    """Pairs of sets between which a piece may be cut, because no merge joins them."""
    if (
        not isinstance(model, program.Bpe)
        or not spells_plainly(model)
        or len(model.whole_words.ids)
    ):
        return []
    if model.unknown is None and NO_ID in np.frombuffer(model.byte_ids, np.int32):
        return []  # A dropped character shifts the offsets of the whole piece.
    merges = np.frombuffer(model.merges, np.int32).reshape(-1, 3)
    first, last = np.zeros((2, max(ids.values(), default=0) + 1), np.uint32)
    first[list(ids.values())] = [ord(token[:1] or "\0") for token in ids]
    last[list(ids.values())] = [ord(token[-1:] or "\0") for token in ids]
    lefts, rights = last[merges[:, 0]], first[merges[:, 1]]
    seams = []
    for chars in _OPENERS:
        # An unknown character could fuse with the one before it.
        if openers := CharSet.of(char for char in chars if char in ids):
            joined = CharSet.of(set(lefts[openers.contains_each(rights)].tolist()))
            seams.append((~joined, openers))
    return seams


def without_idle_merges(
    model: program.Model, ids: Mapping[str, int], tokens: program.Strings
) -> program.Model:
    """Drops the merges that can never apply, and the whole words that merging finds anyway.

    Until a token is made, no merge crosses its ends, so the merges inside it are those that its
    text has alone. Only the last of these can ever make it. Converted vocabularies list about two
    merges for each token, and a smaller table stays in the processor's cache.
    """
    if not isinstance(model, program.Bpe) or not spells_plainly(model):
        return model
    merges = np.frombuffer(model.merges, np.int32).reshape(-1, 3)
    if not model.whole_words.ids and len(merges) < len(ids):
        return model  # There is too little to gain.
    no_words = vocabulary({})
    pairs = _engine.final_pairs(replace(model, whole_words=no_words), tokens).reshape(-1, 2)
    pair_by_id = np.full((max(ids.values(), default=0) + 1, 2), NO_ID, np.int32)
    pair_by_id[list(ids.values())] = pairs
    unmade = dict(compress(ids.items(), (pairs[:, 0] == NO_ID).tolist()))
    whole_words = vocabulary({token: id for token, id in unmade.items() if len(token) > 1})
    return replace(
        model,
        merges=packed(merges[(pair_by_id[merges[:, 2]] == merges[:, :2]).all(axis=1)], np.int32),
        whole_words=whole_words if model.whole_words.ids else no_words,
    )


def spells_plainly(model: program.Bpe) -> bool:
    """Whether each token that a merge takes stands for exactly the text that it is spelled as."""
    stand_ins = np.append(
        np.frombuffer(model.byte_ids, np.int32), NO_ID if model.unknown is None else model.unknown
    )
    operands = np.frombuffer(model.merges, np.int32).reshape(-1, 3)[:, :2]
    return not (
        model.prefix or model.suffix or model.shared_ids or np.isin(operands, stand_ins).any()
    )
