"""The pipeline that `transformers` builds, which may differ from the model's tokenizer.json."""

import os
from typing import Any

from tokshard.base.wording import describe
from tokshard.engine.files import TokenizerFile, is_hub_name
from tokshard.engine.libraries import from_tokenizers
from tokshard.errors import TokenizerError


def load(name: str) -> TokenizerFile:
    """`name` is a folder or a Hub name[@revision]."""
    lasting_name = name if is_hub_name(name) else os.path.abspath(os.path.expanduser(name))
    return convert(auto_tokenizer(name), f"transformers:{lasting_name}")


def auto_tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    place, revision = os.path.expanduser(name), None
    if is_hub_name(name):
        place, _, revision = name.partition("@")
    elif os.path.isdir(place):
        name = place = os.path.abspath(place)
    else:
        raise TokenizerError(
            f"transformers:{name}: there is no such folder. Give a model's folder or Hub name."
        )
    try:
        tokenizer = AutoTokenizer.from_pretrained(
            place, revision=revision or None, trust_remote_code=False
        )
    except Exception as error:  # It has no one type for a model that it cannot load.
        remedy = "Check the name, and that the model has its tokenizer's files."
        if "trust_remote_code" in str(error):
            remedy = (
                "tokshard never runs a model's own code. Give its tokenizer.json, if it has one."
            )
        raise TokenizerError(
            f"transformers:{name}: AutoTokenizer cannot load it: {describe(error)}. {remedy}"
        ) from None
    # For a folder with a config and no vocabulary, it makes a tokenizer of special tokens alone.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise TokenizerError(
            f"transformers:{name}: the model has no vocabulary. Add its tokenizer's files."
        )
    return tokenizer


def convert(tokenizer: Any, name: str | None = None) -> TokenizerFile:
    name = name or f"a loaded {type(tokenizer).__name__}"
    if (backend := getattr(tokenizer, "backend_tokenizer", None)) is None:
        raise TokenizerError(
            f"{name}: {type(tokenizer).__name__} is written in Python, and has no pipeline of the "
            "tokenizers library that tokshard could run. "
            "Give the model's tokenizer.json, if it has one."
        )
    settings = ("chat_template", "padding_side", "truncation_side", "split_special_tokens")
    config = {key: getattr(tokenizer, key, None) for key in settings}
    tokens = {
        k: token for k, token in tokenizer.special_tokens_map.items() if isinstance(token, str)
    }
    if hasattr(tokenizer, "src_lang"):
        config["src_lang"] = tokenizer.src_lang
        tokenizer("", padding=False)  # Until it is called, it may have the template of a target.
    file = from_tokenizers.convert(backend, name, **config, **tokens)
    # It sets these anew on each call, so they tell only how it was called last.
    return file.with_members(truncation=None, padding=None)
