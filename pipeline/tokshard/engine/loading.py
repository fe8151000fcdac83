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
"""The LIBRARY of LIBRARY:NAME. Each is an extra, and is imported only when it is named."""


def load_tokenizer(
    given: Any,
    *,
    add_prefix_space: bool = False,
    config_tokens: bool = True,
    languages: Languages | None = None,
) -> TokenizerFile:
    """`given` is a path, a Hub name, LIBRARY:NAME, or a tokenizer that a library has loaded."""
    file = _load(os.fspath(given) if isinstance(given, os.PathLike) else given)
    file = with_config_tokens(file) if config_tokens else file
    file = with_languages(file, given, languages or Languages())
    return with_prefix_space(file) if add_prefix_space else file


def split_library(given: str) -> tuple[str | None, str]:
    library, colon, name = given.partition(":")
    is_named = colon and library.lower() in LIBRARIES and not os.path.lexists(given)
    return (library.lower(), name) if is_named else (None, given)


def _load(given: Any) -> TokenizerFile:
    if isinstance(given, str):
        library, name = split_library(given)
        if library is None:
            return read_tokenizer(given)
        try:
            importlib.import_module(library)
        except ImportError:
            raise TokenizerError(
                f"{given} needs the {library} library. Install it: pip install "
                f"'tokshard[{library}]'"
            ) from None
        return cast(TokenizerFile, _converter(library).load(name))
    packages = {kind.__module__.partition(".")[0] for kind in type(given).__mro__}
    for library in (*LIBRARIES, "tokenizers"):
        if library in packages:
            return cast(TokenizerFile, _converter(library).convert(given))
    raise TokenizerError(
        f"a {type(given).__name__} is no tokenizer. Give a path, a name, or a tokenizer that "
        "transformers, tokenizers or tiktoken has loaded."
    )


def _converter(library: str) -> Any:
    return importlib.import_module(f"tokshard.engine.libraries.from_{library}")
