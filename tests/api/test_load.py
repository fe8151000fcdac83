"""`load`: the rows that it gives, and the copy that it keeps."""

import decimal
import multiprocessing
import pickle
import shutil

import datasets
import pyarrow as pa
import pytest

import tokshard
from support.command import files_in
from support.sets import EOS, FORMATS, PAD, documents_in, make_source, read_rows

DOCUMENTS = [[3, 4, 5], [6], [7, 8, 9, 10, 11], [12, 13]] * 3
both_formats = pytest.mark.parametrize("format", ["parquet", "arrow"])


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return tmp_path / "cache" / "tokshard"


def noted(root, note, format="parquet", name="out"):
    columns = {"note": ["first", "second", note]}
    return make_source(root, name, DOCUMENTS[:3], columns=columns, keep="note", format=format)


def holds(cache, text):
    return any(text.encode() in path.read_bytes() for path in cache.rglob("*") if path.is_file())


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
    assert min(out.glob("data/*")).samefile(dataset.cache_files[0]["filename"])
    assert len(dataset.shuffle(seed=0).select(range(9)).map(lambda row: {"n": 1})) == 9
    assert files_in(out) == before


@both_formats
def test_erased_rows_leave_the_cache_but_not_a_loaded_dataset(tmp_path, cache, format):
    old = tokshard.load(noted(tmp_path, "erase me", format))
    old.map(lambda row: {"n": 1})
    out = noted(tmp_path, "erased", format)
    assert pickle.loads(pickle.dumps(old))["note"][2] == "erase me"  # As a worker gets it.
    assert tokshard.load(out)["note"][2] == "erased"
    assert not holds(cache, "erase me")
    assert old["note"][2] == "erase me"


def test_parts_that_did_not_change_are_not_converted_again(tmp_path, monkeypatch):
    out = make_source(tmp_path, "out", DOCUMENTS)
    tokshard.load(out)
    make_source(tmp_path, "out", [*DOCUMENTS[:-1], [99]])
    converted = []
    write = tokshard.api.dataset._write
    monkeypatch.setattr(tokshard.api.dataset, "_write", lambda *a: converted.append(write(*a)))
    assert tokshard.load(out)["input_ids"] == [*DOCUMENTS[:-1], [99]]
    assert (len(converted), len(list(out.glob("data/*")))) == (1, 3)


def test_a_copy_stays_while_another_process_uses_it(tmp_path, cache):
    out = noted(tmp_path, "erase me")
    context = multiprocessing.get_context("fork")
    loaded, done = context.Event(), context.Event()
    trainer = context.Process(target=lambda: (tokshard.load(out), loaded.set(), done.wait(60)))
    trainer.start()
    assert loaded.wait(60)
    tokshard.load(noted(tmp_path, "erased"))
    assert holds(cache, "erase me")
    done.set()
    trainer.join()
    tokshard.load(out)
    assert not holds(cache, "erase me")


@pytest.mark.parametrize(
    "damage", [lambda data: data[:99], lambda data: data.replace(b"fir", b"wor")]
)
def test_a_damaged_copy_is_replaced(tmp_path, cache, damage):
    out = noted(tmp_path, "third")
    tokshard.load(out)
    for path in cache.rglob("*.arrow"):
        path.write_bytes(damage(path.read_bytes()))
    assert tokshard.load(out)["note"] == ["first", "second", "third"]


@both_formats
def test_a_damaged_part_is_refused(tmp_path, format):
    out = noted(tmp_path, "third", format)
    part = max(out.glob("data/*"))
    part.write_bytes(part.read_bytes().replace(b"third", b"thirt"))
    with pytest.raises(tokshard.DataError, match=part.name):
        tokshard.load(out)


def test_what_a_killed_load_or_a_deleted_output_left_is_removed(tmp_path, cache):
    out, other = noted(tmp_path, "third"), noted(tmp_path, "other rows", name="other")
    tokshard.load(out)
    (copy,) = cache.glob("*/")
    (cache / "half made").mkdir()
    for path in (copy / "draft", cache / "half made" / "draft", cache / "stray.arrow"):
        path.write_text("abandoned")
    tokshard.load(other)
    tokshard.load(out)
    assert holds(cache, "other rows") and not holds(cache, "abandoned")
    shutil.rmtree(other)
    tokshard.load(out)
    assert not holds(cache, "other rows")


@both_formats
def test_kept_columns_of_types_that_datasets_lacks_are_loaded(tmp_path, format):
    counts = pa.map_(pa.string(), pa.int64())
    columns = {
        "map": pa.array([[("a", 1)], None], counts),
        "deep": pa.array([[{"in": [("b", 2)]}], []], pa.list_(pa.struct({"in": counts}))),
        "price": pa.array([decimal.Decimal("1.50"), None], pa.decimal32(5, 2)),
    }
    out = make_source(tmp_path, "out", [[3], [4]], columns=columns, keep=[*columns], format=format)
    assert tokshard.load(out).select_columns([*columns])[:] == {
        "map": [[{"key": "a", "value": 1}], None],
        "deep": [[{"in": [{"key": "b", "value": 2}]}], []],
        "price": [decimal.Decimal("1.50"), None],
    }


@both_formats
def test_padding_on_the_right_stays_and_has_no_loss(tmp_path, format):
    out = make_source(
        tmp_path, "out", [[3, 4, 5], [6, 7]], padding="max-length", max_length=4, format=format
    )
    dataset = tokshard.load(out)
    assert dataset["input_ids"] == [[3, 4, 5, PAD], [6, 7, PAD, PAD]]
    assert dataset["labels"] == [[-100, 4, 5, -100], [-100, 7, -100, -100]]


def test_padding_on_the_left_is_taken_off(tmp_path):
    options = {"padding": "max-length", "max_length": 4, "padding_side": "left"}
    dataset = tokshard.load(make_source(tmp_path, "out", [[3, 4], [], [6]], **options))
    assert dataset["input_ids"] == [[3, 4], [], [6]]
    assert dataset["offset_mapping"] == [[[0, 1], [2, 3]], [], [[0, 1]]]


@pytest.mark.parametrize("pack", ["concat", "best-fit"])
def test_packed_rows_are_as_long_as_their_documents(tmp_path, pack):
    out = make_source(tmp_path, "out", DOCUMENTS, pack=pack, max_length=8, padding="max-length")
    dataset = tokshard.load(out)
    assert list(documents_in(dataset)) == list(documents_in(read_rows(out)))
    for row in dataset:
        assert len(row["input_ids"]) == len(row["position_ids"]) == sum(row["seq_lengths"])


def test_padded_rows_with_a_class_are_left_as_they_are(tmp_path):
    options = {
        "columns": {"label": [0, 1]},
        "keep": "label",
        "padding": "max-length",
        "max_length": 3,
    }
    out = make_source(tmp_path, "out", [[3, 4], [5]], **options)
    assert tokshard.load(out).to_list() == read_rows(out)


@pytest.mark.parametrize("pad_id", [PAD, EOS])
@pytest.mark.parametrize("columns", ["input_ids", "input_ids,length"])
def test_padding_that_was_written_without_a_mask_gets_one(tmp_path, columns, pad_id):
    make_source(tmp_path, "rows", [[3, 4], [6]])
    places = {"inputs": tmp_path / "rows.parquet", "tokenizer": tmp_path / "tokenizer.json"}
    shape = {"padding": "max-length", "max_length": 4, "eos_id": EOS, "pad_id": pad_id}
    tokshard.run(tokshard.Job(**places, **shape, output=tmp_path / "out", columns=columns))
    dataset = tokshard.load(tmp_path / "out")
    assert dataset["attention_mask"] == [[1, 1, 1, 0], [1, 1, 0, 0]]
    assert dataset["labels"] == [[-100, 4, EOS, -100], [-100, EOS, -100, -100]]
