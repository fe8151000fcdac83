"""`--label-column`, `--label-names`, and names for `--word-labels`."""

import json

import datasets
import pandas as pd
import pytest
import tokenizers

import tokshard
from support.chats import write_lines
from support.command import files_in
from support.command import tokshard as command
from support.shaped import starter

TOKENIZER = starter("bpe-chat-markers")


@pytest.fixture
def run(tmp_path):
    def run(inputs=tmp_path / "in", **options):
        column = {} if "words_column" in options else {"label_column": "label"}
        places = {"inputs": inputs, "tokenizer": TOKENIZER, "output": tmp_path / "out"}
        tokshard.run(tokshard.Job(**places, workers=1, **column | options))
        return tokshard.load(tmp_path / "out")

    (tmp_path / "in").mkdir()
    return run


def rows_with(labels):
    return [{"text": "apa yang dan", "label": label} for label in labels]


def save(path, labels, names=None):
    if path.suffix == ".jsonl":
        write_lines(path, rows_with(labels))
    elif path.suffix == ".csv":
        pd.DataFrame(rows_with(labels)).to_csv(path, index=False)
    else:
        class_labels(labels, names).to_parquet(path)


def class_labels(labels, names):
    dataset = datasets.Dataset.from_list(rows_with(labels))
    if names is None:
        return dataset
    feature = datasets.ClassLabel(names=names)
    return dataset.cast_column("label", [feature] if isinstance(labels[0], list) else feature)


def names_in_manifest(output):
    return json.loads((output / "manifest.json").read_text())["settings"]["contents"]["classes"][
        "names"
    ]


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
@pytest.mark.parametrize(
    ("labels", "written", "names"),
    [
        (["pos", "neg", "pos "], [1, 0, 1], ["neg", "pos"]),
        ([True, True], [1, 1], ["false", "true"]),
        (["true", "half-true", "false"], [2, 1, 0], ["false", "half-true", "true"]),
        ([10, 2, 0], [10, 2, 0], None),
        ([3, 0.1, -1e-05], [3.0, 0.1, -1e-05], None),
        ([[0, 1], [1, 1]], [[0, 1], [1, 1]], None),
        ([[0.25, 0.75], [1.0, 0.0]], [[0.25, 0.75], [1.0, 0.0]], None),
        ([["uk", "news"], [], ["art"]], [[0, 1, 1], [0, 0, 0], [1, 0, 0]], None),
    ],
)
def test_every_form_of_label_from_every_format(run, tmp_path, suffix, labels, written, names):
    save(tmp_path / f"in/a{suffix}", labels)
    dataset = run()
    assert repr(list(dataset["labels"])) == repr(written)
    assert getattr(dataset.features["labels"], "names", None) == names


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_load_dataset_has_the_names_too(run, tmp_path, format):
    save(tmp_path / "in/a.jsonl", ["pos", "neg"])
    run(format=format, keep="label")
    dataset = datasets.load_dataset(str(tmp_path / "out"), split="train")
    assert dataset.features["labels"].int2str(list(dataset["labels"])) == dataset["label"]


@pytest.mark.parametrize(
    ("labels", "names", "written"),
    [
        (["neg", "pos"], "pos,mixed,neg", [2, 0]),
        ([2, 0], "pos,mixed,neg", [2, 0]),
        ([1, 3], "1,2,3", [0, 2]),
        ([True, False], "True,False", [0, 1]),
        ([[0, 1], [1, 1]], "news,uk", [[0, 1], [1, 1]]),
    ],
)
def test_names_that_are_given_decide_the_order(run, tmp_path, labels, names, written):
    save(tmp_path / "in/a.jsonl", labels)
    assert run(label_names=names)["labels"] == written
    assert names_in_manifest(tmp_path / "out") == names.split(",")


def test_class_labels_are_mapped_by_name(run, tmp_path):
    save(tmp_path / "in/a.parquet", [0, 1, -1], ["pos", "neg"])
    save(tmp_path / "in/b.parquet", [0, 1, 2], ["neg", "mixed", "pos"])
    save(tmp_path / "in/c.jsonl", ["odd", "neg"])
    dataset = run()
    assert dataset.features["labels"].names == ["pos", "neg", "mixed", "odd"]
    assert dataset["labels"] == [0, 1, -1, 1, 2, 0, 3, 1]


def test_a_dataset_in_memory_keeps_its_names_and_a_filter_sees_its_numbers(run):
    dataset = run([class_labels([0, 1, 2], ["3", "2", "1"])], where="label < 2", keep="label")
    assert dataset.features["labels"].names == ["3", "2", "1"]
    assert dataset["labels"] == dataset["label"] == [0, 1]


def test_lists_of_a_class_label_become_a_flag_for_each_class(run, tmp_path):
    assert run([class_labels([[0, 1], [1]], ["b", "a"])])["labels"] == [[1, 1], [0, 1]]
    assert names_in_manifest(tmp_path / "out") == ["b", "a"]


def test_a_row_that_is_filtered_out_adds_no_class(run, tmp_path):
    save(tmp_path / "in/a.jsonl", ["pos", "mixed", "neg"])
    assert run(where="label != 'mixed'").features["labels"].names == ["neg", "pos"]


def test_a_class_in_a_later_input_stops_the_run_and_renumbers_nothing(run, tmp_path):
    save(tmp_path / "in/a.jsonl", ["pos", "neg"])
    run()
    save(tmp_path / "in/b.parquet", [0], ["pos", "unused"])
    assert run()["labels"] == [1, 0, 1]
    before = files_in(tmp_path / "out/data")
    for late, why in ((["mixed"], r"c.jsonl has a new class, mixed"), ([0], "numbers as labels")):
        save(tmp_path / "in/c.jsonl", late)
        with pytest.raises(tokshard.UsageError, match=f"{why}.*--label-names"):
            run(on_bad_row="skip")
        assert files_in(tmp_path / "out/data") == before
        assert tokshard.load(tmp_path / "out")["labels"] == [1, 0, 1]
    save(tmp_path / "in/c.jsonl", ["mixed"])
    assert run(restart=True, label_names="neg,pos,mixed")["labels"] == [1, 0, 1, 2]


def test_a_run_that_was_stopped_goes_on_to_the_same_bytes(run, tmp_path):
    for name, labels in {"a": ["pos"] * 3, "b": ["neg", "pos"]}.items():
        save(tmp_path / f"in/{name}.jsonl", labels)
    run(shard_size=1)
    whole = files_in(tmp_path / "out/data")
    (tmp_path / "out/manifest.json").unlink()
    min((tmp_path / "out/data").iterdir()).unlink()
    assert run(shard_size=1)["labels"] == [1, 1, 1, 0, 1]
    assert [*(tmp_path / "out/data").iterdir()] and files_in(tmp_path / "out/data") == whole


@pytest.mark.parametrize(
    ("labels", "why"),
    [
        ([0.5, "N/A"], "numbers as labels, but other labels are names: N/A"),
        (["Pos", "pos"], "letter case"),
        (["caf\u00e9", "cafe\u0301."], "spelling"),
        (["75%", "25%"], "no unit"),
        (["0,75", "0,25"], "decimal comma"),
    ],
)
def test_labels_that_could_mean_two_things_stop_the_job(run, tmp_path, labels, why):
    save(tmp_path / "in/a.csv", labels)
    with pytest.raises(tokshard.UsageError, match=f"a.csv.*{why}"):
        run()


@pytest.mark.parametrize(
    ("labels", "names", "why"),
    [
        (["pos", None], (), "has no label"),
        (["pos", "neg"], "pos,mixed", "'neg', which is not among the classes"),
        ([0, 2], "pos,neg", "2, which is not among the classes"),
        ([[0, 1], [1]], "pos,neg", "is not a list of 2 numbers"),
    ],
)
def test_a_bad_label_is_a_bad_row(run, tmp_path, labels, names, why):
    save(tmp_path / "in/a.jsonl", labels)
    with pytest.raises(tokshard.DataError, match=f"a.jsonl, row 1: 'label' .*{why}"):
        run(label_names=names)
    assert len(run(label_names=names, on_bad_row="skip", max_bad_rows=1)) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"pack": "best-fit", "max_length": 8},
        {"format": "megatron"},
        {"target_column": "text"},
        {"label_column": None, "label_names": "a,b"},
    ],
)
def test_options_that_would_lose_the_label_are_refused(run, tmp_path, options):
    save(tmp_path / "in/a.jsonl", ["a", "b"])
    with pytest.raises(tokshard.UsageError, match="--label-"):
        run(**options)


def test_each_window_has_its_rows_label(run, tmp_path):
    save(tmp_path / "in/a.jsonl", ["pos", "neg"])
    dataset = run(overflow=True, max_length=2, padding="max-length")
    assert len(dataset) > 2 and dataset["labels"] == [1 - row for row in dataset["source_row"]]


WORDS = {"words_column": "words", "word_labels": "tags"}
SENTENCE = ["apa", "yang", "Oslo"]


def test_words_have_named_classes_and_the_spelling_of_a_sentence(run, tmp_path):
    write_lines(tmp_path / "in/a.jsonl", [{"words": SENTENCE, "tags": ["O", "B-PER", "B-LOC"]}])
    tags = datasets.List(datasets.ClassLabel(names=["O", "B-LOC"]))
    numbered = datasets.Dataset.from_list([{"words": SENTENCE, "tags": [0, -1, 1]}])
    numbered.cast_column("tags", tags).to_parquet(tmp_path / "in/b.parquet")
    dataset = run(**WORDS).map(lambda row: {"count": len(row["labels"])})
    loaded = datasets.load_dataset(str(tmp_path / "out"), split="train")
    for each in (dataset, loaded):
        assert each.features["labels"].feature.names == ["O", "B-LOC", "B-PER"]
    assert [[n for n in row if n != -100] for row in dataset["labels"]] == [[0, 2, 1], [0, 1]]

    reference = tokenizers.Tokenizer.from_file(str(TOKENIZER))
    assert dataset[0]["input_ids"] == reference.encode(" " + " ".join(SENTENCE)).ids
    joined = reference.encode(SENTENCE, is_pretokenized=True).ids
    assert run(**WORDS, add_prefix_space=False, restart=True)[0]["input_ids"] == joined


def test_show_names_the_classes(run, tmp_path):
    write_lines(
        tmp_path / "in/a.jsonl",
        [{"words": SENTENCE, "tags": ["O", "O", "B-LOC"], **rows_with(["pos"])[0]}],
    )
    run()
    assert "class: pos" in command("show", tmp_path / "out").stdout
    run(**WORDS, restart=True)
    classes = command("show", tmp_path / "out", "--json").json["classes"]
    assert [*filter(None, classes)] == ["O", "O", "B-LOC"]
