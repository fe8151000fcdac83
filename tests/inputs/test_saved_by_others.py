"""The command, on one table as the usual tools save it."""

import datasets
import duckdb
import pandas as pd
import polars as pl
import pyarrow.parquet as pq

from support.command import sentences

TEXTS = [*sentences("saved", 30), 'red, "fox"\nsees\tthe; heron', "NA", "2024-01-02", "007"]


def test_every_form_gives_the_reference_ids(space):
    folder = space.corpus / "as saved [1]"
    folder.mkdir()
    frame = pd.DataFrame({"id": range(len(TEXTS)), "Text": TEXTS})
    table = pl.from_pandas(frame)
    writers = {
        "csv": frame.to_csv,
        "CSV.GZ": lambda path: frame.to_csv(path, sep=";", encoding="utf-8-sig"),
        "tsv": lambda path: frame.to_csv(path, sep="\t", encoding="utf-16", lineterminator="\r\n"),
        "json": lambda path: frame.to_json(path, orient="records", indent=2),
        "feather": frame.to_feather,
        "ndjson": table.write_ndjson,
        "arrows": table.write_ipc_stream,
        "parquet": table.write_parquet,
        "jsonl.zst": lambda path: duckdb.from_df(frame).query(
            "t", f"copy t to '{path}' (format json)"
        ),
        "hf": datasets.Dataset.from_pandas(frame).save_to_disk,
    }
    for index, (extension, write) in enumerate(writers.items()):
        write(str(folder / f"{index}.{extension}"))

    flags = ("--shard-size", "1kB", "--workers", 2, "--keep", "id", "--max-unknown-rate", 1)
    result = space.start(*flags).result()
    assert result.code == 0, result.stderr
    assert space.ids() == space.reference_ids(TEXTS) * len(writers)
    kept = pq.read_table(space.out / "data")["id"].to_pylist()
    assert kept == [str(index) for index in range(len(TEXTS))] * len(writers)
