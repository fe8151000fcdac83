import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from support.inputs import TEXTS, load
from tokshard.inputs.formats import base

TYPES = [
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
    pa.dictionary(pa.int32(), pa.string()),
]


@pytest.fixture(params=[pq.write_table, pyarrow.feather.write_feather], ids=["parquet", "arrow"])
def save(request, tmp_path):
    def save(**columns):
        request.param(pa.table(columns), tmp_path / "table")
        return tmp_path / "table"

    return save


@pytest.mark.parametrize("kind", TYPES, ids=str)
def test_every_type_of_text(save, kind):
    texts = [*TEXTS, None] * 50
    loaded = load(save(text=pa.array(texts).cast(kind)))
    assert loaded.texts == texts
    assert loaded.batches[0].columns["text"].type in (pa.string(), pa.large_string())


def test_a_column_marked_as_json_is_text(save):
    loaded = load(
        save(text=pa.array(["{}", None], pa.json_()), k=pa.array(["1", "2"], pa.json_())), keep="k"
    )
    assert (loaded.texts, loaded.column("k")) == (["{}", None], ["1", "2"])


def test_a_text_column_that_is_all_null(save):
    assert load(save(text=pa.nulls(3))).texts == [None] * 3


@pytest.mark.parametrize("kind", [pa.binary(), pa.string()], ids=str)
def test_invalid_text_spoils_only_its_row(save, kind):
    # Rows 1 and 2 would be valid if they were joined.
    values = [b"a", b"b\xc3", b"\xa9", None, b"\xed\xb0\x80", b"z"]
    loaded = load(save(text=pa.array(values).view(kind), id=range(6)), keep="id")
    assert loaded.texts == ["a", None, "z"]
    assert loaded.rows == loaded.column("id") == [0, 3, 5]
    assert [(bad.row, bad.reason) for bad in loaded.bad] == [
        (1, "the text is not valid UTF-8 (byte 0xc3 at position 1)"),
        (2, "the text is not valid UTF-8 (byte 0xa9 at position 0)"),
        (4, "the text has a lone surrogate (U+DC00), which is not valid in UTF-8"),
    ]


def test_invalid_text_in_a_pair_or_deep_in_a_kept_column(save):
    tags = pa.array([[b"ok"], [b"ok"], [b"ok", b"\xff"]]).view(pa.list_(pa.string()))
    path = save(text=["a", "b", "c"], second=[b"\xff", b"y", b"z"], tags=tags)
    loaded = load(path, pair_column="second", keep="tags")
    assert (loaded.texts, loaded.column("tags")) == (["b"], [["ok"]])
    assert [bad.row for bad in loaded.bad] == [0, 2]


def test_an_oversized_row_is_bad(save, monkeypatch):
    monkeypatch.setattr(base, "MAX_ROW_BYTES", 3_000_000)
    texts = ["a", "x" * 3_000_001, "b", "y" * 3_000_000]
    loaded = load(save(text=texts))
    assert loaded.texts == ["a", *texts[2:]]
    assert [bad.row for bad in loaded.bad] == [1]


@pytest.mark.parametrize("kind", [pa.string(), TYPES[-1]], ids=str)
def test_batches_are_even_though_rows_are_not(save, kind):
    texts = [""] * 20_000 + ["x" * 100_000] * 100 + ["y"] * 10
    loaded = load(save(text=pa.array(texts).cast(kind)))
    assert loaded.texts == texts
    assert len(loaded.batches) < 15
    assert all(
        rows.columns["text"].nbytes <= 2 << 20 and len(rows.columns["text"]) <= 8192
        for rows in loaded.batches
    )
