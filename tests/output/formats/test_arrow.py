import random

import datasets
import pyarrow as pa
import pytest

from support.effort import seeds
from support.parts import random_table, read_back, written
from support.shaped import random_cuts
from tokshard.output.formats import arrow, sink_for

SINK = sink_for("arrow")


@pytest.mark.parametrize("seed", seeds(12))
def test_rows_come_back_and_the_bytes_ignore_the_batching(seed, monkeypatch):
    rng, table = random.Random(seed), random_table(seed)
    monkeypatch.setattr(arrow, "_BATCH_BYTES", rng.choice([1, 5000, 10**7]))
    contents = written(SINK, table, random_cuts(rng, len(table)))
    assert contents == written(SINK, table)
    assert pa.ipc.open_stream(*contents).read_all().equals(table)
    last = table.column_names[-1:]
    assert read_back(SINK, contents, last).equals(table.select(last))


def test_datasets_maps_a_part_without_converting_it(tmp_path):
    table = random_table(3)
    path = tmp_path / "part.arrow"
    path.write_bytes(*written(SINK, table))
    dataset = datasets.Dataset.from_file(str(path))
    assert dataset.data.table.equals(table)
    assert isinstance(dataset.data, datasets.table.MemoryMappedTable)
    assert "cast" not in [name for name, *_ in dataset.data.replays]
