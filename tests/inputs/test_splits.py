"""`--keep-splits`, through to `load_dataset`."""

import datasets
import pytest

import tokshard
from support.command import tokshard as command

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
    result = space.run("--keep-splits")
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
        keep_splits=True,
    )
    assert tokshard.run(job).warnings == []
    assert loaded_splits(space) == expected(space, texts)
    assert tokshard.load(space.out, "extra.v2")["input_ids"] == space.reference_ids(["red"])


def test_a_file_that_moves_to_another_split_leaves_its_old_one(space):
    for split, texts in TEXTS.items():
        space.add(split, texts=texts)
    space.add("other", texts=["sees"])
    assert "no split is in the name of" in space.run("--keep-splits").stderr
    (space.corpus / "test.parquet").rename(space.corpus / "dev.parquet")
    assert space.run("--keep-splits").shards == (0, 1, 3)
    moved = {"train": [*TEXTS["train"], "sees"], "validation": TEXTS["validation"] + TEXTS["test"]}
    assert loaded_splits(space) == expected(space, moved)
    assert not list(space.out.glob("data-test/*"))
