"""`collator`: each row of a batch has the loss that the model gives it alone."""

import pickle

import pytest

import tokshard
from support.models import arguments, first_loss, loss_alone, tiny
from support.sets import PAD, documents_in, make_source, read_rows

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

DOCUMENTS = [[3, 4, 5], [6], [7, 8, 9, 10, 11], [12, 13], [20, 21, 22, 23]] * 2
SHORT, LONG = [3, 4, 5], [6, 7, 8, 9, 10]
PLAIN = [{"input_ids": SHORT}, {"input_ids": LONG}]


def near(loss):
    return pytest.approx(loss, rel=1e-5)


def loss_of(model, rows):
    return model(**tokshard.collator(model)(rows)).loss.item()


def having(**columns):
    return [
        row | {name: each[at] for name, each in columns.items()} for at, row in enumerate(PLAIN)
    ]


def padded_on(side, row):
    """With a token that is not the model's own for padding."""
    row = row | {"attention_mask": [1] * len(row["input_ids"])}
    missing = 6 - len(row["input_ids"])
    for name, fill in {"input_ids": 1, "attention_mask": 0, "labels": -100}.items():
        if isinstance(row.get(name), list):
            padding = [fill] * missing
            row[name] = padding + row[name] if side == "left" else row[name] + padding
    return row


def test_a_causal_model_that_does_not_shift_its_labels_is_refused():
    model = tiny("bart", decoder_layers=1, decoder_attention_heads=2, decoder_ffn_dim=32)
    ids = torch.tensor([LONG])
    assert model(ids, labels=ids).loss.item() != near(loss_alone(model, [LONG]))
    with pytest.raises(tokshard.UsageError, match="BartForCausalLM does not shift its labels"):
        tokshard.collator(model)(PLAIN)
    assert "labels" not in tokshard.collator(model, predict=True)(PLAIN)


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    return make_source(
        tmp_path_factory.mktemp("packed"), "out", DOCUMENTS, pack="concat", max_length=7
    )


@pytest.mark.parametrize(
    ("family", "attention", "stays_packed"),
    [
        ("llama", "sdpa", True),
        ("gpt2", "eager", True),
        # The trial allows no changed bit, and how a mixture's experts round depends on the CPU.
        ("mixtral", "sdpa", None),
        ("bloom", "eager", False),
        ("mamba", None, False),
        ("lfm2", "sdpa", False),
    ],
)
def test_packed_documents_never_see_each_other(packed, tmp_path, family, attention, stays_packed):
    model, rows = tiny(family, attention=attention), read_rows(packed)
    collate = pickle.loads(pickle.dumps(tokshard.collator(model)))
    for batch in (rows, rows[:1]):
        assert model(**collate(batch)).loss.item() == near(
            loss_alone(model, [*documents_in(batch)])
        )
    assert stays_packed in (None, len(collate(rows)["input_ids"]) == len(rows))

    # `Trainer` drops the columns that a model does not name, such as BLOOM's position_ids.
    settings = arguments(transformers.TrainingArguments, tmp_path)
    trainer = transformers.Trainer(model, settings, collate, tokshard.load(packed))
    assert first_loss(trainer) == near(loss_alone(model, [*documents_in(rows)]))


def test_a_kernel_that_ignores_boundaries_gets_one_document_a_row(packed):
    def causal_only(module, query, key, value, mask, **_):
        output = torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return output.transpose(1, 2), None

    transformers.AttentionInterface.register("causal_only", causal_only)
    model, rows = tiny("llama", attention="causal_only"), read_rows(packed)
    assert loss_of(model, rows) == near(loss_alone(model, [*documents_in(rows)]))


def test_making_a_collator_leaves_the_model_and_the_random_state_alone():
    model = tiny("gpt2").train()
    model.transformer.h[0].eval()
    modes, state = [module.training for module in model.modules()], torch.get_rng_state()
    tokshard.collator(model)
    assert modes == [module.training for module in model.modules()]
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_changes_no_loss(side):
    def check(model, rows):
        assert loss_of(model, [padded_on(side, row) for row in rows]) == near(loss_of(model, rows))

    check(tiny("gpt2"), PLAIN)
    assert loss_of(tiny("gpt2"), PLAIN) == near(loss_alone(tiny("gpt2"), [SHORT, LONG]))
    check(tiny("bert", "TokenClassification"), having(labels=[[0, -100, 1], [1, 1, 0, 0, 1]]))
    check(tiny("t5", "Seq2SeqLM"), having(labels=[[9, 8, 7, 1], [5, 1]]))


@pytest.mark.parametrize("family", ["bert", "gpt2", "llama"])
@pytest.mark.parametrize(
    ("count", "labels", "dtype"),
    [
        (3, [2, 0], torch.int64),
        (1, [0.25, 3], torch.float32),
        (2, [[0.25, 0.75], [1, 0]], torch.float32),
        (2, [[0, 1], [1, 1]], torch.float32),
    ],
)
def test_classes_numbers_and_soft_labels(family, count, labels, dtype):
    model = tiny(family, "SequenceClassification", num_labels=count)
    alone = [
        model(torch.tensor([ids]), labels=torch.tensor([label], dtype=dtype)).loss.item()
        for ids, label in zip([SHORT, LONG], labels, strict=True)
    ]
    assert loss_of(model, having(labels=labels)) == near(sum(alone) / 2)
    rows = [padded_on("left", row) for row in having(label=labels)]
    assert loss_of(model, rows) == near(sum(alone) / 2)


def test_an_answer_moves_with_its_tokens():
    rows = [padded_on("left", row) for row in having(start_positions=[4, 1], end_positions=[5, 1])]
    batch = tokshard.collator(tiny("bert", "QuestionAnswering"))(rows)
    assert batch["input_ids"][[0, 1], batch["start_positions"]].tolist() == [4, 6]
    assert batch["input_ids"][[0, 1], batch["end_positions"]].tolist() == [5, 6]


@pytest.mark.parametrize(
    ("family", "config", "has_types"),
    [("bert", {}, True), ("roberta", {"type_vocab_size": 1}, False), ("distilbert", {}, False)],
)
def test_only_a_model_with_types_gets_them(family, config, has_types):
    rows = having(labels=[0, 1], token_type_ids=[[0, 1, 1], [0, 0, 1, 1, 1]])
    batch = tokshard.collator(tiny(family, "SequenceClassification", **config))(rows)
    assert ("token_type_ids" in batch) == has_types


def test_prompts_are_padded_on_the_left_and_get_the_answers_that_they_get_alone():
    model, settings = tiny("gpt2"), {"max_new_tokens": 3, "do_sample": False}
    alone = [model.generate(torch.tensor([ids]), **settings)[0, -3:] for ids in (SHORT, LONG)]
    marked = tokshard.collator(model)(having(prompt_length=[3, 5]))
    for batch in (marked, tokshard.collator(model, predict=True)(PLAIN)):
        assert batch["input_ids"][0].tolist() == [PAD, PAD, *SHORT] and "labels" not in batch
        assert model.generate(**batch, **settings)[:, -3:].equal(torch.stack(alone))


def test_a_masked_model_gets_masked_documents_or_asks_for_its_tokenizer(packed, tmp_path):
    tiny("bert", "MaskedLM").save_pretrained(tmp_path)
    for model in (tiny("bert", "MaskedLM"), transformers.BertForMaskedLM.from_pretrained(tmp_path)):
        with pytest.raises(tokshard.UsageError, match="tokenizer=tokenizer"):
            tokshard.collator(model)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(packed.parent / "tokenizer.json"), mask_token="299", cls_token="3"
    )
    rows = read_rows(packed) * 100
    batch = tokshard.collator(model, tokenizer=tokenizer)(rows)
    has_loss = batch["labels"] != -100
    restored = {"input_ids": batch["input_ids"].where(~has_loss, batch["labels"])}
    restored = zip(restored["input_ids"], batch["attention_mask"], strict=True)
    assert [ids[mask == 1].tolist() for ids, mask in restored] == [*documents_in(rows)]
    assert 0.12 < has_loss.sum() / batch["attention_mask"].sum() < 0.17
    assert 0.7 < (batch["input_ids"][has_loss] == 299).float().mean() < 0.9
    assert not {3, PAD} & set(batch["labels"].flatten().tolist())


ROWS = {
    "plain": PLAIN,
    "conversations": having(labels=[[-100, 4, 5], [-100, -100, 8, 9, 10]]),
    "classes": having(labels=[0, 1]),
    "kept classes": having(label=[0, 1]),
    "too many classes": having(labels=[0, 2]),
    "names": having(label=["no", "yes"]),
    "word classes": having(labels=[[0, -100, 1], [1, -100, 0, 0, 1]]),
    "targets": having(labels=[[9, 8, 7, 1], [5, 1]]),
    "answers": having(start_positions=[1, 1], end_positions=[2, 1]),
    "packed": having(seq_lengths=[[1, 2], [5]]),
    "preferences": [{"chosen_ids": SHORT, "rejected_ids": LONG, "prompt_length": 1}],
}


@pytest.mark.parametrize(
    ("family", "head", "suited"),
    [
        ("llama", "CausalLM", {"plain", "conversations", "packed", "preferences"}),
        ("t5", "Seq2SeqLM", {"targets"}),
        ("bert", "SequenceClassification", {"classes", "kept classes", "preferences"}),
        ("bert", "TokenClassification", {"word classes"}),
        ("bert", "QuestionAnswering", {"answers"}),
    ],
)
def test_rows_that_do_not_suit_the_model_are_refused(family, head, suited):
    collate = tokshard.collator(tiny(family, head))
    for name, rows in ROWS.items():
        if name in suited:
            assert len(collate(rows)["input_ids"]) == 2
        else:
            with pytest.raises(tokshard.UsageError):
                collate(rows)


def test_a_model_without_a_head_is_refused():
    for model in (tiny("bert", "MaskedLM").bert, "gpt2"):
        with pytest.raises(tokshard.UsageError):
            tokshard.collator(model)
