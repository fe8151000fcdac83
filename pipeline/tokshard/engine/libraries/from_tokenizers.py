"""A `Tokenizer` or `CompiledTokenizer` of tokenizers, with its present truncation and padding."""

import json
from typing import Any

from tokshard.base.wording import describe
from tokshard.engine.files import TokenizerFile
from tokshard.engine.model_config import TOKENIZER_CONFIG
from tokshard.engine.spec.models import EXACT_SCORES
from tokshard.errors import TokenizerError


def convert(tokenizer: Any, name: str = "a loaded tokenizer", **config: Any) -> TokenizerFile:
    try:
        content = _saved(tokenizer)
    except Exception as error:  # The library raises a plain Exception for a component in Python.
        raise TokenizerError(
            f"{name} cannot be saved as a tokenizer.json ({describe(error)}). "
            "Give a tokenizer that is made of the library's own components."
        ) from None
    config.setdefault("split_special_tokens", getattr(tokenizer, "encode_special_tokens", False))
    file = TokenizerFile.from_bytes(name, content, {TOKENIZER_CONFIG: json.dumps(config).encode()})
    # From 1.0 on, a tokenizer is compiled from its own JSON, so it has the scores that we read.
    if file.version == "1.0" and type(tokenizer.model).__name__ == "Unigram":
        return file.with_members(model=json.loads(content)["model"] | {EXACT_SCORES: True})
    return file


def _saved(tokenizer: Any) -> bytes:
    if type(tokenizer).__name__ == "CompiledTokenizer":  # It gives its JSON only to pickle.
        _, (content,) = tokenizer.__reduce__()
        return bytes(content)
    return str(tokenizer.to_str()).encode()
