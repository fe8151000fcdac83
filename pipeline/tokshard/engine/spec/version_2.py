"""Lowers the format that tokenizers 1.0 saves, "version": "2.0", to that of version 1.0.

Version 2.0 takes two pre-tokenizers apart. Here they are put together again:

| 2.0                                             | 1.0                                 |
| `piece_normalizer` Metaspace, and a Split at ▁  | Metaspace                           |
| `piece_normalizer` PrefixSpace                  | a Metaspace whose mark is the space |
| `model.byte_level`                              | a last ByteLevel that does not split |

Where the two libraries treat one component differently, the compiler goes by `Spec.version`.
"""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from tokshard.engine.spec import components as c
from tokshard.engine.spec import readers
from tokshard.engine.spec.values import Invalid, convert, decode, decode_untyped, quote

KEYS = ("piece_normalizer", "role_to_token")
"""The top-level keys that version 1.0 lacks."""

_Json = dict[str, Any]
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
_DEFAULTS: dict[str, _Json] = {
    "Split": {"behavior": "Isolated", "invert": False},
    "Digits": {"individual_digits": False},
    "ByteLevel": _BYTE_LEVEL,
}
_MAY_REMOVE_TEXT = ("BertNormalizer", "Nmt", "Precompiled", "Strip", "StripAccents")
_CL100K = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_NO_LIMIT = 1 << 32


class _Regex(Struct):
    pattern: str
    syntax: Literal["oniguruma", "fancy_regex"]


class _Metaspace(c.Component, frozen=True, tag="Metaspace"):
    replacement: c.Char
    prepend: Literal["always", "first", "never"]
    whitespace_match: Literal["only_space", "any_unicode"]


class _PrefixSpace(c.Component, frozen=True, tag="PrefixSpace"): ...


class _TemplatePiece(Struct):
    seq: Literal["A", "B"] | None = None
    ids: list[c.Id] | None = None
    type_id: Annotated[int, Meta(ge=0, le=255)] = 0


class _Template(c.Component, frozen=True, tag="TemplateProcessing"):
    single: list[_TemplatePiece]
    pair: list[_TemplatePiece]


def lower(sections: dict[str, Raw]) -> dict[str, Raw]:
    """The top-level members of a file of version 1.0 that has the same pipeline."""

    def section(name: str) -> Any:
        return decode_untyped(sections[name], name, depth=1) if name in sections else None

    def listed(name: str, reader: readers.Reader) -> list[_Json]:
        return [] if (value := section(name)) is None else _steps(value, reader, name)

    convert(section("role_to_token"), dict[str, str] | None, "role_to_token")
    model, is_byte_level = _model(sections["model"])
    pre_tokenizers = _after_piece_normalizer(
        section("piece_normalizer"), listed("pre_tokenizer", readers.PRE_TOKENIZER)
    )
    normalizers = listed("normalizer", readers.NORMALIZER)
    _refuse_text_from_nothing(normalizers)
    decoders = listed("decoder", readers.DECODER)
    if is_byte_level:
        pre_tokenizers.append(_BYTE_LEVEL | {"use_regex": False})
        decoders = [_BYTE_LEVEL]  # Whatever the file says.
    has_decoder = is_byte_level or section("decoder") is not None
    lowered = {
        "version": "1.0",
        "added_tokens": section("added_tokens") or [],
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": pre_tokenizers},
        "post_processor": _post_processor(section("post_processor"), section("truncation")),
        "decoder": {"type": "Sequence", "decoders": decoders} if has_decoder else None,
        "model": model,
    }
    kept = {name: value for name, value in sections.items() if name not in KEYS}
    return kept | {name: Raw(msgspec.json.encode(value)) for name, value in lowered.items()}


def _steps(value: object, reader: readers.Reader, path: str) -> list[_Json]:
    """A component as a flat list of checked steps. One that does nothing is left out."""
    fields = convert(value, _Json, path)
    kind = convert(fields.get("type"), str, f"{path}.type")
    if kind == "Sequence":
        (key,) = reader.sequence.__struct_fields__
        members = enumerate(convert(fields.get(key, []), list[Any], f"{path}.{key}"))
        return [step for i, each in members for step in _steps(each, reader, f"{path}.{key}[{i}]")]
    if reader is readers.PRE_TOKENIZER and kind in ("Metaspace", "ByteLevel"):
        raise Invalid(path, f"version 2.0 has no {kind} pre-tokenizer")
    fields = _DEFAULTS.get(kind, {}) | fields
    if isinstance(pattern := fields.get("pattern"), dict) and "Regex" in pattern:
        regex = _regex(pattern["Regex"], f"{path}.pattern.Regex")
        fields["pattern"] = {"Regex": _as_split(regex, fields) if kind == "Split" else regex}
    step = reader.read(fields, path)
    if step.__struct_config__.tag != kind:  # 0.23.3 goes by the fields where a type is unknown.
        raise Invalid(path, f"unknown {reader.noun} {quote(kind)}")
    is_idle = step == c.Prepend("") or (isinstance(step, c.Replace) and step.pattern.string == "")
    return [] if is_idle else [fields]


def _regex(value: object, path: str) -> str:
    from tokshard.engine.patterns import PatternError, parse_regex
    from tokshard.engine.patterns.fancy import from_fancy_regex

    regex = convert(value, _Regex, path)
    try:
        ours = from_fancy_regex(regex.pattern, oniguruma_mode=regex.syntax == "oniguruma")
        parse_regex(ours)
    except PatternError as error:
        problem = f"cannot use the regex {quote(regex.pattern)}: {error}"
        raise Invalid(path, problem, "Spell it with plain classes and groups") from None
    return ours


def _as_split(regex: str, split: _Json) -> str:
    """tokenizers 1.0.1 takes two variants of cl100k's pattern for that pattern itself, and so cuts
    numbers into threes whatever they say."""
    isolates = (split["behavior"], split["invert"]) in (("Isolated", False), ("Removed", True))
    variants = (_CL100K.replace("{1,3}", digits) for digits in ("+", "{1,2}"))
    return _CL100K if isolates and regex in variants else regex


def _refuse_text_from_nothing(normalizers: list[_Json]) -> None:
    """tokenizers 1.0 goes on normalizing a text of which nothing is left. Ours stops, as 0.23.3
    does, since the text that a Replace then wrote would have no offsets."""
    from tokshard.engine.patterns import backtracker

    may_be_empty = False
    for step in normalizers:
        is_replace = step["type"] == "Replace"
        content, regex = (
            (step["content"], step["pattern"].get("Regex")) if is_replace else (None, None)
        )
        if may_be_empty and content and regex is not None and [*backtracker(regex).find_all("")]:
            raise Invalid(
                "normalizer",
                f"the Replace of {quote(regex)} writes into an empty text, and follows a step that "
                "may remove all of a text",
                "Put the Replace first, or use Prepend",
            )
        may_be_empty |= step["type"] in _MAY_REMOVE_TEXT or content == ""


def _after_piece_normalizer(value: object, steps: list[_Json]) -> list[_Json]:
    piece = convert(value, _Metaspace | _PrefixSpace | None, "piece_normalizer")
    if piece is None:
        return steps
    if isinstance(piece, _PrefixSpace):
        return [prefix_space(), *steps]
    mark = piece.replacement
    at_marks = c.Split(c.Pattern(string=mark), "MergedWithNext", invert=False)
    splits = bool(steps) and readers.PRE_TOKENIZER.read(steps[0], "pre_tokenizer") == at_marks
    rest = steps[splits:]
    metaspace = _metaspace(mark, piece.prepend, split=splits)
    if piece.whitespace_match == "only_space":
        return [metaspace, *rest]
    if splits and piece.prepend == "always":
        return [{"type": "WhitespaceSplit"}, metaspace, *rest]
    return [metaspace | {"any_whitespace": True}, *rest]


def prefix_space() -> _Json:
    """A pre-tokenizer of version 1.0 that only puts a space before a piece that lacks one."""
    return _metaspace(" ", "always", split=False)


def _metaspace(mark: str, scheme: str, *, split: bool) -> _Json:
    return {"type": "Metaspace", "replacement": mark, "prepend_scheme": scheme, "split": split}


def _post_processor(value: object, truncation: object) -> _Json | None:
    """Each run of ids becomes a special token, which is named after its ids."""
    if value is None:
        return None
    template = convert(value, _Template, "post_processor")
    limit = convert(truncation, c.Truncation | None, "truncation")
    lowered: _Json = {"type": "TemplateProcessing", "special_tokens": {}}
    for name, sequences in (("single", ["A"]), ("pair", ["A", "B"])):
        pieces = getattr(template, name)
        if [piece.seq for piece in pieces if piece.seq or piece.ids is None] != sequences:
            wanted = " and then ".join(sequences)
            raise Invalid(f"post_processor.{name}", f"expected {wanted} once, and runs of `ids`")
        if limit and limit.max_length < sum(len(p.ids) for p in pieces if not p.seq):
            raise Invalid(
                "truncation.max_length",
                f"{limit.max_length} is less than the {name} template's tokens alone",
                'Raise it, or set "truncation" to null',
            )
        lowered[name] = []
        for piece in pieces:
            key = piece.seq or str(piece.ids)
            kind = "Sequence" if piece.seq else "SpecialToken"
            lowered[name].append({kind: {"id": key, "type_id": piece.type_id}})
            if not piece.seq:
                tokens = list(map(str, piece.ids))
                lowered["special_tokens"][key] = {"id": key, "ids": piece.ids, "tokens": tokens}
    return lowered


def _model(raw: Raw) -> tuple[_Json, bool]:
    """The model's fields, mostly as JSON text, and whether it is byte-level."""
    fields: _Json = decode(raw, dict[str, Raw], "model")

    def field(name: str, kind: Any) -> Any:
        return decode(fields.get(name, Raw(b"null")), kind, f"model.{name}")

    kind = field("type", str)
    if kind == "WordPiece" and field("max_input_chars_per_word", c.Size | None) is None:
        fields["max_input_chars_per_word"] = _NO_LIMIT
    if kind != "BPE" or not field("byte_level", bool | None):
        return fields, False
    return fields | {"byte_fallback": False}, True
