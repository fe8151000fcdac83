import datetime
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.inputs import load, written
from tokshard.errors import DataError, UsageError


def jsonl(folder, name, values):
    return written(folder, name, "\n".join(json.dumps({"text": "", "k": v}) for v in values))


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([None, 1], pa.int64(), None),
        ([1, 2.5], pa.float64(), None),
        ([None, None], pa.string(), None),
        (["2024-01-02", "2024-01-03T04:05:06"], pa.string(), None),
        ([[], [None, True]], pa.list_(pa.bool_()), None),
        ([1, "b"], pa.string(), ["1", "b"]),
        ([True, 1], pa.string(), ["true", "1"]),
        ([1, 2**64], pa.string(), ["1", "18446744073709551616"]),
        ([{"é": 1}, [1]], pa.string(), ['{"é": 1}', "[1]"]),
        ([{}, {}], pa.string(), ["{}", "{}"]),
        (
            [{"a": 1, "c": [1]}, {"b": None, "c": ["x"]}],
            pa.struct({"a": pa.int64(), "c": pa.list_(pa.string()), "b": pa.string()}),
            [{"a": 1, "b": None, "c": ["1"]}, {"a": None, "b": None, "c": ["x"]}],
        ),
    ],
)
def test_json_values_get_one_type_in_one_file_or_in_several(tmp_path, values, kind, expected):
    together = [jsonl(tmp_path, "all.jsonl", values)]
    apart = [jsonl(tmp_path, f"{index}.jsonl", [value]) for index, value in enumerate(values)]
    for inputs in (together, apart):
        loaded = load(*inputs, keep="k")
        assert (loaded.kept.field("k").type, loaded.column("k")) == (kind, expected or values)


def test_the_last_of_many_rows_decides_the_type(tmp_path):
    values = [None] * 10_000 + [7]
    loaded = load(jsonl(tmp_path, "a.jsonl", values), keep="k", shard_size="50kB")
    assert (loaded.kept.field("k").type, loaded.column("k")) == (pa.int64(), values)


@pytest.mark.parametrize(
    ("arrays", "kind", "expected"),
    [
        ([pa.nulls(1), pa.array([1], pa.int8()), pa.array([2**40])], pa.int64(), [None, 1, 2**40]),
        (
            [pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.large_string())],
            pa.string(),
            ["a", "b"],
        ),
        ([pa.array([-1]), pa.array([2**63], pa.uint64())], pa.string(), ["-1", str(2**63)]),
        ([pa.array([datetime.date(2024, 1, 2)])], pa.date32(), [datetime.date(2024, 1, 2)]),
        ([pa.array([[1]]), pa.array(["a"])], pa.string(), ["[1]", "a"]),
        (
            [pa.array([{"a": 1}]), pa.array([{"b": "x", "a": 2}])],
            pa.struct({"a": pa.int64(), "b": pa.string()}),
            [{"a": 1, "b": None}, {"a": 2, "b": "x"}],
        ),
    ],
)
def test_parquet_files_that_disagree(tmp_path, arrays, kind, expected):
    for index, array in enumerate(arrays):
        pq.write_table(pa.table({"text": [""], "k": array}), tmp_path / f"{index}.parquet")
    loaded = load(tmp_path, keep="k")
    assert (loaded.kept.field("k").type, loaded.column("k")) == (kind, expected)


def test_a_number_is_never_rounded_to_fit(tmp_path):
    inputs = jsonl(tmp_path, "a.jsonl", [2**53 + 1]), jsonl(tmp_path, "b.jsonl", [0.5])
    with pytest.raises(DataError, match=r"a\.jsonl: the column 'k' must be double"):
        load(*inputs, keep="k")


def test_a_json_key_may_be_absent_from_some_files_but_not_from_all(tmp_path):
    without = written(tmp_path, "a.jsonl", '{"text": "", "other": 1}')
    empty = written(tmp_path, "empty.jsonl", "")
    assert load(without, jsonl(tmp_path, "b.jsonl", [1]), keep="k").column("k") == [None, 1]
    with pytest.raises(UsageError, match=r"no column 'k'. Its columns: 'text', 'other'"):
        load(empty, without, keep="k")


def test_the_text_itself_can_be_kept(tmp_path):
    loaded = load(jsonl(tmp_path, "a.jsonl", [1]), keep="k,text")
    assert (loaded.kept.names, loaded.column("text")) == (["k", "text"], [""])


@pytest.mark.parametrize("files", [1, 3])
def test_objects_whose_keys_are_data_are_kept_as_json(tmp_path, files):
    values = [{f"word{index}": index} for index in range(300)]
    for part in range(files):
        jsonl(tmp_path, f"{part}.jsonl", values[300 // files * part : 300 // files * (part + 1)])
    assert list(map(json.loads, load(tmp_path, keep="k").column("k"))) == values
