import polars as pl
import pyarrow as pa
import pytest

from support.inputs import load
from tokshard.errors import DataError

NUMBERED = [f"{index:04}" * 25 for index in range(1000)]
WRITERS = pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])


def arrow(path, new, table, compression=None):
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with new(path, table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=100)
    return path


@WRITERS
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_batches_are_gathered_into_shards(tmp_path, new, compression):
    table = pa.table({"id": range(1000), "text": NUMBERED})
    loaded = load(
        arrow(tmp_path / "a.arrow", new, table, compression), shard_size="21kB", keep="id"
    )
    assert len(loaded.shards) == 5
    assert loaded.texts == NUMBERED
    assert loaded.rows == loaded.column("id") == list(range(1000))


@WRITERS
def test_dictionaries_reach_every_shard(tmp_path, new):
    table = pa.table({"text": pa.array(NUMBERED).dictionary_encode()})
    assert load(arrow(tmp_path / "a.arrow", new, table), shard_size="20kB").texts == NUMBERED


@WRITERS
@pytest.mark.parametrize("lost", [8, 5000])
def test_a_file_that_is_cut_short_is_refused(tmp_path, new, lost):
    path = arrow(tmp_path / "a.arrow", new, pa.table({"text": NUMBERED}))
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(DataError, match=r"a\.arrow is .*cut short"):
        load(path)


def test_offsets_that_point_outside_the_file_are_refused(tmp_path):
    path = arrow(tmp_path / "a.arrow", pa.ipc.new_file, pa.table({"text": ["a" * 77, "b", "c"]}))
    path.write_bytes(path.read_bytes().replace(b"\x4d\0\0\0\x4e", b"\x4d\0\0\x7f\x4e"))
    with pytest.raises(DataError, match="damaged"):
        load(path)


def test_a_stream_cut_after_a_batch_that_ends_in_zeros_is_refused(tmp_path):
    path = arrow(tmp_path / "a.arrow", pa.ipc.new_stream, pa.table({"text": ["a"], "n": [0]}))
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(DataError, match="cut short"):
        load(path)


def test_joined_streams_are_refused(tmp_path):
    path = arrow(tmp_path / "a.arrow", pa.ipc.new_stream, pa.table({"text": ["a"]}))
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(DataError, match="several files joined"):
        load(path)


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
def test_as_polars_saves_it(tmp_path, kind):
    texts = [*NUMBERED, None]
    pl.DataFrame({"text": texts, "k": texts}).cast(kind).write_ipc(tmp_path / "a.arrow")
    loaded = load(tmp_path / "a.arrow", keep="k")
    assert loaded.texts == loaded.column("k") == texts
