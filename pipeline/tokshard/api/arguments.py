"""Checks the texts and ids that are given to an `Engine`, and converts them."""

import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

import pyarrow as pa

from tokshard.base.arrays import to_strings
from tokshard.errors import DataError, UsageError
from tokshard.options.values import library_of

Texts: TypeAlias = Iterable[str | None] | pa.Array | pa.ChunkedArray
Ids: TypeAlias = Iterable[int] | pa.Array | pa.ListScalar

_ID_LIMIT = 1 << 32


def as_strings(texts: Any, name: str) -> pa.Array:
    """`texts` as the string or large_string array that the engine takes."""
    if library_of(texts) == "pandas" and hasattr(texts, "dtype"):  # It has NaN or NA for null.
        texts = texts.to_numpy(object, na_value=None)
    elif library_of(texts) == "polars" and hasattr(texts, "dtype"):
        texts = texts.to_arrow()
    if not isinstance(texts, pa.Array | pa.ChunkedArray):
        return _from_python(texts, name)
    if isinstance(texts, pa.ChunkedArray) and texts.num_chunks == 1:
        texts = texts.chunk(0)
    if not _holds_text(texts.type):
        raise UsageError(f"{name} must hold strings, not {texts.type}.")
    if isinstance(texts, pa.ChunkedArray):
        texts = texts.cast(pa.large_string()).combine_chunks()
    elif texts.type not in (pa.string(), pa.large_string()):
        texts = texts.cast(pa.large_string())
    return texts


def _holds_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.null())


def _from_python(texts: Any, name: str) -> pa.Array:
    if isinstance(texts, str | bytes | dict) or not isinstance(texts, Iterable):
        raise UsageError(f"{name} must be a list of strings, not one {type(texts).__name__}.")
    items = list(texts)
    try:
        return to_strings(items)
    except (TypeError, UnicodeError):
        for index, text in enumerate(items):
            _check_text(text, f"{name}[{index}]")
        raise


def _check_text(text: object, place: str) -> None:
    if isinstance(text, str):
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise DataError(
                f"{place} has a lone surrogate at position {error.start}, which UTF-8 cannot "
                "hold. Mend or drop that text."
            ) from None
    elif text is not None:
        raise UsageError(f"{place} must be a string, not {type(text).__name__}.") from None


def as_ids(ids: Any) -> list[int]:
    if isinstance(ids, pa.ListScalar):
        ids = ids.values
    if isinstance(ids, pa.Array | pa.ChunkedArray):
        ids = ids.to_pylist()
    try:
        numbers = list(map(operator.index, ids))
    except TypeError:
        raise UsageError("ids must be one row of integers, such as [0, 2050, 2].") from None
    for extreme in (min(numbers, default=0), max(numbers, default=0)):
        if not 0 <= extreme < _ID_LIMIT:
            raise UsageError(f"{extreme} is no token id. Leave it out of ids.")
    return numbers
