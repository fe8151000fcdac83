"""`tokshard.collate`, and the ways to lay rows out as a batch that `collator` shares with it."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokshard.base.columns import ANSWER_COLUMNS, NO_LOSS
from tokshard.errors import UsageError

Row = Mapping[str, Any]
Batch = dict[str, Any]


def collate(rows: Sequence[Row], return_tensors: str = "pt") -> Batch:
    """A batch for a causal model. With "np" it holds arrays, and needs no PyTorch.

        loader = DataLoader(tokshard.load("out"), batch_size=8, collate_fn=tokshard.collate)

    Shorter rows are padded on the right, and rows with no labels get their ids as labels. Packed
    rows come with their documents' boundaries, which not every model heeds: `collator` checks that.
    """
    if return_tensors not in ("pt", "np"):
        raise UsageError(f"return_tensors cannot be {return_tensors!r}: choose 'pt' or 'np'.")
    check_rows(rows)
    if is_packed(rows[0]):
        batch = packed_batch([documents_of(row) for row in rows], width_of(rows), pad_id=0)
    else:
        batch = {
            "input_ids": padded([row["input_ids"] for row in rows], 0),
            "attention_mask": padded([real_tokens(row) for row in rows], 0),
        }
        if "token_type_ids" in rows[0]:
            batch["token_type_ids"] = padded([row["token_type_ids"] for row in rows], 0)
        batch |= _labels(rows)
    return batch if return_tensors == "np" else as_tensors(batch)


def _labels(rows: Sequence[Row]) -> Batch:
    """The rows' own labels, whatever they are, or else their ids."""
    if ANSWER_COLUMNS[0] in rows[0]:
        return {name: np.array([int(row[name]) for row in rows]) for name in ANSWER_COLUMNS}
    name = label_column(rows[0])
    if name is None:
        return {"labels": padded([next_token_labels(row) for row in rows], NO_LOSS)}
    labels = [numbers_in(row, name) for row in rows]
    if any(each.dtype.kind == "f" for each in labels):
        if len({each.shape for each in labels}) > 1:
            raise UsageError(f"the rows' lists in {name!r} hold fractions, and differ in length.")
        return {"labels": np.array(labels, np.float32)}
    if labels[0].ndim == 0:
        return {"labels": np.array(labels, np.int64)}
    if name == "labels" and all(map(has_ids_as_labels, rows)) and any(map(has_padding, rows)):
        labels = [next_token_labels(row) for row in rows]
    return {"labels": padded(labels, NO_LOSS)}


def check_rows(rows: Sequence[Row], ids: str = "input_ids") -> None:
    if isinstance(rows, Mapping) or not len(rows) or ids not in rows[0]:
        raise UsageError(f"a batch is made of a list of rows, each with {ids}.")


def width_of(rows: Iterable[Row]) -> int:
    """The length of the longest row, with any padding that the row has."""
    return max(len(row["input_ids"]) for row in rows)


def is_packed(row: Row) -> bool:
    return "seq_lengths" in row or "position_ids" in row


def real_tokens(row: Row) -> NDArray[np.bool_]:
    """False for each token that is padding."""
    if "attention_mask" in row:
        return np.asarray(row["attention_mask"], bool)
    return np.ones(len(row["input_ids"]), bool)


def has_padding(row: Row) -> bool:
    return not real_tokens(row).all()


def label_column(row: Row) -> str | None:
    """`transformers` takes a row's class under either name."""
    return next((name for name in ("labels", "label") if name in row), None)


def numbers_in(row: Row, name: str) -> NDArray[Any]:
    values = np.asarray(row[name])
    if values.dtype.kind not in "biuf":
        raise UsageError(
            f"the column {name!r} holds {row[name]!r:.40}, but a model's labels are numbers. "
            "Make the output with --label-column, which numbers the classes, or remove the column."
        )
    return values if values.size else values.astype(np.int64)


def has_ids_as_labels(row: Row) -> bool:
    """Whether each token's label is its own id or -100, as a causal model's labels are."""
    ids, labels = np.asarray(row["input_ids"]), numbers_in(row, "labels")
    return labels.shape == ids.shape and bool(((labels == ids) | (labels == NO_LOSS)).all())


def next_token_labels(row: Row) -> NDArray[np.int64]:
    """The row's labels or ids, with no loss on padding or on the first token."""
    is_real = real_tokens(row)
    labels = np.asarray(row.get("labels", row["input_ids"]), np.int64)
    return np.where(is_real & (is_real.cumsum() > 1), labels, NO_LOSS)


def documents_of(row: Row) -> list[Row]:
    """A row without its padding, as one row for each document that is packed in it."""
    length = len(row["input_ids"])
    names = ("input_ids", "token_type_ids", "labels")
    is_real = real_tokens(row)
    columns = {
        name: np.asarray(row[name], np.int64)[is_real]
        for name in names
        if name in row and np.shape(row[name]) == (length,)
    }
    if "seq_lengths" in row:
        borders = np.cumsum([0, *map(int, row["seq_lengths"])])
        if borders[-1] > is_real.sum():
            raise UsageError(
                f"a packed row of {borders[-1]:,} tokens has been cut to {is_real.sum():,}. "
                "With SFTTrainer, pass max_length=None."
            )
    elif "position_ids" in row:
        starts = np.flatnonzero(np.asarray(row["position_ids"])[is_real][1:] == 0) + 1
        borders = np.r_[0, starts, is_real.sum()]
    else:
        borders = np.array([0, is_real.sum()])
    return [
        {name: values[start:stop] for name, values in columns.items()}
        for start, stop in pairwise(borders)
    ]


def packed_batch(rows: Sequence[Sequence[Row]], width: int, pad_id: int) -> Batch:
    """Rows of several documents, with the boundaries in every form that `transformers` reads.

    There is no `attention_mask` and no cache: with either, a model ignores the boundaries.
    """
    lengths: list[int] = []
    for documents in rows:
        used = [len(document["input_ids"]) for document in documents]
        lengths += filter(None, [*used, width - sum(used)])  # The padding is one more sequence.
    ids = [np.concatenate([each["input_ids"] for each in documents]) for documents in rows]
    labels = [np.concatenate(list(map(next_token_labels, documents))) for documents in rows]
    borders = np.cumsum([0, *lengths], dtype=np.int32)
    sequence = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    positions = np.arange(len(sequence), dtype=np.int64) - borders[sequence]
    return {
        "input_ids": padded(ids, pad_id, width),
        "labels": padded(labels, NO_LOSS, width),
        "position_ids": positions.reshape(len(rows), width),
        "use_cache": False,
        # For FlashAttention, which takes the batch as one long row.
        "cu_seq_lens_q": borders,
        "cu_seq_lens_k": borders,
        "max_length_q": max(lengths, default=0),
        "max_length_k": max(lengths, default=0),
        # For recurrent and convolutional layers.
        "seq_idx": sequence.reshape(len(rows), width),
    }


def padded(
    rows: Sequence[Any], fill: int, width: int = 0, *, left: bool = False
) -> NDArray[np.int64]:
    """The rows as a table, as wide as the longest of them and at least `width`."""
    width = max(width, *map(len, rows))
    table = np.full((len(rows), width), fill, np.int64)
    for target, values in zip(table, rows, strict=True):
        start = width - len(values) if left else 0
        target[start : start + len(values)] = values
    return table


def as_tensors(batch: Batch) -> Batch:
    try:
        import torch
    except ImportError:
        raise UsageError(
            "collate needs PyTorch. Install it, or pass return_tensors='np'."
        ) from None
    return {
        name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        for name, value in batch.items()
    }
