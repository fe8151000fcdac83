"""Lowers an encoding of tiktoken to byte-level BPE.

tiktoken joins the neighbours whose joined bytes have the lowest rank. Until a token forms, no merge
crosses its ends, so its bytes merge just as they would alone. The last pair of that lone run is
therefore the only merge that ever makes the token, and these merges in rank order do the same.
"""

import json
from typing import Any

import msgspec
import xxhash

from tokshard.base.wording import describe
from tokshard.engine.decoders import spelled_in_bytes
from tokshard.engine.files import TokenizerFile
from tokshard.engine.model_config import TOKENIZER_CONFIG
from tokshard.engine.patterns import PatternError
from tokshard.engine.patterns.fancy import from_fancy_regex
from tokshard.engine.program_cache import cached
from tokshard.errors import TokenizerError

_EOS = "<|endoftext|>"


def load(name: str) -> TokenizerFile:
    import tiktoken

    if name not in (known := tiktoken.list_encoding_names()):
        raise TokenizerError(f"tiktoken has no encoding {name!r}. It has: {', '.join(known)}.")
    try:
        encoding = tiktoken.get_encoding(name)
    except Exception as error:  # Those of its HTTP library, among others.
        raise TokenizerError(
            f"tiktoken:{name}: tiktoken cannot download the encoding ({describe(error)}). Check "
            "the connection, or set TIKTOKEN_CACHE_DIR to a folder that has it."
        ) from None
    return convert(encoding, f"tiktoken:{name}")


def convert(encoding: Any, name: str | None = None) -> TokenizerFile:
    name = name or f"the loaded encoding {encoding.name}"
    # tiktoken's own documentation reads an encoding through these three.
    ranks, special = encoding._mergeable_ranks, encoding._special_tokens
    pattern = _for_oniguruma(encoding._pat_str, name)
    digest = xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode([pattern, special, ranks]))
    content = cached(digest, bytes, lambda: _tokenizer_json(ranks, special, pattern, name))
    config = json.dumps({"eos_token": _EOS if _EOS in special else None}).encode()
    return TokenizerFile.from_bytes(name, content, {TOKENIZER_CONFIG: config})


def _tokenizer_json(
    ranks: dict[bytes, int], special: dict[str, int], pattern: str, name: str
) -> bytes:
    tokens = sorted(ranks, key=ranks.__getitem__)
    vocabulary = {spelled_in_bytes(token): ranks[token] for token in tokens}
    pairs = [_last_pair(token, ranks) for token in tokens if len(token) > 1]
    if clash := special.keys() & vocabulary.keys():
        raise TokenizerError(
            f"{name}: {min(clash)!r} is both a special and an ordinary token. Rename it."
        )
    added = sorted(special.items(), key=lambda item: item[1])
    vocabulary |= added  # An added token that is not in there would get the next free id.
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    flags |= {"special": True, "as_in_tiktoken": True}
    byte_level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": False,
    }
    # tiktoken drops text that its pattern does not match.
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Removed", "invert": True}
    return msgspec.json.encode(
        {
            "version": "1.0",
            "added_tokens": [{"id": id, "content": text, **flags} for text, id in added],
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
            "decoder": byte_level,
            "model": {
                "type": "BPE",
                # A whole word is its token, even if no merge makes it.
                "ignore_merges": None in pairs,
                "vocab": vocabulary,
                "merges": [list(map(spelled_in_bytes, pair)) for pair in pairs if pair],
            },
        }
    )


def _last_pair(token: bytes, ranks: dict[bytes, int]) -> list[bytes] | None:
    """None if merging the token's own bytes does not end in the token."""
    parts = [token[at : at + 1] for at in range(len(token))]
    while len(parts) > 2:
        joined = enumerate(map(ranks.get, map(bytes.__add__, parts, parts[1:])))
        _, at = min(((rank, at) for at, rank in joined if rank is not None), default=(0, None))
        if at is None:
            return None
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
    return parts if all(part in ranks for part in parts) else None


def _for_oniguruma(pattern: str, name: str) -> str:
    try:
        return from_fancy_regex(pattern)
    except PatternError as error:
        raise TokenizerError(
            f"{name}: cannot use the encoding's pattern: {error}. "
            "Spell it with plain classes and groups."
        ) from None
