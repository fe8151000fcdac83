"""Reads a whole tokenizer.json, accepting and refusing what the reference for its version does."""

import re
from typing import Any, get_args

import msgspec

from tokshard.engine.files import CONVERSION_HINT, TokenizerFile
from tokshard.engine.spec import readers, version_2
from tokshard.engine.spec.components import AddedToken, Padding, Spec, Truncation, Version
from tokshard.engine.spec.models import read_model
from tokshard.engine.spec.values import (
    MAX_NESTING,
    Invalid,
    convert,
    decode_untyped,
    quote,
    refuse_repeats,
)
from tokshard.errors import TokenizerError

_Sections = dict[str, msgspec.Raw]

# Files that sit beside a tokenizer.json and get taken for it, by keys that give them away.
_NEIGHBOURS = {
    "tokenizer_config.json": {"tokenizer_class", "added_tokens_decoder", "model_max_length"},
    "model's config.json": {"architectures", "model_type"},
    "special_tokens_map.json or tokenizer_config.json": {"bos_token", "eos_token", "unk_token"},
}


def parse(file: TokenizerFile) -> Spec:
    """The file's content as types. Raises a TokenizerError that names the place of any fault."""
    try:
        sections = msgspec.json.decode(file.data, type=_Sections)
        _refuse_other_json(sections, file.name)
        return _read(sections, file.name)
    except Invalid as error:
        raise TokenizerError(f"{file.name}, {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise _syntax_error(file, error) from None
    except RecursionError:
        raise TokenizerError(
            f"{file.name}: the JSON is nested more than {MAX_NESTING} levels deep. "
            "Check that this is a tokenizer.json."
        ) from None


def as_version_1(file: TokenizerFile) -> TokenizerFile:
    """The nearest pipeline that tokenizers 0.23.3 can load, for a sound file of version 2.0."""
    sections = version_2.lower(msgspec.json.decode(file.data, type=_Sections))
    pre_tokenizer = msgspec.json.decode(sections["pre_tokenizer"])
    for step in pre_tokenizer["pretokenizers"]:
        step.pop("any_whitespace", None)
    content = msgspec.json.encode(sections | {"pre_tokenizer": pre_tokenizer})
    return TokenizerFile.from_bytes(file.name, content)


def _read(sections: _Sections, file_name: str) -> Spec:
    def section(name: str, default: object = None) -> Any:
        return decode_untyped(sections[name], name, depth=1) if name in sections else default

    def component(name: str, kind: readers.Reader) -> Any:
        value = section(name)
        return None if value is None else kind.read(value, name)

    def settings(name: str, kind: Any, item: type[msgspec.Struct], default: object = None) -> Any:
        value = convert(section(name, default), kind, name)
        if value:
            refuse_repeats(sections[name], item.__struct_fields__, name)
        return value

    if (version := section("version", "1.0")) not in get_args(Version):
        problem = f"unknown version {quote(version)}; tokshard reads '1.0' and '2.0'"
        raise Invalid("version", problem, "Correct the file, or upgrade tokshard")
    known = (*Spec.__struct_fields__, *(version_2.KEYS if version == "2.0" else ()))
    for name in sections:
        if name not in known:
            remedy = f"Remove it; the known keys are {', '.join(known)}"
            raise Invalid("the top level", f"unknown key {quote(name)}", remedy)
    if version == "2.0":
        sections = version_2.lower(sections)
    return Spec(
        version=version,
        added_tokens=settings("added_tokens", list[AddedToken], AddedToken, default=[]),
        truncation=settings("truncation", Truncation | None, Truncation),
        padding=settings("padding", Padding | None, Padding),
        normalizer=component("normalizer", readers.NORMALIZER),
        pre_tokenizer=component("pre_tokenizer", readers.PRE_TOKENIZER),
        post_processor=component("post_processor", readers.POST_PROCESSOR),
        decoder=component("decoder", readers.DECODER),
        model=read_model(sections["model"], file_name),
    )


def _refuse_other_json(sections: _Sections, file_name: str) -> None:
    first_bytes = (bytes(memoryview(value)[:1]) for value in sections.values())
    if sections and all(map(bytes.isdigit, first_bytes)):
        problem = "this is a vocab.json, not a tokenizer.json"
    elif "model" in sections:
        return
    else:
        kind = next((kind for kind, keys in _NEIGHBOURS.items() if keys & sections.keys()), None)
        problem = (
            f"this is a {kind}, not a tokenizer.json" if kind else "the key `model` is missing"
        )
    raise TokenizerError(
        f"{file_name}: {problem}. Give the model's tokenizer.json; "
        f"if it has none, {CONVERSION_HINT}."
    )


def _syntax_error(file: TokenizerFile, error: Exception) -> TokenizerError:
    position, problem = _find_syntax_error(file.data, error)
    line = file.first_line + file.data.count(b"\n", 0, position)
    return TokenizerError(f"{file.name}, line {line:,}: {problem}. Copy or download it again.")


def _find_syntax_error(data: bytes, error: Exception) -> tuple[int, str]:
    found = re.fullmatch(r"JSON is malformed: (.*) \(byte (\d+)\)", str(error))
    reason, position = (found[1], int(found[2])) if found else (str(error), 0)
    # A number that is cut off counts as malformed rather than truncated.
    if "truncated" in reason or (position >= len(data) and not data.endswith(b"}")):
        return len(data), "the file ends early, in the middle of the JSON: it was cut off"
    try:
        data.decode()
    except UnicodeDecodeError as wrong:
        return wrong.start, f"the file is not valid UTF-8 (byte {data[wrong.start]:#04x})"
    return position, f"the file is not valid JSON ({reason})"
