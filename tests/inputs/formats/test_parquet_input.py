import random
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.inputs import TEXTS, job_for, load, reader_for, surveys_of
from tokshard.errors import DataError, UsageError


def parquet(path, columns, **options):
    pq.write_table(pa.table(columns), path, **options)
    return path


def test_row_groups_are_gathered_into_shards(tmp_path):
    texts = [f"{index:04}" * 250 for index in range(1000)]
    path = parquet(tmp_path / "a.parquet", {"text": texts}, row_group_size=50)
    loaded = load(path, shard_size="200kB")
    assert [shard.extent.first_row for shard in loaded.shards] == [0, 200, 400, 600, 800]
    assert loaded.texts == texts
    assert loaded.rows == list(range(1000))


def test_repeated_text_counts_in_full_though_a_dictionary_stores_it_once(tmp_path):
    path = parquet(tmp_path / "a.parquet", {"text": ["x" * 1000] * 1000}, row_group_size=100)
    assert len(load(path, shard_size="200kB").shards) == 5


def test_empty_row_groups_and_files_give_no_rows(tmp_path):
    table = pa.table({"text": TEXTS})
    with pq.ParquetWriter(tmp_path / "a.parquet", table.schema) as writer:
        for piece in (table[:0], table[:3], table[:0], table[3:], table[:0]):
            writer.write_table(piece)
    pq.write_table(table[:0], tmp_path / "b.parquet")
    assert load(tmp_path).texts == load(tmp_path, shard_size=1).texts == TEXTS


def test_a_pair_and_columns_in_another_case(tmp_path):
    path = parquet(tmp_path / "a.parquet", {" Query ": ["q"], "ANSWER": ["a"], "n.b": [1]})
    loaded = load(path, text_column="query", pair_column="answer", keep="n.b")
    assert (loaded.texts, loaded.batches[0].columns["answer"].to_pylist()) == (["q"], ["a"])
    assert loaded.column("n.b") == [1]


def test_the_exact_name_wins_and_a_doubtful_one_is_refused(tmp_path):
    path = parquet(tmp_path / "a.parquet", {"Text": ["a"], "TEXT": ["b"]})
    assert load(path, text_column="TEXT").texts == ["b"]
    with pytest.raises(UsageError, match="several columns that 'text' could mean: 'Text', 'TEXT'"):
        load(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"no column 'text'. Its columns: 'id', 'body'.*--text-column"),
        ({"text_column": "body", "keep": "url"}, r"no column 'url'.*--keep"),
        ({"text_column": "id"}, r"'id' holds int64, not text. Its text columns: 'body'"),
    ],
)
def test_a_wrong_column_lists_those_that_exist(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        load(parquet(tmp_path / "a.parquet", {"id": [1], "body": ["a"]}), **options)


def test_a_flipped_bit_is_caught_by_the_page_checksum(tmp_path):
    options = {"compression": None, "write_page_checksum": True, "write_statistics": False}
    path = parquet(tmp_path / "a.parquet", {"text": ["good words"]}, **options)
    path.write_bytes(path.read_bytes().replace(b"good", b"food"))
    with pytest.raises(DataError, match=r"a\.parquet is damaged.*checksum"):
        load(path)


def test_memory_does_not_follow_the_row_group(tmp_path):
    noise = random.Random(0).randbytes(40_000_000).hex()
    texts = ["short"] * 50_000 + [noise[at : at + 20_000] for at in range(0, len(noise), 20_000)]
    options = {"compression": None, "use_dictionary": False, "write_batch_size": 32}
    job = job_for(parquet(tmp_path / "a.parquet", {"text": texts}, **options))
    shards = surveys_of(job)[0].shards
    before, count = pa.total_allocated_bytes(), 0
    reader = reader_for(job)
    for rows in (rows for shard in shards for rows in reader.read([shard], print)):
        count += len(rows.columns["text"])
        assert rows.columns["text"].nbytes < 2_200_000
        assert pa.total_allocated_bytes() - before < 25_000_000
    assert count == len(texts)


@pytest.mark.parametrize("stored", ["plain", "dictionary pages", "dictionary type"])
def test_long_rows_after_short_ones_are_read_a_few_at_a_time(tmp_path, stored):
    texts = pa.array(["a"] * 341 + ["word " * 500_000] * 100)
    column = texts.dictionary_encode() if stored == "dictionary type" else texts
    options = {"use_dictionary": stored != "plain", "write_batch_size": 1, "compression": "zstd"}
    job = job_for(parquet(tmp_path / "a.parquet", {"text": column}, **options))
    del texts, column
    before, count = pa.total_allocated_bytes(), 0
    reader = reader_for(job)
    for shard in surveys_of(job)[0].shards:
        for rows in reader.read([shard], print):
            count += len(rows.columns["text"])
            assert pa.total_allocated_bytes() - before < 80_000_000
    assert count == 441


def test_reading_imports_nothing_heavy(tmp_path):
    path = parquet(tmp_path / "a.parquet", {"text": TEXTS, "id": range(11)}, row_group_size=4)
    script = f"""
import sys
from tokshard.inputs import discovery, kept, reading
from tokshard import Job
from tokshard.examples import kind_of
job = Job(inputs={str(path)!r}, tokenizer="t", output="o", keep="id")
wanted = kind_of(job).wanted()
survey = reading.survey_input(next(iter(discovery.discover(job, wanted))), job, wanted)
reader = reading.Reader(job, wanted, kept.kept_schema([survey]))
assert list(reader.read([survey.shards[0]], print))
print(*{{"pandas", "fsspec", "datasets", "pyarrow.compute", "urllib.request"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


def test_a_file_with_no_columns_has_no_rows(tmp_path):
    pq.write_table(pa.table({}), tmp_path / "a.parquet")
    parquet(tmp_path / "b.parquet", {"text": ["b"], "id": [1]})
    assert load(tmp_path, keep="id").column("id") == [1]
