import numpy as np
import pyarrow as pa
import pytest

from tokshard import _columns
from tokshard.base.arrays import (
    FILL,
    character_counts,
    flat_values,
    row_bytes,
    slices_by_weight,
    splice,
    true_rows,
)


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
@pytest.mark.parametrize("rows", [slice(None), slice(3, 9), slice(0, 1), slice(0, 0)])
def test_characters_are_counted_as_python_does(kind, rows):
    texts = [None, "", *(unit * n for unit in ("a", "é", "a\U0001f98a語") for n in (1, 224, 1000))]
    expected = [None if text is None else len(text) for text in texts[rows]]
    assert character_counts(pa.array(texts, kind)[rows]).to_pylist() == expected


@pytest.mark.parametrize("rows", [slice(None), slice(5, 14), slice(1, 2), slice(0, 0)])
def test_a_null_is_not_true(rows):
    values = [True, None, False] * 5
    assert true_rows(pa.array(values)[rows]).tolist() == list(map(bool, values[rows]))


def test_splice_copies_and_fills():
    starts, lengths = np.array([[3, FILL], [0, FILL]]), np.array([[2, 1], [1, 2]])
    assert splice(np.arange(5), starts, lengths, [0, 9]).tolist() == [3, 4, 9, 0, 9, 9]


@pytest.mark.parametrize(
    ("start", "length", "size"), [(4, 2, 2), (2**62, 1, 1), (0, -1, 1), (0, 2, 1), (0, 1, 2)]
)
def test_the_kernel_refuses_runs_that_do_not_fit(start, length, size):
    runs = np.array([start]), np.array([length]), np.array([0])
    with pytest.raises(ValueError, match="run"):
        _columns.splice(np.arange(5), *runs, np.empty(size, np.int64))


def test_cuts():
    assert list(slices_by_weight(np.array([4, 4, 4, 30, 1]), 10)) == [
        slice(0, 3),
        slice(3, 4),
        slice(4, 5),
    ]
    assert list(slices_by_weight(np.array([], np.int64), 10)) == []


def test_flat_values_honours_slices_at_every_depth():
    pairs = pa.FixedSizeListArray.from_arrays(pa.array(range(20), pa.int32())[2:], 2)[1:]
    lists = pa.ListArray.from_arrays([0, 1, 3, 4], pairs)
    assert flat_values(lists[1:2]).tolist() == [6, 7, 8, 9]


@pytest.mark.parametrize(
    ("values", "kind", "sizes"),
    [
        (["x", "abé", None], pa.large_string(), [4, 0]),
        ([1, 2, None], pa.int16(), [2, 0]),
        ([["x"], ["ab", "c"], []], pa.list_(pa.string()), [3, 0]),
        ([[], [[1, 2]], [[1, 2]] * 2], pa.list_(pa.list_(pa.int32(), 2)), [8, 16]),
        ([{}, {"a": "xyz", "b": 1}, {}], pa.struct({"a": pa.string(), "b": pa.int8()}), [4, 0]),
        ([[], [("key", "value")], []], pa.map_(pa.string(), pa.string()), [8, 0]),
    ],
)
def test_row_bytes(values, kind, sizes):
    assert row_bytes(pa.array(values, kind)[1:]).tolist() == sizes
