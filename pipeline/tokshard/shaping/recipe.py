"""Settles what a job's options and the tokenizer file's defaults ask for, or refuses them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from tokshard.engine import spec
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import TokenizerError, UsageError
from tokshard.options.job import RowOptions
from tokshard.shaping.packing import Packing
from tokshard.shaping.padding import Padding, PadToken
from tokshard.shaping.special import find_eos, find_pad
from tokshard.shaping.template import Template, TemplateError, build_template
from tokshard.shaping.truncation import Strategy, Truncation
from tokshard.tables.columns import DEFAULT_COLUMNS, TOKEN_COLUMNS
from tokshard.tables.formats import PART_FORMATS

MAX_PADDED_LENGTH = 1 << 24

_INT32_MAX = 2**31 - 1
_INT8_MAX = 127
_STRATEGIES: dict[str, Strategy] = {
    "LongestFirst": "longest-first",
    "OnlyFirst": "only-first",
    "OnlySecond": "only-second",
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    columns: tuple[str, ...]
    """All but the kept columns."""
    offset_unit: Literal["char", "byte"]
    plain_special: bool
    pair: bool
    template: Template
    truncation: Truncation | None
    finish: Padding | Packing | None
    token_ids: dict[str, int]
    """`eos_id` and `pad_id`, where in use. They may come from outside the tokenizer file."""

    @property
    def overflow(self) -> bool:
        return self.truncation is not None and self.truncation.overflow


def resolve(
    tokenizer: Tokenizer, options: RowOptions, token_ids: Mapping[str, int] | None = None
) -> Recipe:
    """`token_ids` are an earlier recipe's, for where the model's config is out of reach."""
    _refuse_conflicts(options)
    columns = _columns(options)
    pads = _pads(tokenizer, options)
    ids = _find_tokens(tokenizer, options, pads) if token_ids is None else dict(token_ids)
    template = _template(tokenizer, options, ids.get("eos_id"))
    truncation = _truncation(tokenizer, options, template)

    finish: Padding | Packing | None = None
    if options.pack and options.max_length:
        finish = Packing(
            method=options.pack, length=options.max_length, token=PadToken(id=ids["pad_id"])
        )
    elif pads:
        finish = _padding(tokenizer, options, ids["pad_id"], template, truncation)
    recipe = Recipe(
        columns=columns,
        offset_unit=options.offset_unit,
        plain_special=options.special_text == "plain",
        pair=options.pair_column is not None,
        template=template,
        truncation=truncation,
        finish=finish,
        token_ids=ids,
    )
    _check_ranges(recipe, tokenizer.file.name)
    return recipe


def _refuse_conflicts(options: RowOptions) -> None:
    pads = options.padding not in (None, "none")
    per_input = [name for name in options.columns or () if name.startswith("source_")]
    if options.pack:
        _refuse(
            options.max_length is None, "--pack needs --max-length, the length of a row. Give it."
        )
        _refuse_with(
            "--pack",
            "a packed row holds several documents, none of them cut, and pads itself",
            {
                "--overflow": options.overflow,
                "--keep": bool(options.keep),
                f"--columns {','.join(per_input)}": bool(per_input),
                "--padding longest": options.padding == "longest",
                "--padding-side left": options.padding_side == "left",
                "--pad-to-multiple-of": options.pad_to_multiple_of is not None,
            },
        )
    if PART_FORMATS[options.format].ids_only:
        _refuse_with(
            f"--format {options.format}",
            "that format stores ids alone, with no mask, and trainers pack them as they read",
            {
                "--pack": bool(options.pack),
                "--keep": bool(options.keep),
                f"--padding {options.padding}": pads,
            },
        )
    if options.overflow:
        why = "windows are made by cutting"
        _refuse_with("--overflow", why, {"--no-truncation": not options.truncation})
    _refuse(
        bool(options.stride) and not options.overflow,
        "--stride is the overlap of windows. Add --overflow, or drop --stride.",
    )
    _refuse(
        options.truncation_strategy == "only-second" and options.pair_column is None,
        "--truncation-strategy only-second cuts the second text of a pair. Add --pair-column.",
    )


def _refuse(condition: bool, message: str) -> None:
    if condition:
        raise UsageError(message)


def _refuse_with(flag: str, why: str, others: dict[str, bool]) -> None:
    for other, given in others.items():
        _refuse(given, f"{flag} cannot go with {other}: {why}. Drop one of them.")


def _columns(options: RowOptions) -> tuple[str, ...]:
    if PART_FORMATS[options.format].ids_only:
        return ("input_ids",)
    _refuse(
        options.columns == (), "--columns names no column. Give at least one, such as input_ids."
    )
    columns: list[str] = list(options.columns or DEFAULT_COLUMNS)
    if options.pack:
        # Packed rows do not say which text an offset points into, so offsets are on request only.
        columns = [
            *(options.columns or ("input_ids", "attention_mask")),
            "position_ids",
            "seq_lengths",
        ]
    if options.overflow:
        columns += ["source_row", "window"]
    return tuple(dict.fromkeys(columns))


def _inherits(options: RowOptions) -> bool:
    """Whether the tokenizer file's truncation and padding apply."""
    return options.pack is None and not PART_FORMATS[options.format].ids_only


def _pads(tokenizer: Tokenizer, options: RowOptions) -> bool:
    if options.padding is not None:
        pads = options.padding != "none"
    else:
        pads = tokenizer.padding is not None and _inherits(options)
    _refuse(
        not pads and options.pad_to_multiple_of is not None,
        "--pad-to-multiple-of rounds the padded length. Add --padding longest or max-length.",
    )
    return pads


def _find_tokens(tokenizer: Tokenizer, options: RowOptions, pads: bool) -> dict[str, int]:
    ids = {} if (eos := find_eos(tokenizer, options)) is None else {"eos_id": eos}
    if pads or options.pack:
        ids["pad_id"] = find_pad(tokenizer, options, eos)
    return ids


def _template(tokenizer: Tokenizer, options: RowOptions, eos: int | None) -> Template:
    try:
        template = build_template(
            tokenizer.post_processor,
            pair=options.pair_column is not None,
            special_tokens=options.special_tokens,
        )
    except TemplateError as error:
        raise TokenizerError(
            f"{tokenizer.file.name}: at post_processor: {error}. Correct the file."
        ) from None
    return template if eos is None else template.ending_in(eos)


def _truncation(tokenizer: Tokenizer, options: RowOptions, template: Template) -> Truncation | None:
    if options.pack or not options.truncation:
        return None
    saved = tokenizer.truncation if _inherits(options) else None
    if saved is None:
        if options.max_length is None:
            _refuse(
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
        _refuse(
            room < 0,
            f"a length of {length} is less than the {template.reserved} special tokens of each "
            "row. Raise --max-length, or pass --no-special-tokens.",
        )
        _refuse(
            stride > 0 and stride >= room,
            f"a stride of {stride:,} is not less than the {room:,} tokens of text in a window of "
            f"{length:,}, so windows would never advance. Lower --stride, or raise --max-length.",
        )
    if room < 0:
        return None  # The reference's subtraction wraps around, and it cuts nothing.
    return Truncation(
        room=min(room, 2 * _INT32_MAX),
        strategy=options.truncation_strategy or _STRATEGIES[saved.strategy],
        left=(options.truncation_side or saved.direction.lower()) == "left",
        stride=min(stride, 2 * _INT32_MAX),
        overflow=options.overflow,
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
        _refuse(length is None, "--padding max-length needs a length. Give --max-length.")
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
    if finish := recipe.finish:
        type_ids.append(finish.token.type_id)
        length = max(finish.length or 0, finish.multiple if isinstance(finish, Padding) else 0)
        _refuse(
            length > MAX_PADDED_LENGTH,
            f"rows would be padded to {length:,} tokens, and the limit is {MAX_PADDED_LENGTH:,}. "
            "Lower --max-length, or pass --padding none.",
        )
    if max(ids, default=0) > _INT32_MAX:
        raise TokenizerError(f"{name}: the token id {max(ids):,} does not fit int32. Correct it.")
    if "token_type_ids" in recipe.columns and max(type_ids, default=0) > _INT8_MAX:
        raise TokenizerError(
            f"{name}: the type id {max(type_ids):,} does not fit token_type_ids, which is int8. "
            "Correct the file, or leave that column out."
        )


def check_kept(recipe: Recipe, names: list[str]) -> None:
    for name in names:
        _refuse(
            name in recipe.columns or name in TOKEN_COLUMNS,
            f"--keep {name}: tokshard uses that name for a column of its own. "
            "Rename the input column, or do not keep it.",
        )
