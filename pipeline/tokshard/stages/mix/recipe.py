"""Settles what a mix does to each document and to the rows, or refuses its options."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tokshard.base.arrays import IdType
from tokshard.base.contents import Contents
from tokshard.base.part_formats import PART_FORMATS
from tokshard.engine.tokenizer import Tokenizer
from tokshard.options.mix import Mix
from tokshard.output.settings import shaping_options
from tokshard.shaping.block import arrow_type
from tokshard.shaping.conflicts import refuse, refuse_finishing_conflicts, refuse_padded_length
from tokshard.shaping.packing import Packing
from tokshard.shaping.padding import Padding, PadToken
from tokshard.shaping.recipe import side_of_padding
from tokshard.shaping.special import find_pad
from tokshard.stages.mix.agreement import shared_eos
from tokshard.stages.mix.classes import shared_classes
from tokshard.stages.mix.columns import meaning_of_labels
from tokshard.stages.mix.decisions import Form, Phase
from tokshard.stages.mix.sources import SOURCE_COLUMN, Source

_MOST_LLMC_PART_TOKENS = 10**9
"""A little under llm.c's 2^30 tokens, to leave room for a document that runs over a border."""


@dataclass(frozen=True, kw_only=True)
class MixRecipe:
    carried: pa.Schema
    """The columns that come from the sources."""
    schema: pa.Schema
    """The columns of the parts."""
    id_type: IdType
    """Ids are held in 16 bits where they fit, which halves the temporary files."""
    form: Form
    compared_form: Form
    """The hold-out and the cleaning go by documents of this form, which is the first phase's."""
    loss_on_all: bool
    holdout: float
    contents: Contents
    finish: list[Padding | Packing]


def refuse_conflicts(mix: Mix) -> None:
    refuse_finishing_conflicts(mix, {}, {})
    refuse(
        mix.format == "llmc" and (mix.part_tokens or 0) > _MOST_LLMC_PART_TOKENS,
        "llm.c cannot read a file of over 2^30 tokens. Lower --part-tokens to 1B, or drop it.",
    )
    if mix.padding == "max-length":
        refuse(mix.max_length is None, "--padding max-length needs a length. Give --max-length.")
    if _pads(mix):
        refuse_padded_length(mix.max_length or 0)


def find_tokens(mix: Mix, sources: list[Source], tokenizer: Tokenizer) -> dict[str, int]:
    """The EOS and pad ids in use."""
    needs_config = mix.eos == "auto" or mix.joined_by or _pads(mix)
    by_place = {source.settings.tokenizer: source.output for source in sources}
    originals = (output.original_tokenizer() for output in by_place.values())
    if needs_config and (file := next(filter(None, originals), None)):
        tokenizer = tokenizer.for_file(file)
    eos = shared_eos(mix, sources, tokenizer)
    ids = {} if eos is None else {"eos_id": eos}
    return ids | ({"pad_id": find_pad(tokenizer, mix, eos)} if _pads(mix) else {})


def resolve(
    mix: Mix,
    sources: list[Source],
    carried: pa.Schema,
    ids: dict[str, int],
    tokenizer: Tokenizer,
    phases: list[Phase],
) -> MixRecipe:
    theirs = [source.contents for source in sources]
    first = theirs[0]
    ours = {name for each in theirs for name in each.columns}
    kept = [n for n in carried.names if n not in ours or all(n in each.kept for each in theirs)]
    has_labels = "labels" in carried.names and "labels" not in kept
    further = [name for name in first.further if name in carried.names]
    largest_id = max([tokenizer.id_limit - 1, *(id for each in theirs for id in each.template_ids)])
    id_type = np.dtype(np.int16 if largest_id < 1 << 16 else np.int32)
    pad = PadToken(id=ids["pad_id"]) if "pad_id" in ids else None
    finish: list[Padding | Packing] = []
    fields = list(carried)
    if pad or mix.pack:
        fields += [] if "attention_mask" in carried.names else _fields("attention_mask")
    if mix.pack and mix.max_length:
        finish = [Packing(method=mix.pack, length=mix.max_length, token=pad)]
        labels = ["labels"] if has_labels else []
        fields = _fields("input_ids", "attention_mask", *labels, "position_ids", "seq_lengths")
    elif PART_FORMATS[mix.format].ids_only:
        fields = _fields("input_ids", *PART_FORMATS[mix.format].index_columns)
    else:
        fields.append(pa.field(SOURCE_COLUMN, pa.string()))
    if pad and not mix.pack:
        length = mix.max_length if mix.padding == "max-length" else None
        finish = [
            Padding(token=pad, length=length, batch_size=mix.batch_size, column=column)
            for column in (None, *further)
        ]
    form = Form.of(shaping_options(mix), ids)
    own = [field.name for field in fields if field.name not in kept]
    contents = Contents(
        kind=first.kind if all(each.kind == first.kind for each in theirs) else "several",
        labels=meaning_of_labels(sources) if has_labels else None,
        columns=["input_ids"] if PART_FORMATS[mix.format].ids_only else own,
        classes=shared_classes(sources),
        kept=kept,
        further=further,
        padding=side_of_padding(finish),
        packed=bool(mix.pack),
        offset_unit=first.offset_unit,
    )
    return MixRecipe(
        carried=carried,
        schema=pa.schema(fields, carried.metadata),
        id_type=id_type,
        form=form,
        compared_form=phases[0].form if phases else form,
        loss_on_all=mix.loss_on == "all",
        holdout=mix.holdout or 0,
        contents=contents,
        finish=finish,
    )


def _pads(mix: Mix) -> bool:
    return mix.pads_packed_rows if mix.pack else mix.padding not in (None, "none")


def _fields(*names: str) -> list[pa.Field]:
    return [pa.field(name, arrow_type(name)) for name in names]
