"""The input formats, and how a file's format is told."""

from importlib import import_module
from typing import cast

from tokshard.sources.formats.base import Format, Source


def load(name: str) -> Format:
    return cast(Format, import_module(f"{__name__}.{name}"))


def detect(source: Source) -> str:
    return "parquet"
