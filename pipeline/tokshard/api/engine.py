"""The public engine: texts in memory to token columns, and ids back to text."""

import operator
import os
import sys
from collections.abc import Iterable
from typing import Any, NoReturn, TypeAlias

import pyarrow as pa

from tokshard.engine.files import TokenizerFile, read_tokenizer
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import DataError, UsageError
from tokshard.options.job import RowOptions
from tokshard.shaping import Shaper
from tokshard.tables.arrays import to_strings
from tokshard.tables.rows import BadRow, Rows

Texts: TypeAlias = Iterable[str | None] | pa.Array | pa.ChunkedArray

_ID_LIMIT = 1 << 32


class Engine:
    """A compiled tokenizer.

    engine = tokshard.Engine.load("tokenizer.json")
    batch = engine.encode_batch(["a red fox", "a grey heron"])
    engine.decode(batch["input_ids"][0])
    """

    def __init__(self, file: TokenizerFile) -> None:
        self._tokenizer = Tokenizer(file)
        self._shapers: dict[tuple[bool, bool], Shaper] = {}

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> "Engine":
        """Loads a tokenizer.json, a model folder or a Hub name[@revision]."""
        return cls(read_tokenizer(source))

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self._tokenizer.file,)

    def __repr__(self) -> str:
        return f"Engine.load({self._tokenizer.file.name!r})"

    def encode_batch(
        self, texts: Texts, *, pairs: Texts | None = None, special_tokens: bool = True
    ) -> pa.RecordBatch:
        """A row of `input_ids`, `attention_mask` and `offset_mapping` for each text.

        The truncation and padding saved in the tokenizer file apply, and None encodes as "".
        `pairs` holds a second text for each row.
        """
        first = _as_strings(texts, "texts")
        second = None if pairs is None else _as_strings(pairs, "pairs")
        if second is not None and len(second) != len(first):
            raise UsageError(
                f"texts and pairs differ in length: {len(first):,} and {len(second):,}. "
                "Give a second text for each row."
            )
        rows = Rows.in_memory(first, second)
        return self._shaper(second is not None, special_tokens).shape_batch(rows, _raise)

    def decode(
        self, ids: Iterable[int] | pa.Array | pa.ListScalar, *, skip_special_tokens: bool = True
    ) -> str:
        """The text of one row of ids. An id that is not in the vocabulary is left out."""
        return self._tokenizer.decode(_as_ids(ids), skip_special_tokens=skip_special_tokens)

    def _shaper(self, pair: bool, special_tokens: bool) -> Shaper:
        if (pair, special_tokens) not in self._shapers:
            options = RowOptions(
                pair_column="pairs" if pair else None,
                special_tokens=bool(special_tokens),
                batch_size=sys.maxsize,  # A call is padded as one batch.
            )
            self._shapers[pair, special_tokens] = Shaper(self._tokenizer, options)
        return self._shapers[pair, special_tokens]


def _raise(bad: BadRow) -> NoReturn:
    raise DataError(f"texts[{bad.row}]: {bad.reason}. Change that text, or leave it out.")


def _as_strings(texts: Any, name: str) -> pa.Array:
    """`texts` as the string or large_string array that the engine takes."""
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


def _as_ids(ids: Any) -> list[int]:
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
