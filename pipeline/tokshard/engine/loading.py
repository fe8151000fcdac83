"""Turns any way of naming a tokenizer into a tokenizer.json."""

import importlib
import os
from typing import Any, cast

from tokshard.engine.config_tokens import with_config_tokens
from tokshard.engine.files import TokenizerFile, read_tokenizer
from tokshard.engine.languages import Languages, with_languages
from tokshard.engine.prefix_space import with_prefix_space as with_prefix_space
from tokshard.errors import TokenizerError

LIBRARIES = ("transformers", "tiktoken")
"""Those that may stand before a colon. Each is an extra, and is imported only when it is named."""


def load_tokenizer(
    source: Any,
    *,
    add_prefix_space: bool = False,
    config_tokens: bool = True,
    languages: Languages | None = None,
) -> TokenizerFile:
    """`source` is a path, a Hub name, LIBRARY:NAME, or a tokenizer that a library has loaded."""
    file = _load(os.fspath(source) if isinstance(source, os.PathLike) else source)
    file = with_config_tokens(file) if config_tokens else file
    file = with_languages(file, source, languages or Languages())
    return with_prefix_space(file) if add_prefix_space else file


def split_library(source: str) -> tuple[str | None, str]:
    library, colon, name = source.partition(":")
    is_named = colon and library.lower() in LIBRARIES and not os.path.lexists(source)
    return (library.lower(), name) if is_named else (None, source)


def _load(source: Any) -> TokenizerFile:
    if isinstance(source, str):
        library, name = split_library(source)
        if library is None:
            return read_tokenizer(source)
        try:
            importlib.import_module(library)
        except ImportError:
            raise TokenizerError(
                f"{source} needs the {library} library. Install it: pip install "
                f"'tokshard[{library}]'"
            ) from None
        return cast(TokenizerFile, _converter(library).load(name))
    packages = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    for library in (*LIBRARIES, "tokenizers"):
        if library in packages:
            return cast(TokenizerFile, _converter(library).convert(source))
    raise TokenizerError(
        f"a {type(source).__name__} is no tokenizer. Give a path, a name, or a tokenizer that "
        "transformers, tokenizers or tiktoken has loaded."
    )


def _converter(library: str) -> Any:
    return importlib.import_module(f"tokshard.engine.libraries.from_{library}")
