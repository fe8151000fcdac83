"""The public engine: texts in memory to token columns, and ids back to text."""

import functools
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import pyarrow as pa
from msgspec.structs import replace

from tokshard.api.arguments import Ids, Texts, as_ids, as_strings
from tokshard.base.rows import BadRow, Rows
from tokshard.engine.defaults import library_defaults
from tokshard.engine.files import TokenizerFile
from tokshard.engine.loading import load_tokenizer, with_prefix_space
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import DataError, UsageError
from tokshard.examples import kind_of
from tokshard.options.declaring import TOKENS, convert, declared
from tokshard.options.job import RowOptions
from tokshard.shaping.shaper import Shaper

_OPTIONS = {
    name: field
    for name, field in declared(RowOptions).items()
    if field.option.section == TOKENS or name in ("columns", "offset_unit")
}
_SHAPERS_KEPT = 32


class Engine:
    """A compiled tokenizer.

    engine = tokshard.Engine.load("tokenizer.json")
    batch = engine.encode_batch(["a red fox", "a grey heron"], max_length=8, padding="longest")
    engine.decode_batch(batch["input_ids"])
    """

    def __init__(self, file: TokenizerFile) -> None:
        self._tokenizer = Tokenizer(file)
        self._shaper = _shapers_of(self._tokenizer)

    @classmethod
    def load(cls, tokenizer: str | os.PathLike[str] | Any) -> "Engine":
        """Takes what `-t` takes, or a loaded tokenizer of transformers, tokenizers or tiktoken."""
        return cls(load_tokenizer(tokenizer))

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self._tokenizer.file,)

    def __repr__(self) -> str:
        return f"Engine.load({self._tokenizer.file.name!r})"

    def encode_batch(
        self, texts: Texts, *, pairs: Texts | None = None, **options: Any
    ) -> pa.RecordBatch:
        """A row of `input_ids`, `attention_mask` and `offset_mapping` for each text.

        The `options` are a job's for tokens and columns, such as `max_length=512`. What they leave
        open is as the tokenizer file says. None encodes as "". `pairs` has a second text for each.
        """
        first = as_strings(texts, "texts")
        second = None if pairs is None else as_strings(pairs, "pairs")
        if second is not None and len(second) != len(first):
            raise UsageError(
                f"texts and pairs differ in length: {len(first):,} and {len(second):,}. "
                "Give a second text for each row."
            )
        if isinstance(options.get("padding"), bool):  # as transformers spells it
            options["padding"] = "longest" if options["padding"] else "none"
        both = [first] if second is None else [first, second]
        shaper = self._shaper(second is not None, **(options and convert(options, _OPTIONS)))
        return shaper.shape_batch(Rows.in_memory(*both), _raise)

    def decode(self, ids: Ids, *, skip_special_tokens: bool = True) -> str:
        """The text of one row of ids. An id that is not in the vocabulary is left out."""
        return self._tokenizer.decode(as_ids(ids), skip_special_tokens=skip_special_tokens)

    def decode_batch(self, rows: Iterable[Ids], *, skip_special_tokens: bool = True) -> list[str]:
        return [self.decode(ids, skip_special_tokens=skip_special_tokens) for ids in rows]

    def token_to_id(self, token: str) -> int | None:
        return self._tokenizer.vocabulary.all_ids().get(token)

    def id_to_token(self, id: int) -> str | None:
        return self._tokenizer.id_to_token(*as_ids([id]))

    @property
    def vocab_size(self) -> int:
        """The number of tokens, the added ones included."""
        return len(self._tokenizer.vocabulary.all_ids())


def _shapers_of(tokenizer: Tokenizer) -> Callable[..., Shaper]:
    """Keeps a shaper for each set of options. As a method, it would make a cycle of references, and
    an engine's memory would outlast the engine."""
    prefixing = functools.cache(lambda: Tokenizer(with_prefix_space(tokenizer.file)))

    @functools.lru_cache(_SHAPERS_KEPT)
    def shaper(pair: bool, **values: Any) -> Shaper:
        values.setdefault("special_text", "match")  # as in the tokenizers library
        values.setdefault("batch_size", sys.maxsize)  # A call is padded as one batch.
        options = RowOptions(pair_column="pairs" if pair else None, **values)
        chosen = prefixing() if options.add_prefix_space else tokenizer
        return Shaper(chosen, kind_of(replace(options, **library_defaults(chosen.file, options))))

    return shaper


def _raise(bad: BadRow) -> NoReturn:
    raise DataError(f"texts[{bad.row}]: {bad.reason}. Change that text, or leave it out.")
