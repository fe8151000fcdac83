"""Works out what an output of format 1 or 2 holds, which those formats did not record."""

from typing import Any

import pyarrow as pa

from tokshard.base.arrays import flat_values
from tokshard.base.columns import COLUMNS, KEPT_MARK, NO_LOSS, Labels
from tokshard.base.contents import Contents
from tokshard.engine.tokenizer import Tokenizer
from tokshard.inputs.columns import matches
from tokshard.output.manifest import Manifest
from tokshard.shaping.template import build_template

_KIND_BY_OPTION = {
    **dict.fromkeys(("chat", "completion_column"), "conversation"),
    "words_column": "words",
    "pair_column": "pair",
}


def earlier_contents(
    manifest: Manifest, rows: pa.RecordBatch, tokenizer: Tokenizer | None
) -> Contents:
    """`rows` are the output's first. Without the `tokenizer`, the template's ids are left out."""
    settings, options = manifest.settings, manifest.settings.options
    kind = next((kind for name, kind in _KIND_BY_OPTION.items() if options.get(name)), "text")
    kept = options.get("keep", [])
    if settings.stage == "mix":
        ours = {*COLUMNS, "source"}
        kept = [f.name for f in rows.schema if f.name not in ours or f.metadata == KEPT_MARK]
    columns = [name for name in rows.schema.names if name not in kept]
    labels = _labels(manifest, rows) if "labels" in columns else None
    is_one_column = kind == "text" and not options.get("text_format")
    text = matches(options.get("text_column", ""), kept) if is_one_column else []

    side: Any = options.get("padding_side") or "right"
    template = None
    if tokenizer and settings.stage == "run":
        if tokenizer.padding and not options.get("padding_side"):
            side = tokenizer.padding.direction.lower()
        special = options["special_tokens"] and not (settings.chat and settings.chat.templates)
        template = build_template(
            tokenizer.post_processor, pair=kind == "pair", special_tokens=special
        )
        if "eos_id" in settings.token_ids and kind != "conversation":
            template = template.ending_in(settings.token_ids["eos_id"])
    return Contents(
        kind=kind if settings.stage == "run" else "several",
        labels=labels,
        columns=columns,
        kept=kept,
        kept_text=text[0] if text else None,
        further=["labels"] if labels == "target" else [],
        padding=("right" if options["pack"] else side) if manifest.counts.padding_tokens else None,
        packed=bool(options["pack"]),
        offset_unit=options.get("offset_unit", "char"),
        template_ids=[*template.ids] if template else [],
        closing_ids=[*template.closing_ids] if template else [],
    )


def _labels(manifest: Manifest, rows: pa.RecordBatch) -> Labels:
    options = manifest.settings.options
    if options.get("target_column") or manifest.settings.has_targets:
        return "target"
    if manifest.settings.stage == "run":
        return "word classes" if options.get("word_labels") else "loss"
    labels = flat_values(rows["labels"])
    are_ids = (labels == flat_values(rows["input_ids"])) | (labels == NO_LOSS)
    return "loss" if are_ids.all() else "word classes"
