"""Facts about a BPE model's merges: which characters they never join, and which are never used."""

import string
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from tokshard import _engine
from tokshard.engine import program, spec
from tokshard.engine.compiler.cuts import Seam
from tokshard.engine.compiler.tables import byte_token_ids, char_table, packed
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


@dataclass(frozen=True, kw_only=True)
class BpeDraft:
    """A BPE model in the form that the proofs read, before its tables are built."""

    ids: dict[str, int]
    merges: NDArray[np.int64]
    """For each merge, the ids of its left token, its right token and its result."""
    whole_words: dict[str, int]
    """A word that is among these is not merged."""
    prefix: str
    suffix: str
    byte_ids: NDArray[np.int32]
    unknown: int | None
    fuse_unknown: bool
    shared_ids: bool

    @classmethod
    def of(cls, model: spec.BPE) -> "BpeDraft":
        ids = model.vocab
        return cls(
            ids=ids,
            merges=model.merge_ids.astype(np.int64),
            whole_words=ids if model.ignore_merges else {},
            prefix=model.continuing_subword_prefix or "",
            suffix=model.end_of_word_suffix or "",
            byte_ids=byte_token_ids(ids if model.byte_fallback else {}),
            unknown=None if model.unk_token is None else ids.get(model.unk_token, NO_ID),
            fuse_unknown=model.fuse_unk,
            shared_ids=len(set(ids.values())) < len(ids),
        )

    def alphabet(self, prefix: str = "", suffix: str = "") -> program.CharTable:
        """1 + the id of each character's token, when it is spelled with these affixes."""
        length = len(prefix) + 1 + len(suffix)
        return char_table(
            points={
                ord(token[len(prefix)]): id + 1
                for token, id in self.ids.items()
                if len(token) == length and token.startswith(prefix) and token.endswith(suffix)
            }
        )

    def merge_table(self) -> program.MergeTable:
        multiplier, *arrays = _engine.build_merge_table(packed(self.merges, np.uint32))
        return program.MergeTable(multiplier, *(memoryview(array) for array in arrays))

    def spells_plainly(self) -> bool:
        """Whether each token that a merge takes stands for exactly the text it is spelled as."""
        stand_ins = np.append(self.byte_ids, NO_ID if self.unknown is None else self.unknown)
        merges_stand_ins = np.isin(self.merges[:, :2], stand_ins).any()
        return not (self.prefix or self.suffix or self.shared_ids or merges_stand_ins)

    def overshoots(self) -> bool:
        """Whether offsets can pass a word's end. They then depend on the row."""
        return bool(self.prefix or self.suffix) and bool((self.byte_ids != NO_ID).any())


def find_seams(model: BpeDraft) -> list[Seam]:
    """Pairs of sets between which a piece may be cut, because no merge joins them."""
    if model.whole_words or not model.spells_plainly():
        return []
    if model.unknown is None and NO_ID in model.byte_ids:
        return []  # A dropped character shifts the offsets of the whole piece.
    ids = model.ids
    first, last = np.zeros((2, max(ids.values(), default=0) + 1), np.uint32)
    first[list(ids.values())] = [ord(token[:1] or "\0") for token in ids]
    last[list(ids.values())] = [ord(token[-1:] or "\0") for token in ids]
    lefts, rights = last[model.merges[:, 0]], first[model.merges[:, 1]]
    seams = []
    for chars in _OPENERS:
        # An unknown character could fuse with the one before it.
        if openers := CharSet.of(char for char in chars if char in ids):
            joined = CharSet.of(set(lefts[openers.contains_each(rights)].tolist()))
            seams.append((~joined, openers))
    return seams


def without_idle_merges(model: BpeDraft, tokens: program.Strings) -> BpeDraft:
    """Drops the merges that can never apply, and the whole words that merging finds anyway.

    Until a token is made, no merge crosses its ends, so the merges inside it are those that its
    text has alone. Only the last of these can ever make it. Converted vocabularies list about two
    merges for each token, and a smaller table stays in the processor's cache.
    """
    ids, merges = model.ids, model.merges
    little_to_gain = not model.whole_words and len(merges) < len(ids)
    if little_to_gain or not model.spells_plainly():
        return model
    found = _engine.final_pairs(model.merge_table(), model.alphabet(), tokens)
    pairs = np.frombuffer(found, np.int32).reshape(-1, 2)
    pair_by_id = np.full((max(ids.values(), default=0) + 1, 2), NO_ID, np.int32)
    pair_by_id[list(ids.values())] = pairs
    unmade = compress(model.whole_words.items(), (pairs[:, 0] == NO_ID).tolist())
    return replace(
        model,
        merges=merges[(pair_by_id[merges[:, 2]] == merges[:, :2]).all(axis=1)],
        whole_words={token: id for token, id in unmade if len(token) > 1},
    )
