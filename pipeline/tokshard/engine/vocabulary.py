"""Looks tokens and ids up in a compiled tokenizer, mostly with no dictionary of them all."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tokshard.engine.program import Program


class TokenLookup:
    """Covers the model's tokens and the added tokens. Where both have one, the added one wins."""

    def __init__(self, program: Program) -> None:
        self._added = program.added_names
        # Copies, since a view would keep all of the program in memory.
        self._data = bytes(program.vocabulary.tokens.data)
        self._bounds = np.frombuffer(program.vocabulary.tokens.bounds, np.uint32).copy()
        self._ids = np.frombuffer(program.vocabulary.ids, np.int32).copy()
        self.id_limit = 1 + max([int(self._ids.max(initial=-1)), *self._added.tokens])
        self._tokens_by_id: dict[int, str | None] = {}
        # Made on first use. `cached_property` has a lock in Python 3.11, which a fork can strand.
        self._shared_ids: set[int] | None = None
        self._index_by_id: NDArray[np.int32] | None = None
        self._all_ids: dict[str, int] | None = None

    def id_of(self, token: str) -> int | None:
        if token in self._added.ids:
            return self._added.ids[token]
        wanted = token.encode(errors="surrogatepass")
        data = np.frombuffer(self._data, np.uint8)
        candidates = np.flatnonzero(np.diff(self._bounds) == len(wanted))
        for position, byte in enumerate(wanted):
            candidates = candidates[data[self._bounds[candidates] + position] == byte]
        return int(self._ids[candidates[-1]]) if len(candidates) else None

    def all_ids(self) -> dict[str, int]:
        """For many look-ups. It takes time and memory, which a job spares itself."""
        if self._all_ids is None:
            tokens = (self._data[a:b].decode() for a, b in pairwise(self._bounds.tolist()))
            self._all_ids = dict(zip(tokens, self._ids.tolist(), strict=True)) | self._added.ids
        return self._all_ids

    def token_of(self, id: int) -> str | None:
        if id in self._added.tokens:
            return self._added.tokens[id]
        if not 0 <= id < self.id_limit or (index := self._indexes()[id]) < 0:
            return None
        return str(self._data[self._bounds[index] : self._bounds[index + 1]], "utf-8")

    def tokens_of(self, ids: Sequence[int]) -> list[str | None]:
        """It remembers each id's token, which pays when many texts are decoded."""
        for id in set(ids).difference(self._tokens_by_id):
            self._tokens_by_id[id] = self.token_of(id)
        return list(map(self._tokens_by_id.get, ids))

    def is_special(self, token: str) -> bool:
        return token in self._added.special

    def shared_ids(self) -> set[int]:
        """The ids that stand for several of the model's tokens."""
        if self._shared_ids is None:
            shared = np.flatnonzero(np.bincount(self._ids) > 1).tolist()
            self._shared_ids = set(shared) - self._added.tokens.keys()
        return self._shared_ids

    def _indexes(self) -> NDArray[np.int32]:
        if self._index_by_id is None:
            indexes = np.full(self.id_limit, -1, np.int32)
            indexes[self._ids] = np.arange(len(self._ids))
            self._index_by_id = indexes
        return self._index_by_id
