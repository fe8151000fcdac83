"""Settles what a job's options and the tokenizer file's defaults ask for, or refuses them."""

from collections.abc import Mapping
from dataclasses import replace

from tokshard.base.columns import INT32_MAX, TOKEN_COLUMNS
from tokshard.base.part_formats import PART_FORMATS
from tokshard.engine import spec
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import TokenizerError
from tokshard.options.job import RowOptions
from tokshard.shaping.conflicts import refuse, refuse_padded_length
from tokshard.shaping.kind import Kind
from tokshard.shaping.packing import Packing
from tokshard.shaping.padding import Padding, PadToken
from tokshard.shaping.recipe import Recipe
from tokshard.shaping.special import configured_eos, find_eos, find_pad
from tokshard.shaping.template import Template, TemplateError, build_template
from tokshard.shaping.truncation import Strategy, Truncation

_INT8_MAX = 127
# Inputs often have a column "labels", which may be kept unless we write one.
_NEVER_KEPT = TOKEN_COLUMNS.keys() - {"labels", "chosen_ids"} | {"seq_lengths"}
_STRATEGIES: dict[str, Strategy] = {
    "LongestFirst": "longest-first",
    "OnlyFirst": "only-first",
    "OnlySecond": "only-second",
}


def resolve(tokenizer: Tokenizer, kind: Kind, token_ids: Mapping[str, int] | None) -> Recipe:
    """`token_ids` are an earlier recipe's, for where the model's config is out of reach."""
    options, pads = kind.options, _pads(tokenizer, kind)
    ids = _find_tokens(tokenizer, kind, pads) if token_ids is None else dict(token_ids)
    eos, pad = ids.get("eos_id"), ids.get("pad_id")
    eos = ids.get("target_eos_id", eos) if kind.is_target else eos
    template, text_eos, implied_eos = _template(tokenizer, kind), None, None
    if eos is not None and kind.is_rendered:
        text_eos = None if template.ending_in(eos) is template else eos
    elif eos is not None:
        is_asked_for = options.eos is not None or options.eos_id is not None
        implied_eos = None if is_asked_for or template.closing_ids else eos
        template = template.ending_in(eos)
    truncation = _truncation(tokenizer, kind, template)

    finish: list[Padding | Packing] = []
    if options.pack and options.max_length:
        token = None if pad is None else PadToken(id=pad)
        finish = [Packing(method=options.pack, length=options.max_length, token=token)]
    elif pads:
        finish = [padding := _padding(tokenizer, options, ids["pad_id"], template, truncation)]
        for column, further in kind.further().items():
            length = padding.length and (further.options.max_length or padding.length)
            finish.append(replace(padding, length=length, ceiling=None, column=column))
    recipe = Recipe(
        columns=_columns(kind, template),
        labels=kind.labels(),
        offset_unit=options.offset_unit,
        plain_special=options.special_text != "match",
        template=template,
        truncation=truncation,
        finish=tuple(finish),
        token_ids=ids,
        min_tokens=options.min_tokens or 0,
        implied_eos=implied_eos,
        text_eos=text_eos,
    )
    _check_ranges(recipe, tokenizer.file.name)
    return recipe


def _columns(kind: Kind, template: Template) -> tuple[str, ...]:
    options = kind.options
    format = PART_FORMATS[options.format]
    if format.ids_only:
        return ("input_ids", *format.index_columns)
    refuse(
        options.columns == (), "--columns names no column. Give at least one, such as input_ids."
    )
    columns = [*(options.columns or kind.default_columns()), *kind.added_columns(), *kind.further()]
    if kind.is_pair and template.sets_types and not options.columns:
        columns.append("token_type_ids")
    if kind.labels():
        columns.append("labels")
    if options.pack:
        columns += ["position_ids", "seq_lengths"]
    if options.overflow:
        columns += ["source_row", "window"]
    return tuple(dict.fromkeys(columns))


def _inherits(kind: Kind) -> bool:
    """Whether the tokenizer file's truncation and padding apply."""
    return not (kind.options.pack or kind.is_rendered or PART_FORMATS[kind.options.format].ids_only)


def _pads(tokenizer: Tokenizer, kind: Kind) -> bool:
    options = kind.options
    if options.padding is not None:
        pads = options.padding != "none"
    else:
        pads = tokenizer.padding is not None and _inherits(kind)
    refuse(
        not pads and options.pad_to_multiple_of is not None,
        "--pad-to-multiple-of rounds the padded length. Add --padding longest or max-length.",
    )
    return pads


def _find_tokens(tokenizer: Tokenizer, kind: Kind, pads: bool) -> dict[str, int]:
    options, eos = kind.options, find_eos(tokenizer, kind.options)
    ids = {}
    if eos is None and options.eos != "none":
        if flag := kind.needs_eos(tokenizer) or (_lacks_end(tokenizer, kind) and options.joined_by):
            eos = configured_eos(tokenizer, flag)
        elif kind.labels() == "target" and _lacks_end(tokenizer, kind.further()["labels"]):
            ids["target_eos_id"] = configured_eos(tokenizer, "a target needs an end")
    ids |= {} if eos is None else {"eos_id": eos}
    if pads or options.pads_packed_rows:
        ids["pad_id"] = find_pad(tokenizer, options, eos)
    return ids


def _lacks_end(tokenizer: Tokenizer, kind: Kind) -> bool:
    """Whether a chat template ends its rows is for `Kind.needs_eos` to say."""
    return not kind.is_rendered and not _template(tokenizer, kind).closing_ids


def _template(tokenizer: Tokenizer, kind: Kind) -> Template:
    processor = tokenizer.target_post_processor if kind.is_target else tokenizer.post_processor
    try:
        return build_template(
            processor, pair=kind.is_pair, special_tokens=kind.adds_special_tokens()
        )
    except TemplateError as error:
        raise TokenizerError(
            f"{tokenizer.file.name}: at post_processor: {error}. Correct the file."
        ) from None


def _truncation(tokenizer: Tokenizer, kind: Kind, template: Template) -> Truncation | None:
    options = kind.options
    # Half of a conversation would be trained without its beginning, so one is cut and not split.
    cuts_to_pack = options.pack == "best-fit" and kind.labels()
    if not cuts_to_pack and (options.pack or options.truncation is False):
        return None
    saved = tokenizer.truncation if _inherits(kind) else None
    if saved is None:
        if options.max_length is None:
            refuse(
                options.overflow, "--overflow needs --max-length, the length of a window. Give it."
            )
            return None
        saved = spec.Truncation(max_length=options.max_length, strategy="LongestFirst", stride=0)

    length = options.max_length or saved.max_length
    room = length - template.reserved
    stride = saved.stride if options.stride is None else options.stride
    if options.max_length and not options.overflow:
        stride = 0  # The file's stride was chosen for another length, and is of no use here.
    if options.max_length or options.overflow:
        refuse(
            room < 0,
            f"a length of {length} is less than the {template.reserved} special tokens of each "
            "row. Raise --max-length, or pass --no-special-tokens.",
        )
        refuse(
            stride > 0 and stride >= room,
            f"a stride of {stride:,} is not less than the {room:,} tokens of text in a window of "
            f"{length:,}, so windows would never advance. Lower --stride, or raise --max-length.",
        )
    if room < 0:
        return None  # The reference's subtraction wraps around, and it cuts nothing.
    return Truncation(
        room=min(room, 2 * INT32_MAX),
        strategy=options.truncation_strategy or _STRATEGIES[saved.strategy],
        left=(options.truncation_side or saved.direction.lower()) == "left",
        stride=min(stride, 2 * INT32_MAX),
        overflow=options.overflow,
        is_asked_for=options.asks_to_cut(),
    )


def _padding(
    tokenizer: Tokenizer,
    options: RowOptions,
    pad_id: int,
    template: Template,
    truncation: Truncation | None,
) -> Padding:
    saved = tokenizer.padding or spec.Padding("BatchLongest", "Right", 0, 0, "")
    length = saved.strategy.length if isinstance(saved.strategy, spec.Fixed) else None
    if options.padding == "longest":
        length = None
    elif options.padding == "max-length":
        length = options.max_length or length
        if length is None and tokenizer.truncation:
            length = tokenizer.truncation.max_length
        refuse(length is None, "--padding max-length needs a length. Give --max-length.")
    ceiling = None
    if truncation and len(set(template.texts)) == len(template.texts):
        ceiling = truncation.room + len(template.ids)
    return Padding(
        token=PadToken(id=pad_id, type_id=saved.pad_type_id),
        length=length,
        batch_size=options.batch_size,
        multiple=options.pad_to_multiple_of or saved.pad_to_multiple_of or 1,
        left=(options.padding_side or saved.direction.lower()) == "left",
        ceiling=ceiling,
    )


def _check_ranges(recipe: Recipe, name: str) -> None:
    """Refuses numbers that the columns' types, or any machine's memory, cannot hold."""
    ids = [*recipe.template.ids, *recipe.token_ids.values()]
    type_ids = [slot.type_id for slot in recipe.template.slots]
    for step in recipe.finish:
        if step.token:
            type_ids.append(step.token.type_id)
            refuse_padded_length(max(step.length or 0, getattr(step, "multiple", 0)))
    if max(ids, default=0) > INT32_MAX:
        raise TokenizerError(f"{name}: the token id {max(ids):,} does not fit int32. Correct it.")
    if "token_type_ids" in recipe.columns and max(type_ids, default=0) > _INT8_MAX:
        raise TokenizerError(
            f"{name}: the type id {max(type_ids):,} does not fit token_type_ids, which is int8. "
            "Correct the file, or leave that column out."
        )


def check_kept(recipe: Recipe, names: list[str]) -> None:
    for name in names:
        refuse(
            name in recipe.columns or name in _NEVER_KEPT,
            f"--keep {name}: tokshard uses that name for a column of its own. "
            "Rename the input column, or do not keep it.",
        )
