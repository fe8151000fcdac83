"""`tokshard.collate`: rows of an output as one batch for a model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokshard.base.columns import NO_LOSS
from tokshard.errors import UsageError

Row = Mapping[str, Any]


def collate(rows: Sequence[Row], return_tensors: str = "pt") -> dict[str, Any]:
    """A batch for `model(**batch)`, with `labels`. With "np" it holds arrays and needs no PyTorch.

        loader = DataLoader(tokshard.load("out"), batch_size=8, collate_fn=tokshard.collate)

    Shorter rows are padded on the right. Rows with no labels get their ids as labels. For packed
    rows, the batch has `position_ids`, `use_cache=False` and no `attention_mask`: only so do the
    models of `transformers` keep a row's documents from attending to each other.
    """
    if return_tensors not in ("pt", "np"):
        raise UsageError(f"return_tensors cannot be {return_tensors!r}: choose 'pt' or 'np'.")
    if isinstance(rows, Mapping) or not len(rows) or "input_ids" not in rows[0]:
        raise UsageError("collate takes a list of rows, each with input_ids.")
    is_packed = "position_ids" in rows[0] or "seq_lengths" in rows[0]
    ids, mask = _padded([row["input_ids"] for row in rows], 0), _padded(list(map(_mask, rows)), 0)
    batch = {"input_ids": ids}
    if "labels" in rows[0]:
        labels = [row["labels"] for row in rows]
        # A kept column of that name may hold one class for each row.
        batch["labels"] = _padded(labels, NO_LOSS) if np.ndim(labels[0]) else np.array(labels)
    else:
        is_first = mask.cumsum(axis=1) == 1
        batch["labels"] = np.where((mask == 1) & ~is_first, ids, NO_LOSS)
    if is_packed:
        batch["position_ids"] = _padded(list(map(_positions, rows)), 0)
        batch["labels"][batch["position_ids"] == 0] = NO_LOSS  # Padding is all at position 0.
    else:
        batch["attention_mask"] = mask
    if "token_type_ids" in rows[0]:
        batch["token_type_ids"] = _padded([row["token_type_ids"] for row in rows], 0)
    tensors = batch if return_tensors == "np" else _as_torch(batch)
    return tensors | ({"use_cache": False} if is_packed else {})


def _mask(row: Row) -> Any:
    length = np.sum(row["seq_lengths"]) if "seq_lengths" in row else len(row["input_ids"])
    return row.get("attention_mask", np.arange(len(row["input_ids"])) < length)


def _positions(row: Row) -> Any:
    if "position_ids" in row:
        return row["position_ids"]
    positions = np.concatenate([np.arange(int(length)) for length in row["seq_lengths"]])
    return np.pad(positions, (0, len(row["input_ids"]) - len(positions)))


def _padded(rows: list[Any], fill: int) -> NDArray[np.int64]:
    table = np.full((len(rows), max(map(len, rows))), fill, np.int64)
    for target, values in zip(table, rows, strict=True):
        target[: len(values)] = values
    return table


def _as_torch(batch: dict[str, NDArray[Any]]) -> dict[str, Any]:
    try:
        import torch
    except ImportError:
        raise UsageError(
            "collate needs PyTorch. Install it, or pass return_tensors='np'."
        ) from None
    return {name: torch.from_numpy(values) for name, values in batch.items()}
