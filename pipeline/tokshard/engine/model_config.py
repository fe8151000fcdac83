"""What a model's other files say about its tokens, read with the precedence of `transformers`."""

import json
from functools import cached_property
from typing import Any

from tokshard.engine.files import TokenizerFile
from tokshard.errors import TokenizerError

TOKENIZER_CONFIG = "tokenizer_config.json"
_TOKENS_MAP = "special_tokens_map.json"
_MODEL_CONFIGS = ("config.json", "generation_config.json")
_USUAL_NAMES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_EXTRA, _EXTRA_OF_OLD = "extra_special_tokens", "additional_special_tokens"

Token = dict[str, Any]
"""An added token's "content", and whichever of its flags the config gives."""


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
                    "Mend it, or copy the tokenizer's file to a folder of its own."
                ) from None
            self._parsed[name] = content if isinstance(content, dict) else {}
        return self._parsed[name]

    @property
    def has_token_list(self) -> bool:
        """Whether tokenizer_config.json lists the added tokens. Older files then do not count."""
        return "added_tokens_decoder" in self[TOKENIZER_CONFIG]

    def token(self, name: str) -> str | None:
        """The token with a name such as "pad_token"."""
        return self.named_tokens().get(name)

    def eos(self) -> str | int | None:
        """The end-of-sequence token or its id, from the first of the model's files that has it."""
        if token := self.token("eos_token"):
            return token
        if overruled := _token(self[_TOKENS_MAP].get("eos_token")):
            return str(overruled["content"])
        for name in _MODEL_CONFIGS:
            ids = self[name].get("eos_token_id")
            id = ids[0] if isinstance(ids, list) and ids else ids
            if type(id) is int:
                return id
        return None

    def named_tokens(self) -> dict[str, str]:
        """Such as `{"bos_token": "<s>"}`. The config overrules the tokenizer.json's own roles."""
        return self._roles | {name: token["content"] for name, token in self.named().items()}

    def named(self) -> dict[str, Token]:
        """The tokens that the config gives a name, in the order that `transformers` adds them."""
        settings, own_names = self._merged
        tokens = {name: _token(settings.get(name)) for name in (*_USUAL_NAMES, *settings)}
        named = {name: t for name, t in tokens.items() if t and name.endswith("_token")}
        return named | {
            name: token for name, value in own_names.items() if (token := _token(value))
        }

    def unnamed(self) -> list[Token]:
        """The special tokens that the config lists without a name."""
        settings, _ = self._merged
        values = settings.get(_EXTRA, settings.get(_EXTRA_OF_OLD))
        return list(filter(None, map(_token, values))) if isinstance(values, list) else []

    def numbered(self) -> dict[int, Token]:
        """The added tokens that the config lists with an id."""
        if self.has_token_list:
            listed = self[TOKENIZER_CONFIG]["added_tokens_decoder"]
            entries = listed.items() if isinstance(listed, dict) else ()
            return {
                int(id): token
                for id, value in entries
                if id.isdecimal() and len(id) < 20 and (token := _token(value))
            }
        if not (ids := self["added_tokens.json"]):
            return {}
        tokens = [token for name, token in self.named().items() if name in _USUAL_NAMES]
        tokens += self.unnamed() if _EXTRA in self._merged[0] else []
        # Here transformers overlooks a token that tokenizer_config.json has as an object.
        special = {token["content"] for token in tokens if "__type" not in token}
        return {
            id: {"content": text, "special": text in special, "normalized": text not in special}
            for text, id in ids.items()
            if text and type(id) is int
        }

    @cached_property
    def _merged(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """tokenizer_config.json as special_tokens_map.json overrules it, and the names that cannot
        be overruled: the model's own, such as "image_token"."""
        settings = dict(self[TOKENIZER_CONFIG])
        if _EXTRA_OF_OLD in settings and not settings.get(_EXTRA):
            settings[_EXTRA] = settings.pop(_EXTRA_OF_OLD)
        own_names = {
            name: settings.pop(name)
            for name, value in self[TOKENIZER_CONFIG].items()
            if name.endswith("_token") and name not in _USUAL_NAMES and isinstance(value, str)
        }
        if isinstance(settings.get(_EXTRA), dict):
            own_names |= settings.pop(_EXTRA)
        for name, value in ({} if self.has_token_list else self[_TOKENS_MAP]).items():
            if name == _EXTRA and isinstance(value, dict):
                own_names |= value
                settings.pop(name, None)
            elif isinstance(value, list):
                earlier = settings.get(name) if name == _EXTRA else None
                earlier = earlier if isinstance(earlier, list) else []
                settings[name] = [*earlier, *map(_made_special, value)]
            else:
                settings[name] = _made_special(value)
        return settings, own_names

    @cached_property
    def _roles(self) -> dict[str, str]:
        """The `role_to_token` of a tokenizer.json of version 2.0."""
        return self._file.member("role_to_token", dict[str, str]) or {}


def _token(value: Any) -> Token | None:
    """A config has a token as a string, which stands for a special token, or as an object."""
    token = value if isinstance(value, dict) else {"content": value, "special": True}
    return token if isinstance(token.get("content"), str) and token["content"] else None


def _made_special(value: Any) -> Any:
    return value | {"special": True} if isinstance(value, dict) else value
