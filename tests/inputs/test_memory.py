import datasets
import pytest

from support.inputs import load
from tokshard.errors import DataError, UsageError

ROWS = {"id": list(range(600)), "text": [f"row {index}" for index in range(600)], "n": [0] * 600}


@pytest.fixture
def dataset():
    return datasets.Dataset.from_dict(ROWS)


def without_odd_texts(row):
    return {"text": None if row["id"] % 2 else row["text"]}


@pytest.mark.parametrize(
    "derive",
    [
        lambda d: d,
        lambda d: d.filter(lambda row: row["id"] % 3 == 0),
        lambda d: d.shuffle(seed=1),
        lambda d: d.select(range(10, 20)),
        lambda d: d.with_format("numpy"),
        lambda d: d.with_transform(lambda b: b | {"text": [t.upper() for t in b["text"]]}),
        lambda d: d.to_iterable_dataset(4).shuffle(seed=1, buffer_size=50).skip(7).take(300),
        lambda d: d.to_iterable_dataset(4).filter(lambda row: row["id"] % 3 == 0),
        lambda d: d.to_iterable_dataset().map(lambda row: {"text": row["text"] + "!"}),
        lambda d: d.to_iterable_dataset().map(without_odd_texts, features=d.features),
    ],
)
def test_the_rows_are_those_that_iterating_gives(tmp_path, dataset, derive):
    derived = derive(dataset)
    loaded = load(derived, scratch=tmp_path, keep="id", shard_size="1kB")
    assert loaded.texts == [row["text"] for row in derived]
    assert loaded.column("id") == [row["id"] for row in derived]


def test_shards_follow_the_rows_and_the_name_follows_the_place(tmp_path, dataset):
    def shards(dataset, scratch):
        return load(dataset, scratch=tmp_path / scratch, shard_size="1kB").shards

    first, again = shards(dataset, "a"), shards(datasets.Dataset.from_dict(ROWS), "b")
    shuffled = shards(dataset.shuffle(seed=1), "c")
    assert len(first) > 3
    assert [shard.key for shard in first] == [shard.key for shard in again]
    assert not {shard.key for shard in first} & {shard.key for shard in shuffled}
    assert first[0].input.name == shuffled[0].input.name


def test_an_iterable_dataset_says_how_it_resumes(tmp_path, dataset, caplog):
    load(dataset.to_iterable_dataset(), scratch=tmp_path)
    assert "cannot be resumed part-way" in caplog.text


@pytest.mark.parametrize("typed", [True, False])
def test_a_wrong_column_lists_those_that_exist(tmp_path, dataset, typed):
    dataset = dataset if typed else dataset.to_iterable_dataset().map(dict)
    with pytest.raises(UsageError, match=r"dataset-1 has no column 'body'.*'id', 'text', 'n'"):
        load(dataset, scratch=tmp_path, text_column="body")


@pytest.mark.parametrize("saved", [False, True])
def test_splits(tmp_path, dataset, caplog, saved):
    splits = datasets.DatasetDict(train=dataset.select([5, 4]), test=dataset.select([1]))
    if saved:
        splits.save_to_disk(tmp_path / "saved")
        splits = tmp_path / "saved"
    assert load(splits, scratch=tmp_path, split="test").texts == ["row 1"]
    assert load(splits, scratch=tmp_path).texts == ["row 5", "row 4", "row 1"]
    assert caplog.text == ""
    with pytest.raises(UsageError, match=r"no split 'dev'. Its splits: train, test"):
        load(splits, scratch=tmp_path, split="dev")


def test_a_saved_dataset_is_read_without_its_caches(tmp_path, dataset):
    dataset.save_to_disk(tmp_path, num_shards=3)
    datasets.load_from_disk(tmp_path).map(lambda row: {"text": "cached"})
    assert list(tmp_path.glob("cache-*.arrow"))
    assert load(tmp_path).texts == load(tmp_path / "*").texts == ROWS["text"]

    next(tmp_path.glob("data-00001-*")).unlink()
    with pytest.raises(DataError, match=r"data-00001.*missing"):
        load(tmp_path)


def test_a_saved_split_may_be_empty(tmp_path, dataset):
    datasets.DatasetDict(train=dataset, test=dataset.select([])).save_to_disk(tmp_path)
    assert load(tmp_path).texts == ROWS["text"]


@pytest.mark.parametrize("format", ["arrow", "pandas", "numpy"])
def test_the_format_of_an_iterable_dataset_does_not_matter(tmp_path, dataset, format):
    untyped = dataset.to_iterable_dataset().map(dict).with_format(format)
    assert load(untyped, scratch=tmp_path).texts == ROWS["text"]


def test_a_renamed_column_with_a_null(tmp_path):
    rows = datasets.Dataset.from_dict({"body": ["a", None], "tags": [[], ["x"]]})
    renamed = rows.to_iterable_dataset().rename_column("body", "text")
    loaded = load(renamed, scratch=tmp_path, keep="tags")
    assert (loaded.texts, loaded.column("tags")) == (["a", None], [[], ["x"]])
