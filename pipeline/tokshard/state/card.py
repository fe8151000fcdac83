"""The dataset card, which lets `datasets.load_dataset` and the Hub find the parts."""

import json
import os

import xxhash

from tokshard.options.job import FIELDS
from tokshard.state.manifest import Manifest
from tokshard.tables.formats import PART_FORMATS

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
  data_files:
  - split: train
    path: data/part-*{suffix}
"""


def render(manifest: Manifest) -> bytes:
    settings, counts = manifest.settings, manifest.counts
    format = PART_FORMATS[settings.format]
    if format.ids_only:
        header = _HEADER.format(configs="", loading=format.how_to_read)
    else:
        configs = _CONFIGS.format(suffix=format.suffixes[0])
        header = _HEADER.format(configs=configs, loading=f"```python\n{format.how_to_read}\n```")
    figures = {
        "input files": len(manifest.inputs),
        "rows in": counts.rows_in,
        "rows out": counts.rows_out,
        "rows skipped": counts.rows_skipped,
        "rows truncated": counts.rows_truncated,
        "tokens": counts.tokens,
        "padding tokens": counts.padding_tokens,
        "unknown tokens": counts.unknown_tokens,
        "dropped characters": counts.dropped_characters,
    }
    # The card may be published, so it shows no local folder.
    name = settings.tokenizer
    shown = {
        "tokenizer": os.path.basename(name) if os.path.isabs(name) else name,
        "tokenizer_xxh3_128": settings.tokenizer_digest,
        **{key: value for key, value in settings.options.items() if not _is_default(key, value)},
    }
    lines = [
        header,
        "| figure | count |\n|---|--:|",
        *(f"| {label} | {count:,} |" for label, count in figures.items()),
        "\n## Settings\n\nOptions that are not listed have their defaults.\n",
        # As one line of ASCII in an indented block, no value can act as Markdown or HTML.
        *(f"    {key} = {json.dumps(value)}" for key, value in shown.items()),
    ]
    body = ("\n".join(lines) + "\n\n").encode()
    return body + _seal(body)


def is_unedited(card: bytes) -> bool:
    """Whether tokshard wrote all of `card`, and so may replace it."""
    start = card.rfind(b"<!--")
    return start > 0 and card[start:] == _seal(card[:start])


def _seal(body: bytes) -> bytes:
    digest = xxhash.xxh3_64_hexdigest(body)
    return f"<!-- tokshard rewrites this card unless it is edited: {digest} -->\n".encode()


def _is_default(name: str, value: object) -> bool:
    return value in (None, []) or (name in FIELDS and value == FIELDS[name].default)
