"""`collate`, which needs no PyTorch for arrays."""

import numpy as np
import pytest

import tokshard
from support.sets import documents_in, make_source, read_rows

DOCUMENTS = [[3, 4, 5], [6], [7, 8, 9, 10, 11], [12, 13]] * 3


def collated(*rows):
    return {
        name: np.asarray(values).tolist() for name, values in tokshard.collate(rows, "np").items()
    }


def test_plain_rows_are_padded_and_get_their_ids_as_labels():
    batch = tokshard.collate(
        [{"input_ids": [3, 4, 5]}, {"input_ids": [0, 6], "attention_mask": [0, 1]}], "np"
    )
    assert {name: values.tolist() for name, values in batch.items()} == {
        "input_ids": [[3, 4, 5], [0, 6, 0]],
        "labels": [[-100, 4, 5], [-100, -100, -100]],
        "attention_mask": [[1, 1, 1], [0, 1, 0]],
    }


def test_a_targets_labels_have_a_length_of_their_own():
    rows = [{"input_ids": [3], "labels": [3, 8, 9]}, {"input_ids": [3, 4], "labels": [7]}]
    assert tokshard.collate(rows, "np")["labels"].tolist() == [[3, 8, 9], [7, -100, -100]]


@pytest.mark.parametrize("padding", ["max-length", "none"])
@pytest.mark.parametrize("lacking", [None, "position_ids", "seq_lengths"])
def test_in_packed_rows_no_padding_and_no_first_token_has_loss(tmp_path, padding, lacking):
    rows = read_rows(
        make_source(tmp_path, "out", DOCUMENTS, pack="best-fit", max_length=7, padding=padding)
    )
    batch = tokshard.collate([{k: v for k, v in row.items() if k != lacking} for row in rows], "np")
    assert "attention_mask" not in batch
    assert batch["labels"][batch["labels"] >= 0].tolist() == [
        id for ids in documents_in(rows) for id in ids[1:]
    ]
    for row, positions in zip(rows, batch["position_ids"], strict=True):
        expected = np.concatenate([np.arange(length) for length in row["seq_lengths"]])
        assert (positions[: len(expected)] == expected).all()


def test_a_packed_batch_has_every_boundary():
    rows = (
        {"input_ids": [3, 4, 5, 6], "seq_lengths": [3, 1]},
        {"input_ids": [7, 8], "seq_lengths": [2]},
    )
    assert collated(*rows) == {
        "input_ids": [[3, 4, 5, 6], [7, 8, 0, 0]],
        "labels": [[-100, 4, 5, -100], [-100, 8, -100, -100]],
        "position_ids": [[0, 1, 2, 0], [0, 1, 0, 1]],
        "seq_idx": [[0, 0, 0, 1], [2, 2, 3, 3]],
        "cu_seq_lens_q": [0, 3, 4, 6, 8],
        "cu_seq_lens_k": [0, 3, 4, 6, 8],
        "max_length_q": 3,
        "max_length_k": 3,
        "use_cache": False,
    }


def test_a_packed_row_that_a_trainer_has_cut_is_refused():
    with pytest.raises(tokshard.UsageError, match="max_length=None"):
        collated({"input_ids": [3, 4], "seq_lengths": [3, 1]})


@pytest.mark.parametrize("name", ["label", "labels"])
@pytest.mark.parametrize("labels", [[1, 0], [0.5, 2], [[0.25, 0.75], [1, 0]], [[0, 1], [1, 1]]])
def test_a_rows_label_is_neither_replaced_nor_rounded(name, labels):
    rows = [{"input_ids": [3, 4], name: label} for label in labels]
    assert collated(*rows)["labels"] == labels


def test_a_label_that_is_no_number_is_refused():
    with pytest.raises(tokshard.UsageError, match="--label-column"):
        collated({"input_ids": [3], "label": "spam"})


def test_padding_has_no_loss_even_if_the_labels_give_it_some():
    row = {"input_ids": [3, 4, 2], "labels": [3, 4, 2], "attention_mask": [1, 1, 0]}
    assert collated(row)["labels"] == [[-100, 4, -100]]
