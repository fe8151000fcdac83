import io
import random

import datasets
import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.effort import seeds
from support.parts import KEPT, random_table, read_back, written
from support.paths import SHARED, needs_shared
from support.shaped import random_cuts, shape
from tokshard.base.parquet import thrift
from tokshard.engine.files import read_tokenizer
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import UsageError
from tokshard.output.formats import parquet, sink_for
from tokshard.output.formats.parquet import reader, writer

SINK = sink_for("parquet")


def read_with_datasets(path):
    loaded = datasets.Dataset.from_parquet(str(path), cache_dir=str(path.parent / "cache"))
    return loaded.data.table


READERS = {
    "pyarrow": lambda path: pq.read_table(path, page_checksum_verification=True),
    "polars": lambda path: polars.read_parquet(path).to_arrow(),
    "duckdb": lambda path: duckdb.read_parquet(str(path)).to_arrow_table(),
    "datasets": read_with_datasets,
}


def assert_read_as_pyarrows_own(content, table, folder):
    ours, theirs = folder / "ours.parquet", folder / "theirs.parquet"
    ours.write_bytes(content)
    pq.write_table(table, theirs)
    for name, read in READERS.items():
        assert read(ours).equals(read(theirs)), name


@pytest.mark.parametrize("seed", seeds(32))
def test_every_reader_gets_what_pyarrows_writer_gives(seed, tmp_path, monkeypatch):
    rng, table = random.Random(seed), random_table(seed)
    monkeypatch.setattr(writer, "PAGE_BYTES", rng.choice([1, 2000, 50_000, 10**7]))
    monkeypatch.setattr(writer, "ROW_GROUP_BYTES", rng.choice([1, 100_000, 10**8]))
    (content,) = written(SINK, table, random_cuts(rng, len(table)))
    assert [content] == written(SINK, table)
    assert read_back(SINK, [content]).equals(table)

    assert_read_as_pyarrows_own(content, table, tmp_path)


@pytest.mark.parametrize("seed", seeds(8))
def test_a_few_ids_in_16_bits_give_the_same_bytes(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    starts = np.append(0, rng.choice([0, 1, 64, 700], 30).cumsum())
    ids = rng.integers(2**16 - rng.choice([1, 300, 2**16]), 2**16, starts[-1], np.int32)
    plain, compact = (
        pa.table({"input_ids": pa.ListArray.from_arrays(starts, values)})
        for values in (ids, ids.astype(np.int16))
    )
    assert compact.schema == SINK.compact_schema(plain.schema, np.dtype(np.int16))
    monkeypatch.setattr(writer, "PAGE_BYTES", 5000)
    assert written(SINK, compact, schema=plain.schema) == written(SINK, plain)


def packed_tables(ids, row_starts):
    """With ids in 32 bits and `position_ids`, and compact."""
    lengths = np.diff(row_starts)
    positions = np.arange(len(ids)) - np.repeat(row_starts[:-1], lengths)
    plain = pa.table(
        {
            "input_ids": pa.ListArray.from_arrays(row_starts, ids.astype(np.int32)),
            "position_ids": pa.ListArray.from_arrays(row_starts, positions.astype(np.int32)),
            "seq_lengths": pa.array(lengths[:, None].tolist(), pa.list_(pa.int32())),
        }
    )
    short_ids = pa.ListArray.from_arrays(row_starts, ids.astype(np.int16))
    return plain, pa.table({"input_ids": short_ids, "seq_lengths": plain["seq_lengths"]})


@pytest.mark.parametrize("page_bytes", [writer.PAGE_BYTES, writer.LARGE_PAGE_BYTES])
@pytest.mark.parametrize("last_rows", [[], [0], [1], [0, 7, 0]])
def test_many_varied_ids_in_16_bits_are_written_as_they_are(
    last_rows, page_bytes, tmp_path, monkeypatch
):
    """With the smaller pages, the last rows are a page of their own."""
    monkeypatch.setattr(writer, "LARGE_PAGE_BYTES", page_bytes)
    starts = np.cumsum([0, 300_001, 300_002, *last_rows])
    ids = np.random.default_rng(0).integers(0, 2**16, starts[-1])
    plain, compact = packed_tables(ids, starts)
    (content,) = written(SINK, compact, schema=plain.schema)
    assert ids[: starts[2]].astype("<u2").tobytes() in content
    assert [content] == written(SINK, compact, [1], plain.schema)

    assert_read_as_pyarrows_own(content, plain, tmp_path)
    quickly_read = SINK.read_ids([io.BytesIO(content)], np.dtype(np.int32))
    assert pa.chunked_array(quickly_read).equals(plain["input_ids"])


@pytest.mark.parametrize("case", ["half padding", "a few distinct ids"])
def test_ids_in_16_bits_take_no_room_that_can_be_saved(case):
    ids = np.random.default_rng(0).integers(0, 2**16, (200, 2048))
    if case == "half padding":
        ids[:, 1024:] = 0
    else:
        ids |= 0xFF00
    plain, compact = packed_tables(ids.ravel(), np.arange(201) * 2048)
    (of_compact,), (of_plain,) = written(SINK, compact, schema=plain.schema), written(SINK, plain)
    for name in compact.schema.names:  # Positions that are left out have another encoding.
        column = plain.schema.names.index(name)
        assert stored_chunk(of_compact, column) == stored_chunk(of_plain, column)
    assert read_back(SINK, [of_compact]).equals(plain)


def stored_chunk(content, column):
    chunk = pq.read_metadata(io.BytesIO(content)).row_group(0).column(column)
    return content[chunk.dictionary_page_offset :][: chunk.total_compressed_size]


@pytest.mark.parametrize("seed", seeds(8))
def test_every_reader_gets_the_positions_that_were_left_out(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    rows = []
    for _ in range(40):
        sequences = rng.choices([1, 2, 127, 128, 129, 255, 256, 1000, 4300], k=rng.randrange(4))
        sequences += rng.choices([[], [65_535, 1], [65_536, 1]], [20, 1, 1])[0]
        positions = [at for length in sequences for at in range(length)]
        positions += [0] * rng.choice([0, 0, 1, 300])
        rows.append({"input_ids": positions, "position_ids": positions, "seq_lengths": sequences})
    schema = pa.schema({name: pa.list_(pa.int32()) for name in rows[0]})
    plain = pa.Table.from_pylist(rows, schema)
    compact = pa.Table.from_pylist(rows, SINK.compact_schema(schema, np.dtype(np.int32)))
    assert "position_ids" not in compact.schema.names
    monkeypatch.setattr(writer, "PAGE_BYTES", rng.choice([1, 5000, 10**7]))
    contents = written(SINK, compact, random_cuts(rng, len(rows)), schema)
    assert contents == written(SINK, compact, schema=schema)
    assert read_back(SINK, contents).equals(plain)
    assert_read_as_pyarrows_own(*contents, plain, tmp_path)


def test_a_vocabulary_that_needs_more_than_16_bits(tmp_path):
    ids = np.random.default_rng(0).permutation(140_000).astype(np.int32)
    table = pa.table({"input_ids": pa.ListArray.from_arrays([0, 70_000, 140_000], ids)})
    (tmp_path / "part.parquet").write_bytes(*written(SINK, table))
    for read in READERS.values():
        assert read(tmp_path / "part.parquet").cast(table.schema).equals(table)


def test_a_part_with_no_rows_keeps_its_schema():
    table = random_table(1)[:0]
    assert pq.read_table(io.BytesIO(*written(SINK, table))).equals(table)


def test_the_checksums_cover_every_column():
    (content,) = written(SINK, random_table(3))
    group = pq.read_metadata(io.BytesIO(content)).row_group(0)
    for column in map(group.column, range(group.num_columns)):
        start = column.dictionary_page_offset or column.data_page_offset
        damaged = bytearray(content)
        damaged[start + column.total_compressed_size - 1] ^= 1
        with pytest.raises(OSError, match="checksum"):
            read_back(SINK, [damaged])


def test_kept_columns_keep_their_statistics_and_bound_the_row_group(monkeypatch):
    monkeypatch.setattr(writer, "ROW_GROUP_BYTES", 1)
    ids = pa.array([[1]] * 3, pa.list_(pa.int32()))
    table = pa.table({"input_ids": ids, "id": [7, 8, 9], "text": ["x" * writer.PAGE_BYTES] * 3})
    metadata = pq.read_metadata(io.BytesIO(*written(SINK, table)))
    assert [metadata.row_group(i).column(1).statistics.max for i in range(3)] == [7, 8, 9]


def test_a_column_that_parquet_cannot_store():
    with pytest.raises(UsageError, match="cannot store the column 'nothing'"):
        SINK.check(pa.schema({"nothing": pa.struct([])}))


def test_thrift_writes_a_footer_as_pyarrow_does():
    footer = io.BytesIO()
    pq.write_table(random_table(2), footer)
    content = footer.getvalue()
    encoded = content[-8 - int.from_bytes(content[-8:-4], "little") : -8]
    again = thrift.encode(thrift.decode(encoded))
    rewritten = pq.read_metadata(io.BytesIO(content.replace(encoded, again)))
    assert len(again) == len(encoded)
    assert rewritten.equals(pq.read_metadata(footer))


@needs_shared
@pytest.mark.parametrize("columns", [None, ["input_ids"]])
@pytest.mark.parametrize("corpus", ["prose", "code", "multilingual", "short rows"])
def test_parts_are_no_larger_than_those_of_datasets(corpus, columns):
    file = pq.ParquetFile(SHARED / "corpus" / f"{corpus.replace('short rows', 'prose')}.parquet")
    texts = next(file.iter_batches(100, columns=["text"]))["text"].to_pylist()
    if corpus == "short rows":
        texts = [text[at : at + 140] for text in texts for at in range(0, len(text), 140)]
    gpt2 = Tokenizer(read_tokenizer(SHARED / "tokenizers/models/gpt2.json.gz"))
    table = pa.Table.from_batches(shape(gpt2, texts, columns=columns).batches)
    theirs = io.BytesIO()
    datasets.Dataset(table).to_parquet(theirs)
    assert len(*written(SINK, table)) <= len(theirs.getvalue())


@pytest.mark.parametrize("seed", seeds(48))
def test_a_checked_read_gives_the_columns_that_were_written(seed, monkeypatch):
    rng, table = random.Random(seed), random_table(seed)
    if "input_ids" not in table.column_names:
        table = random_table(seed, share_of_columns=1)
    monkeypatch.setattr(writer, "PAGE_BYTES", rng.choice([1, 2000, 50_000, 10**7]))
    monkeypatch.setattr(writer, "ROW_GROUP_BYTES", rng.choice([1, 100_000, 10**8]))
    monkeypatch.setattr(reader, "BATCH_BYTES", rng.choice([1, 20_000, 10**7]))
    monkeypatch.setattr(parquet, "_READ_BYTES", rng.choice([1, 9000, 10**7]))
    per_row = [name for name in table.column_names if name in KEPT]
    others = [name for name in table.column_names if name not in (*per_row, "input_ids")]
    files = [io.BytesIO(*written(SINK, table))]

    batches = SINK.read_checked(files, ["input_ids", *others], per_row, np.dtype(np.int32))
    assert pa.Table.from_batches(batches).select(table.column_names).equals(table)


def test_a_checked_read_leaves_a_column_that_pyarrow_wrote_to_pyarrow(monkeypatch):
    """Which columns are ours may differ from release to release."""
    table = random_table(3, share_of_columns=1).select(["input_ids", "token_type_ids"])
    monkeypatch.setattr(writer, "has_own_encoding", lambda field: field.name == "input_ids")
    files = [io.BytesIO(*written(SINK, table))]
    batches = SINK.read_checked(files, table.column_names, [], np.dtype(np.int32))
    assert pa.Table.from_batches(batches).equals(table)


@pytest.mark.parametrize("id_type", [np.int16, np.int32])
@pytest.mark.parametrize("seed", seeds(16))
def test_the_quick_readers_give_the_ids_that_were_written(seed, id_type, monkeypatch):
    monkeypatch.setattr(writer, "PAGE_BYTES", [300, 30_000][seed // 4 % 2])
    monkeypatch.setattr(writer, "ROW_GROUP_BYTES", 90_000)
    table = random_table(seed)
    if "input_ids" not in table.column_names:
        table = table.append_column("input_ids", pa.array([[]] * len(table), pa.list_(pa.int32())))
    sink, rows = sink_for("parquet"), table["input_ids"].to_pylist()
    files = [io.BytesIO(*written(sink, table))]

    found = [ids for some in sink.read_ids(files, np.dtype(id_type)) for ids in some.to_pylist()]
    assert found == [np.array(ids, np.int32).astype(id_type).tolist() for ids in rows]
    lengths, last_ids = map(np.concatenate, zip(*sink.read_row_ends(files), strict=True))
    assert lengths.tolist() == list(map(len, rows))
    assert last_ids.tolist() == [ids[-1] for ids in rows if ids]
