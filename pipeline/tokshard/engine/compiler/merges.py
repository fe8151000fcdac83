"""What follows from a BPE model's merges: where they never reach, and what they never need."""

import string
from collections.abc import Mapping

import numpy as np

from tokshard.engine import program
from tokshard.engine.compiler.cuts import Seam
from tokshard.engine.program import NO_ID
from tokshard.engine.unicode import CharSet

# Characters that tend to start a word, in groups that vocabularies treat alike. Any would be safe.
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
        or not _spells_plainly(model)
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
    for group in _OPENERS:
        # An unknown character could fuse with the one before it.
        if openers := CharSet.of(char for char in group if char in ids):
            joined = CharSet.of(set(lefts[openers.contains_each(rights)].tolist()))
            seams.append((~joined, openers))
    return seams


def _spells_plainly(model: program.Bpe) -> bool:
    """Whether each token that a merge takes stands for exactly the text that it is spelled as."""
    stand_ins = np.append(
        np.frombuffer(model.byte_ids, np.int32), NO_ID if model.unknown is None else model.unknown
    )
    operands = np.frombuffer(model.merges, np.int32).reshape(-1, 3)[:, :2]
    return not (
        model.prefix or model.suffix or model.shared_ids or np.isin(operands, stand_ins).any()
    )
