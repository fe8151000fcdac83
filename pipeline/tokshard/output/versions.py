"""The version of the output's format, and the reading of files that carry it.

Each format only adds to the one before, so an older file decodes with the new fields' defaults.
"""

from typing import TypeVar

import msgspec

from tokshard.errors import DataError, UsageError

FORMAT_VERSION = 3

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    format_version: int


def decode(content: bytes, kind: type[T], url: str, remedy: str) -> T:
    """Reads a plan or a manifest, if it is whole and of a format that we know."""
    try:
        version = msgspec.json.decode(content, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise UsageError(
                f"{url} has format {version}, and this release of tokshard knows formats up to "
                f"{FORMAT_VERSION}. Upgrade tokshard."
            )
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise DataError(f"{url} is damaged ({error}). {remedy}") from None
