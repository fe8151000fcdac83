"""`load` and `collate`, through to a model. The tests that need PyTorch or TRL skip without."""

import numpy as np
import pyarrow as pa
import pytest

import tokshard
from support.chats import assistant, run_chat, starter_model, tiny_model, user, write_lines
from support.command import files_in
from support.sets import FORMATS, documents_in, make_source, read_rows

DOCUMENTS = [[3, 4, 5], [6], [7, 8, 9, 10, 11], [12, 13]] * 3


@pytest.mark.parametrize("format", FORMATS)
def test_load_gives_the_rows_that_the_output_has_now(tmp_path, format):
    for documents in (DOCUMENTS, DOCUMENTS[::-1]):
        out = make_source(tmp_path, "out", documents, format=format)
        assert tokshard.load(out)["input_ids"] == documents
    with pytest.raises(tokshard.UsageError, match=r"no rows in a split 'test'. Its splits: train"):
        tokshard.load(out, split="test")
    (out / "manifest.json").unlink()
    with pytest.raises(tokshard.DataError, match="incomplete"):
        tokshard.load(out)


def test_arrow_parts_are_mapped_and_what_is_made_of_them_stays_out_of_the_output(tmp_path):
    out = make_source(tmp_path, "out", [[5] * 1000] * 300, format="arrow")
    before, allocated = files_in(out), pa.total_allocated_bytes()
    dataset = tokshard.load(out)
    assert pa.total_allocated_bytes() - allocated < 10_000
    assert len(dataset.shuffle(seed=0).select(range(9)).map(lambda row: {"n": 1})) == 9
    assert files_in(out) == before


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


@pytest.mark.parametrize("padding", [None, "none"])
@pytest.mark.parametrize("lacking", [None, "position_ids", "seq_lengths"])
def test_in_packed_rows_no_padding_and_no_first_token_has_loss(tmp_path, padding, lacking):
    rows = read_rows(
        make_source(tmp_path, "out", DOCUMENTS, pack="best-fit", max_length=7, padding=padding)
    )
    batch = tokshard.collate([{k: v for k, v in row.items() if k != lacking} for row in rows], "np")
    assert (batch.keys(), batch["use_cache"]) == (
        {"input_ids", "labels", "position_ids", "use_cache"},
        False,
    )
    assert batch["labels"][batch["labels"] >= 0].tolist() == [
        id for ids in documents_in(rows) for id in ids[1:]
    ]
    for row, positions in zip(rows, batch["position_ids"], strict=True):
        expected = np.concatenate([np.arange(length) for length in row["seq_lengths"]])
        assert (positions[: len(expected)] == expected).all()


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("kind", ["gpt2", "llama"])
@pytest.mark.parametrize("pack", ["concat", "best-fit"])
def test_each_packed_document_has_the_logits_that_it_has_alone(tmp_path, pack, kind, attention):
    model = tiny_model(kind, attn_implementation=attention)
    import torch

    dataset = tokshard.load(make_source(tmp_path, "out", DOCUMENTS, pack=pack, max_length=7))
    (batch,) = torch.utils.data.DataLoader(dataset, 99, collate_fn=tokshard.collate)
    for row, logits in zip(dataset, model(**batch).logits, strict=True):
        alone = torch.cat([model(torch.tensor([ids])).logits[0] for ids in documents_in([row])])
        torch.testing.assert_close(logits[: len(alone)], alone, atol=1e-5, rtol=0)


@pytest.mark.parametrize("packing", [{}, {"pack": "best-fit", "max_length": 48, "padding": "none"}])
@pytest.mark.parametrize("trainer", ["Trainer", "SFTTrainer"])
def test_a_trainer_learns_from_our_conversations(tmp_path, trainer, packing):
    model = tiny_model()
    pytest.importorskip("accelerate")
    import transformers

    folder = starter_model(tmp_path / "model", pad_token="[PAD]")
    rows = [{"messages": [user("apa " * (n % 3)), assistant("yang dan")]} for n in range(24)]
    run_chat(
        folder, write_lines(tmp_path / "a.jsonl", rows), tmp_path / "out", columns=None, **packing
    )
    dataset = tokshard.load(tmp_path / "out")
    settings = {
        "max_steps": 25,
        "learning_rate": 0.02,
        "use_cpu": True,
        "save_strategy": "no",
        "output_dir": tmp_path / "run",
    }
    if trainer == "Trainer":
        arguments = transformers.TrainingArguments(**settings)
        training = transformers.Trainer(model, arguments, tokshard.collate, dataset)
    else:
        trl = pytest.importorskip("trl")
        arguments = trl.SFTConfig(
            **settings, bf16=False, max_length=None, padding_free=bool(packing)
        )
        tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
        training = trl.SFTTrainer(
            model, arguments, train_dataset=dataset, processing_class=tokenizer
        )
    batch = tokshard.collate(dataset.to_list())
    seen = sum(int((each["labels"] >= 0).sum()) for each in training.get_train_dataloader())
    assert seen == int((batch["labels"] >= 0).sum())
    before = model(**batch).loss.item()
    training.train()
    assert model(**batch).loss.item() < before / 2
