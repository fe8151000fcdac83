"""The engine's result, before templates, truncation and padding."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to compute for a batch. Whatever is not asked for costs nothing."""

    offsets: Literal["char", "byte"] | None = "char"
    word_ids: bool = False
    opening_offsets: bool = False
    """Also give `Tokens.opening_offsets`."""
    wrapped_after: int = sys.maxsize
    """How many trimming post-processors run before one puts a token in front of the text."""
    plain_special: bool = False
    """Treat a special token that stands in the text as ordinary text."""
    prefix: tuple[int, ...] = ()
    suffix: tuple[int, ...] = ()
    """Ids put before and after each row, with offsets (0, 0) and word id -1, to save a copy."""


@dataclass(frozen=True)
class Tokens:
    """The tokens of a batch, back to back: row i is `starts[i]:starts[i + 1]`."""

    starts: NDArray[np.int64]
    ids: NDArray[np.int32]
    offsets: NDArray[np.int32] | None
    """Shape (tokens, 2), trimmed as the post-processor trims a row that is not truncated."""
    opening_offsets: NDArray[np.int32] | None
    """Each token's offsets if it were the first of a window; None where that changes nothing."""
    word_ids: NDArray[np.int32] | None
    dropped: NDArray[np.int32]
    """For each row, the characters that the model could not spell and left out."""
    failures: dict[int, str]
    """The rows that cannot be tokenized, with the reason. They hold the prefix and suffix only."""
    spelled: Sequence[tuple[int, int]] = ()
    """With `plain_special`: the row and the id of each special token that was taken as text."""
