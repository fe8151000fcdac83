"""Finds the end-of-sequence and pad tokens."""

import json
from typing import Any

from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import TokenizerError, UsageError

_USUAL_PAD_TOKENS = ("[PAD]", "<pad>", "<PAD>", "<|pad|>", "<|padding|>")


def find_eos(tokenizer: Tokenizer, eos: str) -> int:
    """The id of the token `eos`, or for `auto` that of the config's. It never guesses."""
    if eos != "auto":
        return _id_of(tokenizer, eos, "--eos")
    token = _configured(tokenizer, "eos_token")
    if token is None:
        raise UsageError(
            f"--eos auto: no tokenizer_config.json beside {tokenizer.file.name} names an "
            "eos_token. Give the token itself, such as --eos '</s>'."
        )
    return _id_of(tokenizer, token, "--eos auto")


def find_pad(tokenizer: Tokenizer, pad_token: str | None, eos: int | None) -> int:
    """The id to pad with. Padding is masked, so the last resort is 0, as in the reference."""
    if pad_token is not None:
        return _id_of(tokenizer, pad_token, "--pad-token")
    if tokenizer.padding:
        return tokenizer.padding.pad_id
    for token in (_configured(tokenizer, "pad_token"), *_USUAL_PAD_TOKENS):
        if token is not None and (id := tokenizer.token_to_id(token)) is not None:
            return id
    if eos is None and (token := _configured(tokenizer, "eos_token")):
        eos = tokenizer.token_to_id(token)
    return eos or 0


def _id_of(tokenizer: Tokenizer, token: str, flag: str) -> int:
    id = tokenizer.token_to_id(token)
    if id is None:
        raise UsageError(
            f"{flag}: {token!r} is not a token of {tokenizer.file.name}. "
            "Spell it as the vocabulary or added_tokens does."
        )
    return id


def _configured(tokenizer: Tokenizer, key: str) -> str | None:
    content = tokenizer.file.config
    if content is None:
        return None
    try:
        config: Any = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise TokenizerError(
            f"the tokenizer_config.json beside {tokenizer.file.name} is not valid JSON ({error}). "
            "Mend it, or name the tokens with --eos and --pad-token."
        ) from None
    token = config.get(key) if isinstance(config, dict) else None
    if isinstance(token, dict):  # how older versions of transformers save a token
        token = token.get("content")
    return token if isinstance(token, str) else None
