"""Inputs that are Python objects. Their rows are copied to a file, which is then like any other.

Only iterating a dataset honours its filters, shuffles and transforms. And since the copy is
fingerprinted, a rerun reuses shards exactly when the rows come out the same.
"""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any, BinaryIO, cast

import pyarrow as pa

from tokshard.base.logs import warn
from tokshard.base.wording import describe
from tokshard.errors import DataError, UsageError
from tokshard.inputs.columns import Columns, divisions, matches
from tokshard.inputs.features import class_labels, with_features
from tokshard.inputs.formats.base import BATCH_ROWS, CAUTIOUS_ROWS, direct
from tokshard.inputs.kept import plain_type
from tokshard.inputs.splits import Input, choose_splits
from tokshard.inputs.wanted import Wanted
from tokshard.options.job import RowOptions
from tokshard.options.values import library_of
from tokshard.storage.base import FileInfo, Listed
from tokshard.storage.folder import checksum_of


def spool(
    rows: Any, name: str, options: RowOptions, wanted: list[Wanted], scratch: str
) -> Iterator[Input]:
    """`rows` is an object of `datasets`, or a table of pandas, polars or Arrow."""
    if isinstance(rows, dict):
        splits = {str(split): each for split, each in rows.items()}
        for split in choose_splits([*splits], options, name):
            copies = spool(splits[split], f"{name}/{split}", options, wanted, scratch)
            yield from (each._replace(split=split) for each in copies)
        return
    write = _write_dataset if library_of(rows) == "datasets" else _write_table
    try:
        os.makedirs(scratch, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as file:
            write(rows, Columns(options, wanted, name), options, file)
            digest, size = checksum_of(cast(BinaryIO, file)), file.tell()
        # Named by content, so that ranks that share `scratch` agree on what each file holds.
        path = os.path.join(os.path.abspath(scratch), digest)
        os.replace(file.name, path)
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise DataError(f"cannot copy {name} to {scratch}: {describe(error)}.") from error
    yield Input(Listed(name, FileInfo(name, size, path, checksum=digest, location=path)))


def _write_table(table: Any, columns: Columns, options: RowOptions, file: IO[bytes]) -> None:
    if library_of(table) == "polars" and hasattr(table, "collect"):
        table = table.collect()
    if library_of(table) == "pandas" and hasattr(table, "columns"):
        # Other columns may hold objects that Arrow has no type for.
        table = table.rename(columns=str)
        table = pa.Table.from_pandas(
            table[_holders(columns, table.columns) or [*table]], None, False
        )
    try:
        reader = pa.RecordBatchReader.from_stream(table)
    except (TypeError, pa.ArrowInvalid):
        raise UsageError(f"a {type(table).__name__} cannot be an input. Pass a table.") from None
    schema = _schema(reader.schema, columns, options)
    schema = pa.schema({field.name: plain_type(field.type) for field in schema}, schema.metadata)
    chunks = (
        pa.table(
            [direct(batch[name][start : start + BATCH_ROWS]) for name in schema.names], schema.names
        )
        for batch in reader
        for start in range(0, batch.num_rows, BATCH_ROWS)
    )
    _write_arrow(chunks, schema, options, file)


def _write_dataset(dataset: Any, columns: Columns, options: RowOptions, file: IO[bytes]) -> None:
    import datasets

    if isinstance(dataset, datasets.IterableDataset):
        warn(
            f"{columns.file} is an IterableDataset, which cannot be resumed part-way: every run "
            "first copies all of it, and reuses finished shards only if the rows come out the same."
        )
        dataset = dataset.with_format(None)
    elif not isinstance(dataset, datasets.Dataset):
        raise UsageError(f"a {type(dataset).__name__} cannot be an input. Pass the dataset itself.")
    # With a transform, or no features, only the rows themselves tell what the columns are.
    transformed = isinstance(dataset, datasets.Dataset) and dataset.format["type"] == "custom"
    if dataset.features is None or transformed:
        _write_json(dataset, columns, file)
    else:
        schema = _schema(dataset.features.arrow_schema, columns, options)
        _write_arrow(_chunks(dataset.select_columns(schema.names)), schema, options, file)


def _schema(whole: pa.Schema, columns: Columns, options: RowOptions) -> pa.Schema:
    """The columns that hold what is wanted."""
    found = columns.find(whole)
    names = dict.fromkeys(each.path[0] for each in found.values())
    labelled = (each for w, each in found.items() if w.name in options.keep or w.holds_classes)
    paths = {each.path[0]: each.path[:1] for each in labelled}
    return with_features(pa.schema(map(whole.field, names)), class_labels(whole, paths))


def _holders(columns: Columns, present: Iterable[str]) -> list[str]:
    """The `present` columns that are wanted, or that may hold a wanted field."""
    names = [
        n for w in columns.wanted for n in (w.name, *(outer for outer, _ in divisions(w.name)))
    ]
    return list(dict.fromkeys(each for name in names for each in matches(name, present)))


def _write_arrow(
    chunks: Iterable[pa.Table], schema: pa.Schema, options: RowOptions, file: IO[bytes]
) -> None:
    # Small batches, since shards are cut only between them.
    most_bytes = options.shard_bytes(0) // 4 + 1
    with pa.ipc.new_stream(file, schema) as writer:
        for table in chunks:
            table = table.select(schema.names).cast(schema).combine_chunks()
            writer.write_table(table, max(len(table) * most_bytes // max(table.nbytes, 1), 1))


def _chunks(dataset: Any) -> Iterator[pa.Table]:
    import datasets

    if isinstance(dataset, datasets.Dataset):
        yield from dataset.with_format("arrow").iter(CAUTIOUS_ROWS)
        return
    # In the Arrow format, an iterable types each mapped row by itself, and so fails on a null.
    features = dataset.features
    schema = pa.schema({field.name: plain_type(field.type) for field in features.arrow_schema})
    for batch in dataset.decode(False).iter(CAUTIOUS_ROWS):
        for name, feature in features.items():
            if not isinstance(feature, datasets.Value):
                batch[name] = features.encode_column(batch[name], name)
        yield pa.table(batch, schema)


def _write_json(dataset: Any, columns: Columns, file: IO[bytes]) -> None:
    def plain(value: Any) -> Any:
        if isinstance(value, bytes):
            return value.decode("utf-8", "surrogateescape")
        return value.tolist() if hasattr(value, "tolist") else str(value)

    for index, row in enumerate(dataset):
        # The first row lists the other keys too, for the message about a wrong column.
        copy = dict.fromkeys(row) if index == 0 else {}
        copy |= {key: row[key] for key in _holders(columns, row)}
        file.write(json.dumps(copy, default=plain).encode() + b"\n")
