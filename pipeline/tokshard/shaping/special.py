"""Finds the end-of-sequence and pad tokens, and says when they look like a mistake."""

import re
from collections.abc import Iterator

from tokshard.base.wording import some
from tokshard.engine.model_config import ModelConfig
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import UsageError
from tokshard.options.common import FinishingOptions

_USUAL_PAD_TOKENS = ("[PAD]", "<pad>", "<PAD>", "<|pad|>", "<|padding|>")
_MARKER = re.compile(r"<.+>|\[.+\]")


def find_eos(tokenizer: Tokenizer, options: FinishingOptions) -> int | None:
    """The id that `--eos` or `--eos-id` asks for, if one of them is given."""
    if options.eos == "none" and options.eos_id is None:
        return None
    if options.eos == "auto":
        return configured_eos(tokenizer, "--eos auto")
    return _chosen(tokenizer, options.eos, "--eos", options.eos_id, "--eos-id")


def configured_eos(tokenizer: Tokenizer, needed_by: str) -> int:
    """The EOS that the model's config names. Raises UsageError rather than guess one."""
    eos = ModelConfig(tokenizer.file).eos()
    if eos is None:
        special = tokenizer.special_tokens
        tokens = f" Its special tokens: {some(list(map(repr, special)), 8)}." if special else ""
        raise UsageError(
            f"{needed_by}: no config file beside {tokenizer.file.name} names an eos_token or an "
            f"eos_token_id. Give the token with --eos or its id with --eos-id, or pass --eos none."
            f"{tokens}"
        )
    if isinstance(eos, int):
        return _checked_id(tokenizer, eos, needed_by)
    return _id_of(tokenizer, eos, needed_by, "--eos-id")


def find_pad(tokenizer: Tokenizer, options: FinishingOptions, eos: int | None) -> int:
    """The id to pad with. Padding is masked, so the last resort is 0, as in the reference."""
    chosen = _chosen(tokenizer, options.pad_token, "--pad-token", options.pad_id, "--pad-id")
    if chosen is not None:
        return chosen
    if tokenizer.padding:
        return tokenizer.padding.pad_id
    config = ModelConfig(tokenizer.file)
    for token in (config.token("pad_token"), *_USUAL_PAD_TOKENS):
        if token is not None and (id := tokenizer.token_to_id(token)) is not None:
            return id
    if eos is None and (token := config.token("eos_token")):
        eos = tokenizer.token_to_id(token)
    return eos or 0


def doubts(tokenizer: Tokenizer, options: FinishingOptions) -> Iterator[str]:
    """Warnings about the tokens that were chosen. Refuses a number that is given as a token."""
    chosen = ((options.eos, "--eos", "--eos-id"), (options.pad_token, "--pad-token", "--pad-id"))
    harmless = ("auto", "none", *tokenizer.special_tokens)
    for token, flag, id_flag in chosen:
        if token is None or token in harmless or _MARKER.fullmatch(token):
            continue
        meaning = (
            f"{flag} {token!r} is the ordinary text token with id {tokenizer.token_to_id(token)}"
        )
        if token.isdecimal():
            remedy = f"For the token whose id is {token}, pass {id_flag} {token}."
            raise UsageError(f"{meaning}. {remedy}")
        yield f"{meaning}, which a model cannot tell from text. A special token is usual."


def _chosen(
    tokenizer: Tokenizer, token: str | None, flag: str, id: int | None, id_flag: str
) -> int | None:
    if token is not None and id is not None:
        raise UsageError(f"{flag} and {id_flag} both name the token. Drop one of them.")
    if token is not None:
        return _id_of(tokenizer, token, flag, id_flag)
    return None if id is None else _checked_id(tokenizer, id, id_flag)


def _id_of(tokenizer: Tokenizer, token: str, flag: str, id_flag: str) -> int:
    id = tokenizer.token_to_id(token)
    if id is None:
        raise UsageError(
            f"{flag}: {token!r} is not a token of {tokenizer.file.name}. "
            f"Spell it as the vocabulary or added_tokens does, or give its id with {id_flag}."
        )
    return id


def _checked_id(tokenizer: Tokenizer, id: int, flag: str) -> int:
    if tokenizer.id_to_token(id) is None:
        raise UsageError(
            f"{flag}: no token of {tokenizer.file.name} has the id {id}. "
            f"Its ids go up to {tokenizer.id_limit - 1}."
        )
    return id
