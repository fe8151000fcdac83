"""Reads normalizers, pre-tokenizers, post-processors and decoders.

The reference does not always go by `type`. Where that is missing or unknown, and for any
post-processor, it takes the first kind whose fields fit. The unions list the kinds in its order.
"""

from dataclasses import dataclass, field
from typing import Any, get_args

from tokshard.engine.spec import components as c
from tokshard.engine.spec.values import Invalid, convert, quote


@dataclass(frozen=True)
class Reader:
    noun: str
    union: Any
    sequence: type[c.Component]
    known_by_fields: tuple[type[c.Component], ...] = ()
    """The kinds that are accepted under any `type`, or none."""
    trusts_type: bool = True
    aliases: dict[str, type[c.Component]] = field(default_factory=dict)

    def read(self, value: object, path: str) -> Any:
        """The component that the decoded JSON `value` describes."""
        fields = convert(value, dict[str, Any], path)
        kinds = {kind.__struct_config__.tag: kind for kind in get_args(self.union)}
        tag = fields.get("type")
        named = (kinds | self.aliases).get(tag) if isinstance(tag, str) else None
        if named and self.trusts_type:
            return self._read_as(named, fields, path)

        errors = {}
        for kind in kinds.values():
            if kind is named or kind in self.known_by_fields:
                try:
                    return self._read_as(kind, fields, path)
                except Invalid as error:
                    errors[kind] = error
        if named:
            raise errors[named]
        problem = f"unknown {self.noun} {quote(tag)}" if "type" in fields else "`type` is missing"
        raise Invalid(path, problem, f"The known types are {', '.join(sorted(kinds))}")

    def _read_as(self, kind: type[c.Component], fields: dict[str, Any], path: str) -> c.Component:
        fields = fields | {"type": kind.__struct_config__.tag}
        if kind is self.sequence:
            (name,) = kind.__struct_fields__
            items = enumerate(convert(fields.get(name), list[Any], f"{path}.{name}"))
            return kind(**{name: [self.read(item, f"{path}.{name}[{i}]") for i, item in items]})
        if kind is c.Metaspace:
            fields = _modern_metaspace(fields, path)
        component: c.Component = convert(fields, kind, path)
        if isinstance(component, c.Split | c.Replace) and component.pattern.regex is not None:
            _check_regex(component.pattern.regex, f"{path}.pattern.Regex")
        return component


def _check_regex(pattern: str, path: str) -> None:
    from tokshard.engine.patterns import PatternError, parse_regex

    try:
        parse_regex(pattern)
    except PatternError as error:
        problem = f"cannot use the regex {quote(pattern)}: {error}"
        raise Invalid(path, problem, "Correct or simplify the pattern") from None


def _modern_metaspace(fields: dict[str, Any], path: str) -> dict[str, Any]:
    convert(fields.get("str_rep"), str | None, f"{path}.str_rep")
    adds_space = convert(fields.get("add_prefix_space"), bool | None, f"{path}.add_prefix_space")
    if adds_space is False and fields.get("prepend_scheme") != "never":
        raise Invalid(
            path,
            "`add_prefix_space` is false, but `prepend_scheme` says to add one",
            'Set "prepend_scheme" to "never"',
        )
    return fields | {"split": True} if fields.get("split") is None else fields


NORMALIZER = Reader(
    "normalizer",
    c.Normalizer,
    c.NormalizerSequence,
    (c.BertNormalizer, c.Strip, c.NormalizerSequence, c.Replace, c.Prepend),
    aliases={"Bert": c.BertNormalizer},
)
PRE_TOKENIZER = Reader("pre-tokenizer", c.PreTokenizer, c.PreTokenizerSequence)
POST_PROCESSOR = Reader(
    "post-processor",
    c.PostProcessor,
    c.ProcessorSequence,
    (c.RobertaProcessing, c.BertProcessing, c.TemplateProcessing),
    trusts_type=False,
)
DECODER = Reader(
    "decoder",
    c.Decoder,
    c.DecoderSequence,
    (c.BPEDecoder, c.WordPieceDecoder, c.CTC, c.Replace, c.StripDecoder),
)
