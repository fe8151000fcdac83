"""Spells tokens so that a person can read them. A byte-level vocabulary has "ÐŁÑĢ" for "Пр"."""

from itertools import accumulate, pairwise

from tokshard.engine.decoders import BYTE_OF_CHAR
from tokshard.engine.tokenizer import Tokenizer


def readable_tokens(tokenizer: Tokenizer, ids: list[int]) -> list[str]:
    """A token that has only some bytes of a character shows the whole character, with a "…"."""
    spellings = {id: _bytes_of(tokenizer, id) for id in set(ids)}
    data = b"".join(spellings[id] for id in ids)
    texts = []
    for start, stop in pairwise(accumulate((len(spellings[id]) for id in ids), initial=0)):
        first, last = _character_border(data, start, -1), _character_border(data, stop, 1)
        text = data[first:last].decode(errors="backslashreplace")
        texts.append("…" * (first < start) + text + "…" * (last > stop))
    return texts


def _bytes_of(tokenizer: Tokenizer, id: int) -> bytes:
    token = tokenizer.id_to_token(id)
    if token is None:
        return b"(no such id)"
    if not token.isascii() and BYTE_OF_CHAR.keys() >= set(token):
        data = bytes(map(BYTE_OF_CHAR.__getitem__, token))
        # In another kind of vocabulary, "é" is just that letter.
        if tokenizer.decode([id], skip_special_tokens=False) == data.decode(errors="replace"):
            return data
    return token.encode()


def _character_border(data: bytes, at: int, step: int) -> int:
    for _ in range(3):  # A character has at most three bytes after its first.
        if 0 < at < len(data) and data[at] & 0xC0 == 0x80:
            at += step
    return at
