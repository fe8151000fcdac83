"""With no flags, a mix of sources that differ is right, or stops and names the remedy."""

import json

import datasets
import pytest
import tokenizers

import tokshard
from support.chats import starter_model
from support.sets import EOS, FORMATS, documents_in, make_source, read_rows

TEXTS = ["a red fox ran over the hill and far away, and then it came back again", "an owl"]
TURNS = [("hello", "hi there, how are you today?"), ("say more " * 9, "no")]
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}[EOS]\n{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


def mixed(root, *sources, output="set", **options):
    options = {"shuffle": False, "workers": 1, "quiet": True} | options
    tokshard.mix(tokshard.Mix(sources=sources, output=root / output, **options))
    return read_rows(root / output)


class Model:
    """A tokenizer with a config, and sources that are made with it."""

    def __init__(self, root):
        self.root, self.folder = root, starter_model(root / "model", TEMPLATE)
        self.reference = tokenizers.Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        self.eos = self.reference.token_to_id("[EOS]")

    def with_template(self, single):
        marks = [(each, self.reference.token_to_id(each)) for each in ("[BOS]", "[EOS]")]
        processor = tokenizers.processors.TemplateProcessing(single, special_tokens=marks)
        self.reference.post_processor = processor
        self.reference.save(str(self.folder / "tokenizer.json"))

    def ids(self, text):
        return self.reference.encode(text).ids

    def text(self, name="text", texts=TEXTS, **options):
        return self._run(name, [{"text": each} for each in texts], options)

    def chat(self, name="chat", **options):
        rows = [
            {"messages": [{"role": "user", "content": a}, {"role": "assistant", "content": b}]}
            for a, b in TURNS
        ]
        return self._run(name, rows, {"chat": "messages"} | options)

    def _run(self, name, rows, options):
        (path := self.root / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        places = {"inputs": path, "tokenizer": self.folder, "output": self.root / name}
        tokshard.run(tokshard.Job(**places, workers=1, quiet=True, **options))
        return self.root / name


@pytest.fixture
def model(tmp_path):
    model = Model(tmp_path)
    model.with_template("$A")
    return model


@pytest.mark.parametrize(
    "options", [{"pack": "concat", "max_length": 999}, *({"format": each} for each in FORMATS[2:])]
)
def test_documents_that_lie_back_to_back_end_in_eos(tmp_path, model, options):
    source = model.text()
    ended = [[*model.ids(text), model.eos] for text in TEXTS]
    assert list(documents_in(mixed(tmp_path, source, **options))) == ended
    bare = mixed(tmp_path, source, output="bare", eos="none", **options)
    assert list(documents_in(bare)) == list(map(model.ids, TEXTS))


def test_rows_that_their_template_ends_need_no_eos_from_the_config(tmp_path, model):
    model.with_template("$A [BOS]")
    rows = mixed(tmp_path, model.text(), format="megatron")
    assert list(documents_in(rows)) == list(map(model.ids, TEXTS))


def test_a_source_without_the_eos_of_the_others_gains_it(tmp_path):
    ended, open_ = make_source(tmp_path, "a", [[3]], eos="</s>"), make_source(tmp_path, "b", [[4]])
    assert list(documents_in(mixed(tmp_path, ended, open_))) == [[3, EOS], [4, EOS]]
    other = make_source(tmp_path, "c", [[5]], eos_id=7)
    with pytest.raises(tokshard.UsageError, match=r"end in '</s>' in a and '7' in c.*--eos none"):
        mixed(tmp_path, ended, other, output="both")


def test_sources_with_and_without_bos_are_refused_unless_the_text_spells_it(tmp_path, model):
    model.with_template("[BOS] $A")
    with pytest.raises(tokshard.UsageError, match=r"of text begin with '\[BOS\]'.*of bare do not"):
        mixed(tmp_path, model.text(), model.text("bare", special_tokens=False))
    spelled = model.text("spelled", ["[BOS]a fox"], special_tokens=False, special_text="match")
    assert len(mixed(tmp_path, tmp_path / "text", spelled, model.chat())) == 5


def test_two_chat_templates_are_refused(tmp_path, model):
    (other := tmp_path / "other.jinja").write_text(TEMPLATE.replace(": ", " says "))
    with pytest.raises(tokshard.UsageError, match="chat and other have different chat templates"):
        mixed(tmp_path, model.chat(), model.chat("other", chat_template=str(other)))


def test_plain_text_beside_conversations_has_its_ids_as_labels(tmp_path, model):
    rows = mixed(tmp_path, model.text(), chat := model.chat(), eos="auto")
    ended = [[*model.ids(text), model.eos] for text in TEXTS]
    expected = [(ids, ids) for ids in ended]
    # The conversations end in the EOS and a line break, and gain no second EOS.
    expected += [(row["input_ids"], row["labels"]) for row in read_rows(chat)]
    assert [(row["input_ids"], row["labels"]) for row in rows] == expected


def test_best_fit_splits_long_text_beside_conversations(tmp_path, model):
    chat = model.chat()
    length = max(len(row["input_ids"]) for row in read_rows(chat))
    text = model.text(texts=[TEXTS[0] * 20])
    rows = mixed(tmp_path, text, chat, pack="best-fit", max_length=length)
    conversations = [row["input_ids"] for row in read_rows(chat)]
    pieces = [ids for ids in documents_in(rows) if ids not in conversations]
    assert [id for ids in pieces for id in ids] == [*model.ids(TEXTS[0] * 20), model.eos]


@pytest.mark.parametrize("cut_in", ["mix", "run"])
def test_a_cut_leaves_no_row_without_loss_and_no_eos_after_half_an_answer(tmp_path, model, cut_in):
    whole, _ = read_rows(chat := model.chat())
    length = len(whole["input_ids"]) - 4
    source = model.chat("cut", max_length=length) if cut_in == "run" else chat
    (row,) = mixed(tmp_path, source, eos="auto", max_length=length if cut_in == "mix" else None)
    assert row["input_ids"] == whole["input_ids"][:length]
    assert row["labels"] == whole["labels"][:length]


def test_a_source_that_a_cut_leaves_no_loss_is_refused(tmp_path, model):
    with pytest.raises(tokshard.UsageError, match="off the training documents of chat"):
        mixed(tmp_path, model.text(), model.chat(), max_length=2)


@pytest.mark.parametrize("options", [{"pack": "concat", "max_length": 999}, {"format": "megatron"}])
def test_labels_are_not_dropped_or_cut_loose_unless_all_tokens_have_loss(tmp_path, model, options):
    chat = model.chat()
    with pytest.raises(tokshard.UsageError, match="--loss-on all"):
        mixed(tmp_path, chat, **options)
    expected = [row["input_ids"] for row in read_rows(chat)]
    rows = mixed(tmp_path, chat, loss_on="all", padding="none", **options)
    assert list(documents_in(rows)) == expected
    assert all(row.get("labels", row["input_ids"]) == row["input_ids"] for row in rows)
    made_so = model.chat("all", loss_on="all")
    assert list(documents_in(mixed(tmp_path, made_so, output="other", **options))) == expected


def test_targets_are_not_dropped(tmp_path):
    pairs = make_source(tmp_path, "pairs", [[3]], columns={"to": ["5"]}, target_column="to")
    with pytest.raises(tokshard.UsageError, match="--format olmo cannot keep the labels"):
        mixed(tmp_path, pairs, format="olmo", eos="none")
    with pytest.raises(
        tokshard.UsageError, match=r"pairs has labels \(target\), and text has none"
    ):
        mixed(tmp_path, pairs, make_source(tmp_path, "text", [[4]]))


def classified(root, name, names, values, **options):
    features = datasets.Features(
        text=datasets.Value("string"),
        topic=datasets.ClassLabel(names=names) if names else datasets.Value("int64"),
    )
    rows = datasets.Dataset.from_dict({"text": ["3"] * len(values), "topic": values}, features)
    rows.to_parquet(path := root / f"{name}-rows.parquet")
    make_source(root, "for-its-tokenizer", [[3]])
    places = {"inputs": path, "tokenizer": root / "tokenizer.json", "output": root / name}
    tokshard.run(tokshard.Job(**places, workers=1, quiet=True, **options))
    return root / name


@pytest.mark.parametrize(("option", "column"), [("keep", "topic"), ("label_column", "labels")])
def test_classes_are_matched_by_their_names(tmp_path, option, column):
    one = classified(tmp_path, "one", ["cat", "dog"], [0, 1], **{option: "topic"})
    other = classified(tmp_path, "other", ["owl", "cat"], [0, 1, -1], **{option: "topic"})
    mixed(tmp_path, one, other)
    loaded = tokshard.load(tmp_path / "set", split="train")
    assert loaded.features[column].names == ["cat", "dog", "owl"]
    assert list(loaded[column]) == [0, 1, 2, 0, -1]
    unnamed = classified(tmp_path, "unnamed", None, [0], **{option: "topic"})
    with pytest.raises(tokshard.UsageError, match="one number would mean different classes"):
        mixed(tmp_path, one, unnamed, output="three")


def test_the_classes_of_words_are_matched_by_their_names(tmp_path):
    def tagged(name, tags):
        columns = {"words": [["3", "4"]], "tags": [tags]}
        options = {"words_column": "words", "word_labels": "tags"}
        return make_source(tmp_path, name, [[]], columns=columns, **options)

    rows = mixed(tmp_path, tagged("a", ["O", "PER"]), tagged("b", ["O", "LOC"]), eos="</s>")
    assert [row["labels"] for row in rows] == [[0, 1, -100], [0, 2, -100]]
    assert tokshard.load(tmp_path / "set").features["labels"].feature.names == ["O", "PER", "LOC"]


def test_the_places_of_answers_stay_true(tmp_path):
    columns = {"context": ["4 5 6"], "answers": [{"text": ["5"], "answer_start": [2]}]}
    options = {"pair_column": "context", "answer_column": "answers"}
    source = make_source(tmp_path, "qa", [[3]], columns=columns, **options)
    (row,) = mixed(tmp_path, source)
    assert row["input_ids"][row["start_positions"] : row["end_positions"] + 1] == [5]
    with pytest.raises(tokshard.UsageError, match="--max-length cannot go with qa"):
        mixed(tmp_path, source, output="cut", max_length=2)


def test_llmc_has_two_training_files_of_one_size(tmp_path):
    mixed(tmp_path, make_source(tmp_path, "web", [[3, 4]] * 100), format="llmc", eos="</s>")
    assert [path.stat().st_size for path in tmp_path.glob("set/data/*.bin")] == [1024 + 300] * 2
