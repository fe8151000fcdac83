"""The dataset card, which lets `datasets.load_dataset` and the Hub find the parts."""

import json
import re
from collections.abc import Mapping

import xxhash

from tokshard.base.part_formats import PART_FORMATS
from tokshard.options.declaring import Field
from tokshard.output.manifest import Manifest, folder_of
from tokshard.output.private import HIDDEN
from tokshard.output.removed import REASONS

CARD = "README.md"

_HEADER = """\
---
tags:
- tokshard
{configs}---

# Tokenized corpus

Written by tokshard. `manifest.json` lists the inputs, the parts and their checksums.

{loading}
"""
_CONFIGS = """\
configs:
- config_name: default
  description: parts {fingerprint}
  data_files:
{splits}"""
_SPLIT = """\
  - split: {split}
    path: {folder}/part-*{suffix}
"""


def render(manifest: Manifest, fields: Mapping[str, Field]) -> bytes:
    """`fields` are the options of the stage that made the output."""
    settings, counts = manifest.settings, manifest.counts
    format = PART_FORMATS[settings.format]
    if format.ids_only:
        header = _HEADER.format(
            configs="", loading=format.how_to_read.format(id_bytes=_id_bytes(manifest))
        )
    else:
        names = dict.fromkeys(part.split for part in manifest.parts if part.files) or ["train"]
        splits = "".join(
            _SPLIT.format(split=_quoted(name), folder=folder_of(name), suffix=format.suffixes[0])
            for name in sorted(names, key=lambda name: name != "train")
        )
        # `datasets` tells one output from another by the card alone, so that stands for the parts.
        configs = _CONFIGS.format(fingerprint=manifest.fingerprint(), splits=splits)
        header = _HEADER.format(configs=configs, loading=f"```python\n{format.how_to_read}\n```")
    figures = {
        "sources" if manifest.sources else "input files": len(manifest.inputs),
        "rows in": counts.rows_in,
        "rows out": counts.rows_out,
        "rows skipped": counts.rows_skipped,
        "rows truncated": counts.rows_truncated,
        "tokens": counts.tokens,
        "padding tokens": counts.padding_tokens,
        "unknown tokens": counts.unknown_tokens,
        "dropped characters": counts.dropped_characters,
    }
    figures |= {"rows filtered": counts.rows_filtered} if counts.rows_filtered else {}
    figures |= {"tokens with loss": counts.loss_tokens} if counts.loss_tokens else {}
    shown = {
        "tokenizer": settings.tokenizer.replace(f"{HIDDEN}/", ""),
        "tokenizer_xxh3_128": settings.tokenizer_digest,
        **settings.chosen_options(fields),
        **({"exclude": list(manifest.benchmarks)} if manifest.benchmarks else {}),
        **(settings.chat.summary() if settings.chat else {}),
    }
    lines = [
        header,
        "| figure | count |\n|---|--:|",
        *(f"| {label} | {count:,} |" for label, count in figures.items()),
        *_sources_table(manifest),
        *_removals_table(manifest),
        "\n## Settings\n\nOptions that are not listed have their defaults.\n",
        # As one line of ASCII in an indented block, no value can act as Markdown or HTML.
        *(f"    {key} = {json.dumps(value)}" for key, value in shown.items()),
    ]
    body = ("\n".join(lines) + "\n\n").encode()
    return body + _seal(body)


def _id_bytes(manifest: Manifest) -> int:
    filled = (part for part in manifest.parts if part.counts.tokens)
    return next((part.files[0].bytes // part.counts.tokens for part in filled), 2)


def _sources_table(manifest: Manifest) -> list[str]:
    if not manifest.sources:
        return []
    return [
        "\n## Sources of the training split\n",
        "| source | documents | tokens | share | epochs |\n|---|--:|--:|--:|--:|",
        *(
            f"| {_as_text(name)} | {each.documents:,} | {each.tokens:,} | {each.share:.2%} "
            f"| {each.epochs:.4g} |"
            for name, each in manifest.sources.items()
        ),
    ]


def _removals_table(manifest: Manifest) -> list[str]:
    if not manifest.removed:
        return []
    lines = [
        "\n## Removed documents\n\n`removed/` lists each of them, with its reason and its match.\n",
        f"| source | documents | tokens | {' | '.join(REASONS)} |\n|---|--:|--:|--:|--:|--:|--:|",
    ]
    for name, each in manifest.sources.items():
        by_reason = (each.removed_by_reason.get(reason, 0) for reason in REASONS)
        counts = (f"{count:,}" for count in (each.removed, each.removed_tokens, *by_reason))
        lines.append(f"| {_as_text(name)} | {' | '.join(counts)} |")
    return lines


def _as_text(name: str) -> str:
    """With character references for all that could act as Markdown or HTML."""
    return re.sub(r"[^A-Za-z0-9 -]", lambda found: f"&#{ord(found[0])};", name)


def _quoted(split: str) -> str:
    """YAML would read a split named `no` or `2024` as something other than text."""
    return split if split in ("train", "validation", "test") else json.dumps(split)


def is_unedited(card: bytes) -> bool:
    """Whether tokshard wrote all of `card`, and so may replace it."""
    start = card.rfind(b"<!--")
    return start > 0 and card[start:] == _seal(card[:start])


def _seal(body: bytes) -> bytes:
    digest = xxhash.xxh3_64_hexdigest(body)
    return f"<!-- tokshard rewrites this card unless it is edited: {digest} -->\n".encode()
