"""Gives a tokenizer.json the added tokens of its model's config, as `transformers` does."""

import dataclasses

import msgspec

from tokshard.engine.files import TokenizerFile
from tokshard.engine.model_config import ModelConfig, Token

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class _Model(msgspec.Struct):
    vocab: dict[str, int] | list[tuple[str, float]]


def with_config_tokens(file: TokenizerFile) -> TokenizerFile:
    """The same file, with the same digest, unless the config adds a token or changes its flags."""
    config = ModelConfig(file)
    if isinstance(file.home, dict) or not (config.numbered() or config.named() or config.unnamed()):
        return file  # A library that made the file has added them already.
    saved = file.member("added_tokens", list[Token]) or []
    # Compiling a file that has no proper tokens or model will say what is wrong.
    if not all(type(t.get("id")) is int and type(t.get("content")) is str for t in saved):
        return file
    if not (changes := _changes(config, saved)) or not (model := file.member("model", _Model)):
        return file

    vocab = model.vocab
    ids = vocab if isinstance(vocab, dict) else {token: id for id, (token, _) in enumerate(vocab)}
    entries = {entry["content"]: entry for entry in saved}
    next_id = len(vocab) + len(entries.keys() - ids.keys())
    blank = {"control": False} if file.version == "2.0" else {}
    for text, flags in changes.items():
        if text not in entries:
            entries[text] = {"id": ids.get(text, next_id), "content": text, **blank}
            next_id += text not in ids
        entries[text] |= flags
    changed = file.with_members(added_tokens=list(entries.values()))
    return dataclasses.replace(changed, config_tokens=tuple(changes))


def _changes(config: ModelConfig, saved: list[Token]) -> dict[str, dict[str, bool]]:
    """The flags of each token that the file lacks or has with other flags, in the order of ids."""
    has = {token["content"]: _flags(token) for token in saved}
    named = config.named().values()
    named_texts = {token["content"] for token in named}
    numbered = config.numbered()
    if not config.has_token_list:
        numbered |= {token["id"]: token for token in saved}

    wanted = [numbered[id] for id in sorted(numbered)]
    wanted = [token for token in wanted if has.get(token["content"]) != _flags(token)]
    known = has.keys() | {token["content"] for token in wanted}
    unknown = [token for token in (*named, *config.unnamed()) if token["content"] not in known]
    wanted += {(token["content"], *_flags(token).values()): token for token in unknown}.values()
    flags: dict[str, dict[str, bool]] = {}
    for token in wanted:
        text = token["content"]
        was_special = (flags.get(text) or has.get(text, {})).get("special", False)
        flags[text] = _flags(token | {"special": True} if text in named_texts else token)
        flags[text]["special"] |= was_special
    return {text: each for text, each in flags.items() if has.get(text) != each}


def _flags(token: Token) -> dict[str, bool]:
    with_defaults = {"normalized": not token.get("special")} | token
    return {flag: bool(with_defaults.get(flag)) for flag in _FLAGS}
