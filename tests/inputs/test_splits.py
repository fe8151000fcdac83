"""The inputs' splits stay apart, through to `load_dataset`."""

from itertools import chain

import datasets
import pytest

import tokshard
from support.command import tokshard as command
from support.stops import refused
from tokshard.inputs.discovery import discover

TEXTS = {"train": ["red fox", "a"], "validation": ["the river"], "test": ["grey heron"]}


def loaded_splits(space, output=None):
    loaded = datasets.load_dataset(str(output or space.out))
    return {split: sorted(rows["input_ids"]) for split, rows in loaded.items()}


def expected(space, texts=TEXTS):
    return {split: sorted(space.reference_ids(each)) for split, each in texts.items()}


@pytest.mark.parametrize("layout", ["{}", "{}/0", "my_{}-1", "data/{}-00000-of-00001"])
def test_a_folder_that_is_named_as_datasets_has_it(space, layout):
    for split, texts in TEXTS.items():
        space.add(layout.format(split), texts=texts)
    result = space.run("--shard-size", "1MB")
    assert result.json["warnings"] == []
    assert loaded_splits(space) == expected(space)
    assert command("verify", space.out, "--sample", 4).code == 0
    assert command("mix", space.out, "-o", space.root / "set").code == 0
    assert loaded_splits(space, space.root / "set") == expected(space)


@pytest.mark.parametrize("saved", [False, True])
def test_a_dataset_dict(space, saved):
    texts = TEXTS | {"no": ["fox"], "extra.v2": ["red"]}
    splits = datasets.DatasetDict(
        {name: datasets.Dataset.from_dict({"text": each}) for name, each in texts.items()}
    )
    if saved:
        splits.save_to_disk(splits_folder := space.root / "saved")
    job = tokshard.Job(
        inputs=splits_folder if saved else splits,
        tokenizer=space.tokenizer,
        output=space.out,
    )
    assert tokshard.run(job).warnings == []
    assert loaded_splits(space) == expected(space, texts)
    assert tokshard.load(space.out, "extra.v2")["input_ids"] == space.reference_ids(["red"])


def test_a_file_that_moves_to_another_split_leaves_its_old_one(space):
    for split, texts in TEXTS.items():
        space.add(split, texts=texts)
    space.add("other", texts=["sees"])
    assert "--keep-splits to keep them apart, or --no-keep-splits" in refused(space)
    assert space.run("--keep-splits").code == 0
    (space.corpus / "test.parquet").rename(space.corpus / "dev.parquet")
    assert space.run("--keep-splits").shards == (0, 1, 3)
    moved = {"train": [*TEXTS["train"], "sees"], "validation": TEXTS["validation"] + TEXTS["test"]}
    assert loaded_splits(space) == expected(space, moved)
    assert not list(space.out.glob("data-test/*"))


def test_a_lone_split_goes_to_data_and_a_flag_merges_several(space):
    for split, texts in TEXTS.items():
        space.add(split, texts=texts)
    assert space.run("--split", "test").code == 0
    assert loaded_splits(space) == expected(space, {"train": TEXTS["test"]})
    assert "they are of: test, train, validation" in refused(space, "--split", "extra")
    assert space.run("--no-keep-splits", "--restart").code == 0
    assert loaded_splits(space) == expected(space, {"train": [*chain(*TEXTS.values())]})


def found(root, names, inputs="", **options):
    """The split of each file that is read, by its name."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text('{"text": "red"}')
    places = [root / each for each in inputs.split()] or root
    job = tokshard.Job(inputs=places, tokenizer="t.json", output="out", **options)
    return {each.name.removeprefix(f"{root}/"): split for each, split in discover(job, []).items()}


@pytest.mark.parametrize(
    ("train", "other", "split"),
    [
        ("train.jsonl", "Validation.jsonl", "validation"),
        ("TRAIN/a.jsonl", "Test/a.jsonl", "test"),
        ("split=train/0.jsonl", "split=test/0.jsonl", "test"),
        ("wiki.train.jsonl", "wiki.valid.jsonl", "validation"),
        ("en/c4-train.001.jsonl", "en/c4-validation.001.jsonl", "validation"),
        ("2024/train/a.jsonl", "2025/dev/b.jsonl", "validation"),
        ("trainSet.jsonl", "testSet.jsonl", "test"),
        ("training_data.jsonl", "eval_data.jsonl", "test"),
        ("train-v2.0.json", "dev-v2.0.json", "validation"),
        ("train/dev-docs.jsonl", "test/train-times.jsonl", "test"),
        ("train/train-0.jsonl", "test/train-0.jsonl", "test"),
        ("IMDBTrain.jsonl", "IMDBTest.jsonl", "test"),
        ("imdbtrain1.jsonl", "imdbvalid2.jsonl", "validation"),
        ("train.jsonl", "Held_Out.jsonl", "test"),
        ("train.jsonl", "devel.jsonl", "validation"),
        ("trn.jsonl", "tst.jsonl", "test"),
        ("train.jsonl", "latest.jsonl", "train"),
        ("constraints.jsonl", "contests.jsonl", "train"),
        ("blog.jsonl", "contest-in-latest-devon.jsonl", "train"),
    ],
)
@pytest.mark.parametrize("given", ["folder", "files", "tops"])
def test_names_that_leave_no_doubt(tmp_path_factory, train, other, split, given):
    names = [train, other]
    tops = dict.fromkeys(name.split("/")[0] for name in names)
    inputs = " ".join({"folder": [], "files": names, "tops": tops}[given])
    assert found(tmp_path_factory.mktemp("a"), names, inputs) == {train: "train", other: split}


@pytest.mark.parametrize(
    "names", ["blog dev-docs", "blog test", "wiki-train news-test", "train/a b/unit_test"]
)
@pytest.mark.parametrize("given", ["folder", "files"])
def test_a_mere_guess_stops(tmp_path_factory, names, given):
    root, names = tmp_path_factory.mktemp("a"), [f"{name}.jsonl" for name in names.split()]
    inputs = " ".join(names) if given == "files" else ""
    with pytest.raises(tokshard.UsageError, match=r"--keep-splits .* --no-keep-splits"):
        found(root, names, inputs)
    assert len({*found(root, names, inputs, keep_splits=True).values()}) == 2


def test_the_name_of_a_folder_that_is_an_input_is_a_guess_too(tmp_path_factory):
    with pytest.raises(tokshard.UsageError, match=r"quiz-test/b.jsonl \(test\)"):
        found(tmp_path_factory.mktemp("a"), ["web/a.jsonl", "quiz-test/b.jsonl"], "web quiz-test")


@pytest.mark.parametrize("asked", ["validation", "dev", "Validation"])
def test_a_flag_chooses_among_files(tmp_path_factory, asked):
    names = ["train.jsonl", "dev.jsonl", "test.jsonl"]
    assert found(tmp_path_factory.mktemp("a"), names, split=asked) == {"dev.jsonl": "validation"}


def test_source_code_has_no_splits_but_folders_of_documents_may(tmp_path_factory):
    code = ["src/main.py", "src/train.py", "test/test_main.py", "docs/dev/notes.txt"]
    assert {*found(tmp_path_factory.mktemp("a"), code, input_format="text").values()} == {"train"}
    reviews = {"train/pos/0.txt": "train", "test/pos/0.txt": "test"}
    assert found(tmp_path_factory.mktemp("a"), reviews, input_format="text") == reviews
    with pytest.raises(tokshard.UsageError, match="--keep-splits"):
        found(tmp_path_factory.mktemp("a"), ["books/0.txt", "test/0.txt"], input_format="text")
