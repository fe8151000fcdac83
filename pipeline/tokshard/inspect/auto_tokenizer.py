"""Notices when `AutoTokenizer`, with which a model is trained and served, gives other ids."""

import contextlib
import os
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from tokshard.base.logs import warn
from tokshard.base.wording import plural
from tokshard.engine.files import TokenizerFile
from tokshard.engine.languages import Languages
from tokshard.engine.loading import load_tokenizer
from tokshard.engine.model_config import TOKENIZER_CONFIG
from tokshard.errors import TokshardError
from tokshard.inspect.reference import library_tokenizer
from tokshard.output.output import Output
from tokshard.shaping.kind import Kind


def compare_with_auto_tokenizer(output: Output, kind: Kind, texts: dict[str, Any]) -> None:
    """`texts` has some texts or lists of words, by the names of their rows.

    It does nothing for a file that belongs to no model, or without `transformers`.
    """
    theirs, job = None, kind.options
    with contextlib.suppress(TokshardError):
        if (file := output.original_tokenizer()) and (model := _model_of(file)):
            name = f"transformers:{model}"
            languages = Languages.of(asdict(job))
            theirs = load_tokenizer(
                name, add_prefix_space=bool(job.add_prefix_space), languages=languages
            )
    if not theirs or not file:
        return
    saved, auto = library_tokenizer(file), library_tokenizer(theirs)
    saved.no_padding()
    saved.no_truncation()
    manner = {
        "is_pretokenized": job.words_column is not None,
        "add_special_tokens": kind.adds_special_tokens(),
    }
    differing = [
        row
        for row, text in texts.items()
        if saved.encode(text, **manner).ids != auto.encode(text, **manner).ids
    ]
    if differing:
        warn(
            f"AutoTokenizer gives other ids than the tokenizer.json for {len(differing):,} of "
            f"{plural(len(texts), 'sampled row')}, such as {differing[0]}. If you train or serve "
            f"with it, tokenize with -t {name}"
        )


def _model_of(file: TokenizerFile) -> str | None:
    if isinstance(file.home, dict) or not any(map(file.beside, (TOKENIZER_CONFIG, "config.json"))):
        return None
    if isinstance(file.home, Path):
        return str(file.home) if os.path.basename(file.name) == "tokenizer.json" else None
    return file.name
