"""Options that a tokenizer of another library has an opinion on, outside its tokenizer.json."""

from typing import Any

from tokshard.engine.files import TokenizerFile
from tokshard.engine.model_config import TOKENIZER_CONFIG, ModelConfig


def library_defaults(file: TokenizerFile, options: Any) -> dict[str, str]:
    """The values for those of a job's `options` that it leaves open. A plain file has none."""
    config = ModelConfig(file)[TOKENIZER_CONFIG] if isinstance(file.home, dict) else {}
    values = {"special_text": "plain"} if config.get("split_special_tokens") else {}
    pads = options.padding in ("longest", "max-length") and not options.pack
    for name in ["truncation_side", *["padding_side"] * pads]:
        if getattr(options, name) is None and config.get(name) == "left":
            values[name] = "left"
    return values
