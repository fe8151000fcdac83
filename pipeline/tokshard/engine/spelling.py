"""The bytes that each token stands for in the middle of a text.

This goes by the model and not by the decoder, which many files lack or have wrong. It keeps the
letters and the borders of words, but not the kind or amount of spacing.
"""

from itertools import pairwise

import numpy as np

from tokshard.base.arrays import starts_of, to_strings
from tokshard.engine import program
from tokshard.engine.decoders import BYTE_OF_CHAR
from tokshard.engine.program_cache import load_program
from tokshard.engine.tokenizer import Tokenizer
from tokshard.engine.tokens import Request

SPACE = b" "


def spell_tokens(tokenizer: Tokenizer) -> list[bytes]:
    """By id. A special, unknown or unused id is a space."""
    compiled = load_program(tokenizer.file)
    model, ids = compiled.model, np.frombuffer(compiled.vocabulary.ids, np.int32).tolist()
    tokens = _with_spaces_for_affixes(_as_bytes(compiled), model)
    spellings = [SPACE] * tokenizer.id_limit
    for id, token in zip(ids, tokens, strict=True):
        spellings[id] = token
    if isinstance(model, program.Bpe | program.Unigram):
        for byte, id in enumerate(np.frombuffer(model.byte_ids, np.int32).tolist()):
            if id != program.NO_ID:
                spellings[id] = bytes([byte])
    for text, id in tokenizer.added_tokens.items():
        spellings[id] = SPACE if text in tokenizer.special_tokens else text.encode()
    if tokenizer.unk_id is not None:
        spellings[tokenizer.unk_id] = SPACE
    if _loses_spaces(tokenizer, spellings):
        return [SPACE + spelling for spelling in spellings]
    return spellings


def _as_bytes(compiled: program.Program) -> list[bytes]:
    data = bytes(compiled.vocabulary.tokens.data)
    bounds = np.frombuffer(compiled.vocabulary.tokens.bounds, np.uint32)
    if program.ByteMap() not in (*compiled.normalizer, *compiled.pre_tokenizer):
        return [data[a:b].replace("▁".encode(), SPACE) for a, b in pairwise(bounds.tolist())]
    # Each character stands for a byte. A token with any other character is never produced.
    byte_of = np.full(ord(max(BYTE_OF_CHAR)) + 2, ord(SPACE), np.uint8)
    byte_of[list(map(ord, BYTE_OF_CHAR))] = list(BYTE_OF_CHAR.values())
    characters = np.frombuffer(data.decode().encode("utf-32-le"), np.uint32)
    starts_character = (np.frombuffer(data, np.int8) >= -64).view(np.int8)
    data = byte_of.take(characters, mode="clip").tobytes()
    return [data[a:b] for a, b in pairwise(starts_of(starts_character)[bounds].tolist())]


def _with_spaces_for_affixes(tokens: list[bytes], model: program.Model) -> list[bytes]:
    """A prefix such as `##` continues a word, and a suffix such as `</w>` ends one."""
    if isinstance(model, program.Bpe) and (suffix := model.suffix.encode()):
        tokens = [t[: -len(suffix)] + SPACE if t.endswith(suffix) else t for t in tokens]
    if isinstance(model, program.Bpe | program.WordPiece) and (prefix := model.prefix.encode()):
        tokens = [t[len(prefix) :] if t.startswith(prefix) else SPACE + t for t in tokens]
    return tokens


def _loses_spaces(tokenizer: Tokenizer, spellings: list[bytes]) -> bool:
    """Whether nothing in the ids shows a space between two words, as under a WordLevel model."""
    word = next((each.strip() for each in spellings if each.strip().isalnum()), None)
    if word is None:
        return True
    tokens = tokenizer.tokenize(to_strings([f"{word.decode()} {word.decode()}"]), Request())
    return b"".join(spellings[id] for id in tokens.ids.tolist()).strip().isalnum()
