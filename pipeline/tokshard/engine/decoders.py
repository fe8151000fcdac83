"""Turns tokens back into text. Each decoder maps a list of strings to another."""

import functools
import re
from collections.abc import Iterator
from itertools import groupby
from typing import assert_never

from tokshard.engine import spec
from tokshard.errors import DataError

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_UNPRINTABLE = [byte for byte in range(0x100) if byte not in _PRINTABLE]
BYTE_OF_CHAR = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + index): byte for index, byte in enumerate(_UNPRINTABLE)
}
"""The alphabet in which ByteLevel spells bytes."""
_CHAR_OF_BYTE = {byte: char for char, byte in BYTE_OF_CHAR.items()}

# The reference's number parser takes a sign, so <0x+A> is a byte too.
_BYTE_TOKEN = re.compile("<0x([0-9A-Fa-f+][0-9A-Fa-f])>")
_CLEANUPS = (
    *((f" {mark}", mark) for mark in ".?!,"),
    (" ' ", "'"),
    (" n't", "n't"),
    (" 'm", "'m"),
    (" do not", " don't"),
    *((f" {ending}", ending) for ending in ("'s", "'ve", "'re")),
)


def decode(decoder: spec.Decoder | None, tokens: list[str]) -> str:
    """The text of `tokens`. With no decoder, they are joined by spaces."""
    return " ".join(tokens) if decoder is None else "".join(_apply(decoder, tokens))


def spelled_in_bytes(data: bytes) -> str:
    return data.decode("latin-1").translate(_CHAR_OF_BYTE)


def _apply(decoder: spec.Decoder, tokens: list[str]) -> list[str]:
    match decoder:
        case spec.DecoderSequence(decoders):
            for step in decoders:
                tokens = _apply(step, tokens)
            return tokens
        case spec.BPEDecoder(suffix):
            words = [token.replace(suffix, " ") for token in tokens[:-1]]
            return words + [token.replace(suffix, "") for token in tokens[-1:]]
        case spec.ByteFallback():
            return list(_join_byte_tokens(tokens))
        case spec.ByteLevel():
            return [b"".join(map(_byte_level_bytes, tokens)).decode(errors="replace")]
        case spec.CTC():
            return list(filter(None, (_ctc(decoder, token) for token, _ in groupby(tokens))))
        case spec.Fuse():
            return ["".join(tokens)]
        case spec.Metaspace(replacement, prepend_scheme):
            in_first = " " if prepend_scheme == "never" else ""
            return [t.replace(replacement, " " if i else in_first) for i, t in enumerate(tokens)]
        case spec.Replace():
            return _replace(decoder, tokens)
        case spec.StripDecoder():
            return [_strip(decoder, token) for token in tokens]
        case spec.WordPieceDecoder(prefix, cleanup):
            rest = (t[len(prefix) :] if t.startswith(prefix) else f" {t}" for t in tokens[1:])
            return [_clean_up(token) if cleanup else token for token in (*tokens[:1], *rest)]
    assert_never(decoder)


def _join_byte_tokens(tokens: list[str]) -> Iterator[str]:
    for are_bytes, run in groupby(tokens, lambda token: bool(_BYTE_TOKEN.fullmatch(token))):
        if not are_bytes:
            yield from run
            continue
        data = bytes(int(token[3:5], 16) for token in run)
        try:
            yield data.decode()
        except UnicodeDecodeError:
            yield from "\ufffd" * len(data)


@functools.lru_cache(1 << 16)
def _byte_level_bytes(token: str) -> bytes:
    """A token with any character outside the alphabet, such as an added one, stands for itself."""
    try:
        return bytes(map(BYTE_OF_CHAR.__getitem__, token))
    except KeyError:
        return token.encode()


def _clean_up(token: str) -> str:
    for old, new in _CLEANUPS:
        token = token.replace(old, new)
    return token


def _ctc(decoder: spec.CTC, token: str) -> str:
    token = token.replace(decoder.pad_token, "")
    return _clean_up(token).replace(decoder.word_delimiter_token, " ") if decoder.cleanup else token


def _replace(decoder: spec.Replace, tokens: list[str]) -> list[str]:
    """An empty token stays empty, even under a pattern that matches nothing at all."""
    if decoder.pattern.string is not None:
        return [
            token and token.replace(decoder.pattern.string, decoder.content) for token in tokens
        ]

    from tokshard.engine.patterns import backtracker

    matcher = backtracker(decoder.pattern.regex or "")

    def replace(token: str) -> str:
        bounds = [0, *(bound for match in matcher.find_all(token) for bound in match), len(token)]
        gaps = zip(bounds[::2], bounds[1::2], strict=True)
        return decoder.content.join(token[start:stop] for start, stop in gaps)

    try:
        return [token and replace(token) for token in tokens]
    except TimeoutError as error:
        raise DataError(f"cannot decode: {error}. Simplify the Replace decoder's regex.") from None


def _strip(decoder: spec.StripDecoder, token: str) -> str:
    left = min(decoder.start, len(token) - len(token.lstrip(decoder.content)))
    right = min(decoder.stop, len(token) - len(token.rstrip(decoder.content)))
    if left + right > len(token) or right == len(token) < decoder.stop:
        raise DataError(
            f"cannot decode {token[:40]!r}: the Strip decoder takes more from its ends than it "
            'has, and tokenizers fails there too. Lower its "stop" in the tokenizer file.'
        )
    return token[left : len(token) - right]
