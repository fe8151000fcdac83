"""A loaded tokenizer: Arrow strings in, raw tokens out."""

import copy
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from tokshard import _engine
from tokshard.base.arrays import offsets_of, valid_rows
from tokshard.engine.files import TokenizerFile
from tokshard.engine.program import NO_ID
from tokshard.engine.program_cache import load_program
from tokshard.engine.spec import TemplateProcessing
from tokshard.engine.tokens import Request, Tokens
from tokshard.engine.vocabulary import TokenLookup
from tokshard.errors import TokenizerError

WORKING_BYTES = 1 << 30
"""A row fails if it needs this much memory, besides its text and its tokens."""

_NO_BOUNDS = np.zeros(0, np.int64)
_PAST_ANY_ROW = 1 << 31


class Tokenizer:
    """Tokenizes, up to the post-processor's offset trimming. Only one thread at a time uses it.

    `cache`, `cuts` and `vector` switch the fast layers off, for tests. They change no result.
    Tests also lower `working_bytes`, to reach it quickly.
    """

    def __init__(
        self,
        file: TokenizerFile,
        *,
        cache: bool = True,
        cuts: bool = True,
        vector: bool = True,
        working_bytes: int = WORKING_BYTES,
    ) -> None:
        program = load_program(file)
        self._make_encoder = partial(
            _engine.Encoder, cache=cache, cuts=cuts, vector=vector, working_bytes=working_bytes
        )
        try:
            self._encoder = self._make_encoder(program)
        except ValueError as error:
            raise TokenizerError(f"{file.name}: the tokenizer cannot be run: {error}.") from None
        self.vocabulary = TokenLookup(program)
        self._decoder = program.decoder
        self.file = file
        self.post_processor = program.post_processor
        self.target_post_processor = program.post_processor
        if isinstance(usual := program.post_processor, TemplateProcessing) and usual.target:
            self.target_post_processor = replace(usual, single=usual.target)
        self.truncation = program.truncation
        self.padding = program.padding
        self.unk_id = None if program.model.unknown == NO_ID else program.model.unknown
        self.id_limit = self.vocabulary.id_limit
        """One more than the largest id of the vocabulary and the added tokens."""
        names = program.added_names
        self.added_tokens = names.ids
        self._to_decode = names.to_decode
        self.special_tokens = {text: id for text, id in names.ids.items() if text in names.special}
        self._opening_matters = any(program.trims)

    def for_file(self, file: TokenizerFile) -> "Tokenizer":
        """`Tokenizer(file)`. If the content is this one's, the two share what is loaded."""
        if file.digest != self.file.digest:
            return Tokenizer(file)
        same = copy.copy(self)
        same.file = file
        return same

    def tokenize(
        self, texts: pa.Array, request: Request, *, plain_ranges: ArrayLike | None = None
    ) -> Tokens:
        """`texts` is a string or large_string array. Null counts as empty.

        `plain_ranges` holds triples of a row's index, a start and an end, in characters of that row
        and in any order. An added token that overlaps one is ordinary text, be it special or
        not. With (0, 3, 8), only the first token of "<s>a <s>" is special. With `plain_special`,
        the ranges limit that request instead, and do not touch other added tokens.
        """
        plain_starts, plain_ends = _plain_bounds(plain_ranges, len(texts))
        if self._encoder.abandoned:
            self._encoder = self._make_encoder(load_program(self.file))
        starts, ids, offsets, opening, word_ids, dropped, failures, spelled = self._encoder.encode(
            texts.buffers()[2] or b"",
            *_row_bounds(texts),
            offsets=request.offsets,
            word_ids=request.word_ids,
            opening_offsets=request.opening_offsets and self._opening_matters,
            wrapped_after=request.wrapped_after,
            plain_special=request.plain_special,
            plain_starts=plain_starts,
            plain_ends=plain_ends,
            prefix=request.prefix,
            suffix=request.suffix,
        )
        offsets, opening = (None if a is None else a.reshape(-1, 2) for a in (offsets, opening))
        return Tokens(starts, ids, offsets, opening, word_ids, dropped, dict(failures), spelled)

    def token_to_id(self, token: str) -> int | None:
        return self.vocabulary.id_of(token)

    def id_to_token(self, id: int) -> str | None:
        return self.vocabulary.token_of(id)

    def decode(self, ids: Sequence[int], *, skip_special_tokens: bool = True) -> str:
        """An id that stands for no token is left out, as in the reference."""
        from tokshard.engine.decoders import decode

        if shared := self.vocabulary.shared_ids().intersection(ids):
            raise TokenizerError(
                f"{self.file.name}: model.vocab gives the id {min(shared)} to several tokens, so "
                "it has no one text. Give each token its own id."
            )
        tokens = [
            self._to_decode.get(id, token)
            for id, token in zip(ids, self.vocabulary.tokens_of(ids), strict=True)
            if token is not None and not (skip_special_tokens and self.vocabulary.is_special(token))
        ]
        return decode(self._decoder, tokens)


def _plain_bounds(
    ranges: ArrayLike | None, rows: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The starts and ends of `PlainText` in kernel/engine/operations/added_tokens.h."""
    if ranges is None:
        return _NO_BOUNDS, _NO_BOUNDS
    row, start, end = np.asarray(ranges, np.int64).reshape(-1, 3).T
    if ((row < 0) | (row >= rows) | (start < 0) | (end < start)).any():
        raise ValueError("a plain range needs a row of the batch, and 0 <= start <= end")
    starts, ends = ((row << 32) + np.minimum([start, end], _PAST_ANY_ROW))[:, start < end]
    order = starts.argsort(kind="stable")
    return starts[order], np.maximum.accumulate(ends[order])


def _row_bounds(texts: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    bounds = offsets_of(texts).astype(np.int64)
    if texts.null_count == 0:
        return bounds[:-1], bounds[1:]
    # Arrow lets a null cover bytes.
    return bounds[:-1], np.where(valid_rows(texts), bounds[1:], bounds[:-1])
