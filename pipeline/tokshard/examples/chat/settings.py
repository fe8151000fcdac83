"""Finds a job's chat template, and all else that the rendering of a conversation depends on."""

import datetime
from pathlib import Path
from typing import Any

from tokshard.base.chat_settings import ChatSettings
from tokshard.engine.files import read_text
from tokshard.engine.model_config import TOKENIZER_CONFIG, ModelConfig
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import UsageError
from tokshard.options.job import RowOptions
from tokshard.shaping.special import configured_eos
from tokshard.shaping.template import build_template

_TEMPLATE_FILES = {
    "default": "chat_template.jinja",
    "tool_use": "additional_chat_templates/tool_use.jinja",
}


def find_chat_settings(options: RowOptions, tokenizer: Tokenizer, eos: int | None) -> ChatSettings:
    """`eos` stands in for an `eos_token` that the model's config lacks."""
    if options.joins_plainly:
        return ChatSettings({})
    config = ModelConfig(tokenizer.file)
    if options.chat_template is None:
        templates = _of_the_model(tokenizer, config)
    else:
        templates = {"default": _text(options.chat_template, _read(options.chat_template))}
    if not templates.get("default"):
        raise UsageError(
            f"{tokenizer.file.name} has no chat template: none is in a chat_template.jinja or a "
            f"{TOKENIZER_CONFIG} beside it. Give the folder or name of an instruct model, or a "
            "file with --chat-template. To join a prompt and a completion as they are, pass "
            "--chat-template none."
        )
    mentioned = "\n".join([*templates.values(), "eos_token"])  # It also shows where a turn ends.
    eos_token = None if eos is None else tokenizer.id_to_token(eos)
    tokens = {"eos_token": eos_token} | config.named_tokens()
    date = options.chat_date or datetime.date.today().isoformat()
    return ChatSettings(
        templates,
        {name: token for name, token in sorted(tokens.items()) if token and name in mentioned},
        date if "strftime_now" in mentioned else None,
    )


def find_settings_for_pairs(
    options: RowOptions, tokenizer: Tokenizer, eos: int | None
) -> ChatSettings:
    """A model without a template gets its preference pairs as plain text, which ends in EOS."""
    config = ModelConfig(tokenizer.file)
    has_template = options.chat_template is not None or _of_the_model(tokenizer, config)
    if has_template and not options.joins_plainly:
        return find_chat_settings(options, tokenizer, eos)
    if eos is None and options.eos != "none":
        template = build_template(tokenizer.post_processor, pair=False, special_tokens=True)
        if not template.closing_ids or "eos_token" in config.named_tokens():
            eos = configured_eos(tokenizer, "--chosen-column")
    token = None if eos is None else tokenizer.id_to_token(eos)
    return ChatSettings({}, {"eos_token": token} if token else {})


def _of_the_model(tokenizer: Tokenizer, config: ModelConfig) -> dict[str, str]:
    """Files of their own go before the config, as in `transformers`."""
    file = tokenizer.file
    found = {name: file.beside(path) for name, path in _TEMPLATE_FILES.items()}
    templates = {name: _text(_TEMPLATE_FILES[name], data) for name, data in found.items() if data}
    if "default" not in templates:
        listed = config[TOKENIZER_CONFIG].get("chat_template")
        listed = listed or config["chat_template.json"].get("chat_template")
        if isinstance(listed, list):
            listed = {e.get("name"): e.get("template") for e in listed if isinstance(e, dict)}
        named: dict[str, Any] = listed if isinstance(listed, dict) else {"default": listed}
        in_config = {n: named[n] for n in _TEMPLATE_FILES if isinstance(named.get(n), str)}
        templates = in_config | templates
    return templates if templates.get("default") else {}


def _read(path: str) -> bytes:
    if not Path(path).exists() or Path(path).is_dir():
        raise UsageError(
            f"--chat-template {path}: there is no such file. Give a Jinja file, or none."
        )
    return read_text(Path(path))


def _text(name: str, data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeError:
        raise UsageError(f"the chat template {name} is not UTF-8 text. Save it as that.") from None
