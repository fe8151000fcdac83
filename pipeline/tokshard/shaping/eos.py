"""Ends documents with EOS, for `run` and `mix` alike."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokshard.base.arrays import Integers
from tokshard.base.columns import COLUMNS, Labels


def value_of_eos(column: str, eos: int, labels: Labels | None) -> int:
    """What an added EOS has in a token column. It has loss, so that a model learns to stop."""
    is_id = column == "input_ids" or (column == "labels" and labels == "loss")
    return eos if is_id else COLUMNS[column].pad


def end_in(ids: NDArray[Any], stops: Integers, lengths: Integers, eos: int) -> NDArray[np.bool_]:
    """Which of the documents that stop at these places in `ids` have their EOS already."""
    last_ids = ids.take(stops - 1, mode="clip") if len(ids) else lengths
    found: NDArray[np.bool_] = (lengths > 0) & (last_ids == np.int32(eos).astype(ids.dtype))
    return found
