"""What a model's other files say about its tokenizer: its named and added tokens."""

import json
from typing import Any

from tokshard.engine.files import TokenizerFile
from tokshard.errors import TokenizerError

TOKENIZER_CONFIG = "tokenizer_config.json"
_TOKENS_MAP = "special_tokens_map.json"
_MODEL_CONFIGS = ("config.json", "generation_config.json")


class ModelConfig:
    """Each file is read, or downloaded, when it is first needed."""

    def __init__(self, file: TokenizerFile) -> None:
        self._file = file
        self._parsed: dict[str, dict[str, Any]] = {}

    def __getitem__(self, name: str) -> dict[str, Any]:
        """The JSON file of this name beside the tokenizer. Empty if there is none."""
        if name not in self._parsed:
            try:
                content = json.loads(self._file.beside(name) or "{}")
            except (ValueError, RecursionError) as error:
                raise TokenizerError(
                    f"the {name} beside {self._file.name} is not valid JSON ({error}). "
                    "Mend it, or name the tokens with --eos and --pad-token."
                ) from None
            self._parsed[name] = content if isinstance(content, dict) else {}
        return self._parsed[name]

    def token(self, key: str) -> str | None:
        """The token that tokenizer_config.json has under a key such as "pad_token"."""
        return _spelling(self[TOKENIZER_CONFIG].get(key))

    def eos(self) -> str | int | None:
        """The end-of-sequence token or its id, from the first of the model's files that has it."""
        if token := self.token("eos_token") or _spelling(self[_TOKENS_MAP].get("eos_token")):
            return token
        for name in _MODEL_CONFIGS:
            ids = self[name].get("eos_token_id")
            id = ids[0] if isinstance(ids, list) and ids else ids
            if type(id) is int:
                return id
        return None

    def named_tokens(self) -> dict[str, str]:
        """Such as `{"bos_token": "<s>"}`."""
        keys = self[_TOKENS_MAP] | self[TOKENIZER_CONFIG]
        tokens = {key: _spelling(value) for key, value in keys.items() if key.endswith("_token")}
        return {key: token for key, token in tokens.items() if token is not None}

    def added_tokens(self) -> list[str]:
        """The tokens that `transformers` adds to those of the tokenizer.json."""
        config = self[TOKENIZER_CONFIG]
        tokens: list[Any] = list(self.named_tokens().values())
        if "added_tokens_decoder" not in config:
            tokens += self["added_tokens.json"]
        for key in ("added_tokens_decoder", "additional_special_tokens", "extra_special_tokens"):
            listed = config.get(key) or self[_TOKENS_MAP].get(key)
            if isinstance(listed, dict | list):
                tokens += listed.values() if isinstance(listed, dict) else listed
        return list(dict.fromkeys(filter(None, map(_spelling, tokens))))


def _spelling(token: Any) -> str | None:
    if isinstance(token, dict):  # how older versions of transformers save a token
        token = token.get("content")
    return token if isinstance(token, str) else None
