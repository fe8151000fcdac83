"""The templates of a translation model, which name the language of a text and that of its target.

A tokenizer.json has room for one template, and holds whichever was in use when it was saved. Where
the language's token goes is known only to the model's class in `transformers`, so that is asked: it
encodes one letter as a text, as a pair and as a target.
"""

import contextlib
import copy
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tokshard.base.wording import some
from tokshard.engine.files import TokenizerFile
from tokshard.engine.model_config import TOKENIZER_CONFIG, ModelConfig
from tokshard.errors import TokenizerError, UsageError

_LANGUAGE_TOKEN = re.compile(r"[a-z]{2}_[A-Z]{2}|[a-z]{3}_[A-Z][a-z]{3}|__[a-z]{2,3}__")
"""As mBART, NLLB and M2M100 spell them."""
_PROBE = "a"
_SIDES = {"source": ("src_lang", "text"), "target": ("tgt_lang", "text_target")}
"""What transformers calls each side's language, and its text."""


class Languages(NamedTuple):
    """What a job asks for."""

    source: str | None = None
    target: str | None = None
    has_targets: bool = False

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Languages":
        source, target = options.get("source_language"), options.get("target_language")
        return cls(source, target, options.get("target_column") is not None)


def with_languages(file: TokenizerFile, given: Any, wanted: Languages) -> TokenizerFile:
    """`given` is what `file` was loaded from."""
    if wanted.target and not wanted.has_targets:
        raise UsageError("--target-language needs --target-column. Add that, or drop the language.")
    if not any(wanted):
        return file
    if not _has_languages(file):
        if wanted.source or wanted.target:
            raise UsageError(
                f"{file.name} has no tokens for languages. "
                "Drop --source-language and --target-language."
            )
        return file

    is_loaded = hasattr(given, "src_lang")
    tokenizer = copy.deepcopy(given) if is_loaded else _auto_tokenizer(file)
    named = tokenizer.src_lang if is_loaded else tokenizer.init_kwargs.get("src_lang")
    templates = {
        "single": _in_language(tokenizer, "source", wanted.source or named, file.name),
        "pair": _template(tokenizer, "AB", text=_PROBE, text_pair=_PROBE),
    }
    if wanted.has_targets:
        target = wanted.target or tokenizer.tgt_lang
        templates["target"] = _in_language(tokenizer, "target", target, file.name)

    ids = {item for template in templates.values() for item in template if isinstance(item, int)}
    tokens = {id: tokenizer.convert_ids_to_tokens(id) for id in sorted(ids)}
    _check_same_ids(file, tokens)
    return file.with_members(post_processor=_post_processor(templates, tokens))


def _has_languages(file: TokenizerFile) -> bool:
    if "src_lang" in ModelConfig(file)[TOKENIZER_CONFIG]:
        return True
    tokens = (file.member("post_processor", dict[str, Any]) or {}).get("special_tokens")
    return isinstance(tokens, dict) and any(map(_LANGUAGE_TOKEN.fullmatch, tokens))


def _auto_tokenizer(file: TokenizerFile) -> Any:
    from tokshard.engine.libraries.from_transformers import auto_tokenizer

    why = f"{file.name} is for translation, and only transformers knows where its languages go"
    model = file.home if file.home and not isinstance(file.home, dict) else file.name
    try:
        tokenizer = auto_tokenizer(str(model).removeprefix("transformers:"))
    except ImportError:
        raise TokenizerError(f"{why}. Install it: pip install 'tokshard[transformers]'") from None
    except TokenizerError as error:
        raise TokenizerError(f"{why}. {error}") from None
    if not hasattr(tokenizer, "src_lang") or file.version != "1.0":
        raise TokenizerError(f"{why}. Give -t a model for which AutoTokenizer has a src_lang.")
    return tokenizer


def _in_language(tokenizer: Any, side: str, code: str | None, name: str) -> list[int | str]:
    """Sets the language of the "source" or the "target", and gives that side's template."""
    attribute, argument = _SIDES[side]
    with contextlib.suppress(KeyError):  # Some classes raise this for an unknown language.
        if code:
            setattr(tokenizer, attribute, code)
            template = _template(tokenizer, "A", **{argument: _PROBE})
            if tokenizer.unk_token_id not in template:
                return template
    problem = f"has no language {code!r}" if code else f"does not say which language the {side} has"
    codes = some([token for token in tokenizer.all_special_tokens if "_" in token])
    raise UsageError(f"{name} {problem}. Give --{side}-language one of its codes: {codes}.")


def _template(tokenizer: Any, sequences: str, **texts: str) -> list[int | str]:
    """The ids that go around these texts, with a letter of `sequences` in the place of each."""
    size = len(tokenizer(_PROBE, add_special_tokens=False, padding=False)["input_ids"])
    row = tokenizer(**texts, padding=False, return_special_tokens_mask=True)
    letters = iter("".join(letter.ljust(size) for letter in sequences))
    pairs = zip(row["input_ids"], row["special_tokens_mask"], strict=True)
    items = [id if is_special else next(letters) for id, is_special in pairs]
    return [item for item in items if item != " "]


def _check_same_ids(file: TokenizerFile, tokens: dict[int, str]) -> None:
    added = file.member("added_tokens", list[dict[str, Any]]) or []
    in_file = {entry.get("content"): entry.get("id") for entry in added}
    for id, token in tokens.items():
        if in_file.get(token) != id and not isinstance(file.home, dict):
            raise TokenizerError(
                f"{file.name} does not give {token!r} the id {id}, as AutoTokenizer does. "
                "Pass -t transformers:MODEL, with its folder or Hub name."
            )


def _post_processor(templates: dict[str, list[int | str]], tokens: dict[int, str]) -> Any:
    def item(each: int | str) -> Any:
        if isinstance(each, str):
            return {"Sequence": {"id": each, "type_id": 0}}
        return {"SpecialToken": {"id": tokens[each], "type_id": 0}}

    special = {token: {"id": token, "ids": [id], "tokens": [token]} for id, token in tokens.items()}
    items = {name: list(map(item, template)) for name, template in templates.items()}
    return {"type": "TemplateProcessing", **items, "special_tokens": special}
