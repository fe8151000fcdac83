"""`--add-prefix-space`: a byte-level tokenizer spells a word by the space before it, if any."""

from typing import Any

import msgspec

from tokshard.base.logs import warn
from tokshard.engine.files import TokenizerFile
from tokshard.engine.spec.version_2 import prefix_space

_Json = dict[str, Any]


class _Model(msgspec.Struct):
    byte_level: bool = False


def is_byte_level(file: TokenizerFile) -> bool:
    """Whether `with_prefix_space` applies."""
    if file.version == "2.0":
        model = file.member("model", _Model)
        return bool(model and model.byte_level)
    return any(
        step.get("type") == "ByteLevel" for step in _steps(file.member("pre_tokenizer", _Json))
    )


def with_prefix_space(file: TokenizerFile) -> TokenizerFile:
    """Puts a space before each text that does not start with one."""
    if not is_byte_level(file):
        warn(f"--add-prefix-space has no effect on {file.name}, which is not byte-level.")
        return file
    if file.version == "2.0":
        if file.member("piece_normalizer", _Json):
            return file  # It has its own rule for the start of a text.
        return file.with_members(piece_normalizer={"type": "PrefixSpace"})
    before, after = (file.member(key, _Json) for key in ("pre_tokenizer", "post_processor"))
    if before.get("type") == "ByteLevel":
        return file.with_members(pre_tokenizer=_told(before), post_processor=_told(after))
    members = _steps(before)
    if any(each.get("add_prefix_space") or each.get("type") == "Metaspace" for each in members):
        return file
    # After a Split, as in Llama 3, the flag of ByteLevel would put a space before every piece.
    steps = {"type": "Sequence", "pretokenizers": [prefix_space(), before]}
    return file.with_members(pre_tokenizer=steps, post_processor=_told(after))


def _steps(pre_tokenizer: Any) -> list[_Json]:
    if not isinstance(pre_tokenizer, dict):
        return []
    members = pre_tokenizer.get("pretokenizers")
    return [s for m in members for s in _steps(m)] if isinstance(members, list) else [pre_tokenizer]


def _told(component: Any) -> Any:
    """A post-processor is told too, so that it does not trim a space that the text never had."""
    if isinstance(component, dict) and isinstance(members := component.get("processors"), list):
        return component | {"processors": list(map(_told, members))}
    has_flag = isinstance(component, dict) and "add_prefix_space" in component
    return component | {"add_prefix_space": True} if has_flag else component
