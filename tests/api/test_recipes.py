"""A tiny model's first loss from our output equals that of the usual recipe with `datasets.map`."""

import json
import re

import datasets
import pytest

import tokshard
from support.chats import assistant, starter_model, user, write_lines
from support.models import arguments, first_loss, loss_alone, tiny
from support.paths import ROOT

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
trl = pytest.importorskip("trl")

NOTES = [*map(json.loads, (ROOT / "jobs/sample/notes.jsonl").read_text().splitlines())][:6]
TEXTS = [note["text"] for note in NOTES]
PLACES = json.loads((ROOT / "jobs/sample/places.json").read_text())
EXCHANGES = [("apa " * count, "yang dan" + " apa" * (count % 3)) for count in range(1, 7)]


@pytest.fixture
def ours(tmp_path):
    def run(rows, tokenizer, **options):
        input = write_lines(tmp_path / "rows.jsonl", rows)
        job = {"tokenizer": tokenizer.name_or_path, "output": tmp_path / "out", "workers": 1}
        tokshard.run(tokshard.Job(inputs=input, **job, **options))
        return tokshard.load(tmp_path / "out")

    return run


@pytest.fixture
def loss(tmp_path):
    """Of `Trainer`, with our collator unless another is given."""

    def of(model, dataset, collator=None, **settings):
        settings = arguments(transformers.TrainingArguments, tmp_path, **settings)
        collator = collator or tokshard.collator(model)
        return first_loss(transformers.Trainer(model, settings, collator, dataset))

    return of


def near(loss):
    return pytest.approx(loss, rel=1e-5)


def mapped(rows, function, **options):
    dataset = datasets.Dataset.from_list(rows)
    return dataset.map(function, remove_columns=dataset.column_names, **options)


def saved(tokenizer, factory):
    folder = factory.mktemp("model")
    tokenizer.save_pretrained(folder)
    return transformers.AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    folder = starter_model(tmp_path_factory.mktemp("model"), pad_token="[PAD]")
    return transformers.PreTrainedTokenizerFast.from_pretrained(folder)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    words = re.findall(r"\w+|\S", json.dumps(NOTES).lower())
    tokens = dict.fromkeys(["[UNK]", "[CLS]", "[PAD]", "[SEP]", "[MASK]", *words])
    vocabulary = {token: id for id, token in enumerate(tokens)}
    return saved(transformers.BertTokenizer(vocabulary), tmp_path_factory)


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    """Byte-level, and saved without a prefix space, as the published one is."""
    return saved(
        transformers.RobertaTokenizer().train_new_from_iterator([TEXTS], 300), tmp_path_factory
    )


def causal(tokenizer, head="CausalLM", **config):
    return tiny("llama", head, pad_token_id=tokenizer.pad_token_id, **config)


def sft(model, dataset, tokenizer, folder, collator=None, **settings):
    settings = arguments(trl.SFTConfig, folder, max_length=None, **settings)
    return first_loss(
        trl.SFTTrainer(model, settings, collator, dataset, processing_class=tokenizer)
    )


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"padding": "max-length", "max_length": 256},
        {"padding": "longest", "padding_side": "left"},
        {"pack": "best-fit", "max_length": 256},
        {"pack": "best-fit", "max_length": 256, "padding": "max-length"},
    ],
    ids=str,
)
def test_pre_training(ours, loss, chat, tmp_path, shape):
    model = causal(chat)
    rows = [{"text": " ".join(exchange)} for exchange in EXCHANGES * 4]
    usual = mapped(rows, lambda row: chat(row["text"] + "[EOS]"))
    expected = near(
        loss(model, usual, transformers.DataCollatorForLanguageModeling(chat, mlm=False))
    )
    dataset = ours(rows, chat, eos="auto", **shape)
    assert loss_alone(model, list(usual["input_ids"])) == expected
    assert loss(model, dataset) == expected
    assert loss(model, dataset, tokshard.collate) == expected
    assert sft(model, dataset, chat, tmp_path) == expected


@pytest.mark.parametrize(
    "shape",
    [{}, {"padding": "longest"}, {"pack": "best-fit", "max_length": 48}],
    ids=str,
)
def test_fine_tuning(ours, loss, chat, tmp_path, shape):
    model = causal(chat)
    # The usual recipe has loss on all that follows the prompt, so here nothing follows EOS.
    template = chat.chat_template.replace("[EOS]\\n", "[EOS]")
    folder = starter_model(tmp_path / "model", template, pad_token="[PAD]")
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    rows = [{"prompt": [user(a)], "completion": [assistant(b)]} for a, b in EXCHANGES]
    expected = near(sft(model, datasets.Dataset.from_list(rows), tokenizer, tmp_path))
    conversations = [{"messages": row["prompt"] + row["completion"]} for row in rows]
    dataset = ours(conversations, tokenizer, chat="messages", **shape)
    assert sft(model, dataset, tokenizer, tmp_path) == expected
    assert sft(model, dataset, tokenizer, tmp_path, tokshard.collator(model)) == expected
    assert loss(model, dataset) == expected


PREFERENCES = [
    {"prompt": [user(prompt)], "chosen": [assistant(answer)], "rejected": [assistant("dan yang")]}
    for prompt, answer in EXCHANGES
]
PAIR_OPTIONS = {
    "prompt_columns": "prompt",
    "chosen_column": "chosen",
    "rejected_column": "rejected",
}


def test_reward(ours, chat, tmp_path):
    model = causal(chat, "SequenceClassification", num_labels=1)

    def loss(dataset, collator=None):
        settings = arguments(trl.RewardConfig, tmp_path)
        return first_loss(
            trl.RewardTrainer(model, settings, collator, dataset, processing_class=chat)
        )

    expected = near(loss(datasets.Dataset.from_list(PREFERENCES)))
    dataset = ours(PREFERENCES, chat, **PAIR_OPTIONS)
    assert loss(dataset) == expected
    assert loss(dataset, tokshard.collator(model)) == expected


def test_dpo(ours, chat, tmp_path):
    class TokenizedDPOTrainer(trl.DPOTrainer):
        def _prepare_dataset(self, dataset, *_):
            return dataset

    # With a reference that equals the model, any batch would have the same loss.
    model, reference = causal(chat), causal(chat, initializer_range=0.1)

    def loss(trainer, dataset, collator=None, **settings):
        settings = arguments(trl.DPOConfig, tmp_path, **settings)
        return first_loss(
            trainer(model, reference, settings, collator, dataset, processing_class=chat)
        )

    expected = near(loss(trl.DPOTrainer, datasets.Dataset.from_list(PREFERENCES)))
    dataset, collator = ours(PREFERENCES, chat, **PAIR_OPTIONS), tokshard.collator(model)
    assert loss(TokenizedDPOTrainer, dataset, collator, remove_unused_columns=False) == expected


def test_prompts_for_generation(ours, chat):
    dataset = ours(PREFERENCES, chat, prompt_columns="prompt", generation_prompt=True)
    batch = tokshard.collator(causal(chat))(dataset.to_list())
    usual = chat.apply_chat_template(
        [row["prompt"] for row in PREFERENCES],
        add_generation_prompt=True,
        padding=True,
        tokenizer_kwargs={"padding_side": "left"},
    )
    assert {name: values.tolist() for name, values in batch.items()} == dict(usual)


def test_classification_of_pairs(ours, loss, bert):
    names = sorted({note["topic"] for note in NOTES})
    model = tiny("bert", "SequenceClassification", num_labels=len(names))
    usual = mapped(
        NOTES,
        lambda row: {**bert(row["question"], row["text"]), "label": names.index(row["topic"])},
    )
    dataset = ours(NOTES, bert, text_column="question", pair_column="text", label_column="topic")
    assert dataset.features["labels"].names == names
    assert loss(model, dataset) == near(
        loss(model, usual, transformers.DataCollatorWithPadding(bert))
    )


def test_named_entities(ours, loss, roberta):
    spaced = transformers.AutoTokenizer.from_pretrained(roberta.name_or_path, add_prefix_space=True)
    names = ["O", "B-LOC", "I-LOC"]

    def align(row):
        encoding = spaced(row["words"], is_split_into_words=True)
        words = encoding.word_ids()
        labels = [
            -100 if word in (None, before) else row["tags"][word]
            for word, before in zip(words, [None, *words], strict=False)
        ]
        return {**encoding, "labels": labels}

    model = tiny("roberta", "TokenClassification", num_labels=3, pad_token_id=roberta.pad_token_id)
    collator = transformers.DataCollatorForTokenClassification(spaced)
    rows = [row | {"tags": [names[tag] for tag in row["tags"]]} for row in PLACES]
    dataset = ours(rows, roberta, words_column="words", word_labels="tags", label_names=names)
    assert loss(model, dataset) == near(loss(model, mapped(PLACES, align), collator))


def test_question_answering(ours, loss, bert):
    rows = []
    for note in NOTES:
        answer = " ".join(note["text"].split()[9:12])
        answers = {"text": [answer], "answer_start": [note["text"].index(answer)]}
        rows.append(note | {"answers": answers})
    rows[0]["answers"] = {"text": [], "answer_start": []}

    def windows(rows):
        cutting = {"truncation": "only_second", "max_length": 26, "stride": 4}
        encoding = bert(rows["question"], rows["text"], return_overflowing_tokens=True, **cutting)
        places = []
        for window, row in enumerate(encoding.pop("overflow_to_sample_mapping")):
            ends = [None]
            for text, start in zip(*rows["answers"][row].values(), strict=True):
                characters = (start, start + len(text) - 1)
                ends = [encoding.char_to_token(window, each, 1) for each in characters]
            places.append([0, 0] if None in ends else ends)
        starts, ends = map(list, zip(*places, strict=True))
        return {**encoding, "start_positions": starts, "end_positions": ends}

    model, usual = tiny("bert", "QuestionAnswering"), mapped(rows, windows, batched=True)
    columns = {"text_column": "question", "pair_column": "text", "answer_column": "answers"}
    dataset = ours(rows, bert, **columns, max_length=26, overflow=True, stride=4)
    assert 0 < sum(map(bool, usual["start_positions"])) < len(usual)
    assert loss(model, dataset) == near(
        loss(model, usual, transformers.DataCollatorWithPadding(bert))
    )


def test_masked_language_model(ours, loss, bert):
    model = tiny("bert", "MaskedLM")
    model.name_or_path = bert.name_or_path
    usual = mapped(NOTES, lambda row: bert(row["text"]))
    expected = near(loss(model, usual, transformers.DataCollatorForLanguageModeling(bert)))
    assert loss(model, ours(NOTES, bert)) == expected


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("shape", [{}, {"padding": "longest"}], ids=str)
def test_translation(ours, loss, roberta, shape, smoothing):
    model = tiny("t5", "Seq2SeqLM", pad_token_id=roberta.pad_token_id)
    usual = mapped(NOTES, lambda row: roberta(row["text"], text_target=row["question"]))
    collator = transformers.DataCollatorForSeq2Seq(roberta, model)
    expected = near(loss(model, usual, collator, label_smoothing_factor=smoothing))
    dataset = ours(NOTES, roberta, target_column="question", **shape)
    assert loss(model, dataset, label_smoothing_factor=smoothing) == expected
