"""A field inside a column, and a partition folder, wherever a column can be named."""

import json

import datasets
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokshard
from support.inputs import load, written
from tokshard.errors import UsageError

ROWS = [
    {"pair": {"en": "red", "de": "rot"}, "meta": {"site": {"url": "u"}, "n": 1}, "meta.n": 7},
    {"pair": {"en": None, "de": "x"}, "meta": {"site": None, "n": 2}, "meta.n": 8},
    {"pair": None, "meta": None, "meta.n": 9},
]


def saved_as(form, folder):
    table = pa.Table.from_pylist(ROWS)
    if form == "parquet":
        pq.write_table(table, path := folder / "a.parquet")
    elif form == "arrow":
        with pa.ipc.new_file(path := folder / "a.arrow", table.schema) as file:
            file.write_table(table)
    elif form == "json":
        path = written(folder, "a.jsonl", "\n".join(map(json.dumps, ROWS)))
    else:
        makers = {"table": pa.table, "polars": pl.from_arrow, "pandas": pa.Table.to_pandas}
        return (makers | {"dataset": datasets.Dataset, "lazy": pl.LazyFrame})[form](table)
    return path


@pytest.mark.parametrize(
    "form", ["parquet", "arrow", "json", "table", "polars", "lazy", "pandas", "dataset"]
)
def test_a_field_is_a_column_and_an_exact_name_wins(tmp_path, form):
    input, scratch = saved_as(form, tmp_path), str(tmp_path / "scratch")
    loaded = load(
        input, scratch=scratch, text_column="Pair.EN", keep="meta.site.url,meta.n,pair.de"
    )
    assert loaded.texts == ["red", None, None]
    assert [loaded.column(name) for name in loaded.kept.names] == [
        ["u", None, None],
        [7, 8, 9],
        ["rot", "x", None],
    ]
    with pytest.raises(UsageError, match=r"no column 'pair.fr'.*'pair"):
        load(input, scratch=scratch, text_column="pair.fr")


def test_only_the_leaves_that_are_needed_are_read(tmp_path):
    path = saved_as("parquet", tmp_path)
    unneeded = pq.read_metadata(path).row_group(0).column(1)
    assert unneeded.path_in_schema == "pair.de"
    with open(path, "r+b") as file:
        file.seek(unneeded.dictionary_page_offset)
        file.write(b"\xff" * unneeded.total_compressed_size)
    assert load(path, text_column="pair.en").texts == ["red", None, None]


def test_a_missing_value_of_pandas_is_null_and_other_columns_may_hold_anything(tmp_path):
    frame = pd.DataFrame({"text": ["a", float("nan"), None], 0: [object()] * 3}, index=[5, 3, 1])
    assert load(frame, scratch=str(tmp_path)).texts == ["a", None, None]
    with pytest.raises(UsageError, match="a Series cannot be an input"):
        load(frame["text"], scratch=str(tmp_path))


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "a.csv", "a.txt"])
def test_a_partition_folder_is_a_column(tmp_path, name):
    for folder in ("lang=en/year=2020", "lang=a%2Fb/year=__HIVE_DEFAULT_PARTITION__"):
        contents = {"a.jsonl": '{"text": "red"}', "a.csv": "text\nred\n", "a.txt": "red"}
        path = written(tmp_path, f"{folder}/{name}", contents.get(name, ""))
        if name == "a.parquet":
            pq.write_table(pa.table({"text": ["red"]}), path)
    loaded = load(tmp_path, keep="lang,year")
    assert (loaded.column("lang"), loaded.column("year")) == (["a/b", "en"], [None, "2020"])


def test_a_files_own_column_wins_and_a_move_to_another_partition_is_a_change(space):
    space.add("lang=en/a", shards=1)
    space.add("lang=de/b", shards=1, lang=["fi"] * 4)

    def languages(shards_run):
        assert space.run("--keep", "lang").json["shards_run"] == shards_run
        return sorted(set(pq.read_table(space.out / "data")["lang"].to_pylist()))

    assert languages(2) == ["en", "fi"]
    (space.corpus / "lang=en").rename(space.corpus / "lang=sv")
    (space.corpus / "lang=de").rename(space.corpus / "lang=no")
    assert languages(1) == ["fi", "sv"]


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_a_kept_class_label_stays_one(space, format):
    def labelled(names):
        features = datasets.Features(
            {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=names)}
        )
        return datasets.Dataset.from_dict({"text": ["red", "fox"], "label": [1, 0]}, features)

    def label_of(*inputs):
        job = tokshard.Job(
            inputs=inputs,
            tokenizer=space.tokenizer,
            output=space.out,
            keep="label",
            format=format,
            restart=True,
        )
        warnings = tokshard.run(job).warnings
        return datasets.load_dataset(str(space.out), split="train").features["label"], warnings

    labelled(["bad", "good"]).to_parquet(space.corpus / "a.parquet")
    assert label_of(space.corpus) == (datasets.ClassLabel(names=["bad", "good"]), [])
    assert label_of(labelled(["no", "yes"]))[0] == datasets.ClassLabel(names=["no", "yes"])
    tokshard.mix(tokshard.Mix(sources=space.out, output=space.root / "set"))
    assert tokshard.load(space.root / "set").features["label"].names == ["no", "yes"]
    with pytest.raises(tokshard.UsageError, match="different class names"):
        label_of(space.corpus, labelled(["good", "bad"]))
