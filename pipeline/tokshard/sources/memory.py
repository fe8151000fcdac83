"""Objects of `datasets`. Their rows are copied to a file, which is then an input like any other.

Only iterating one honours its filters, shuffles and transforms. And since the copy is
fingerprinted, a rerun reuses shards exactly when the rows come out the same.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from typing import IO, Any, BinaryIO, cast

import datasets
import pyarrow as pa

from tokshard.errors import DataError, UsageError
from tokshard.messages.logs import warn
from tokshard.messages.wording import describe
from tokshard.options.job import RowOptions
from tokshard.sources import columns
from tokshard.sources.formats.base import CAUTIOUS_ROWS
from tokshard.sources.kept import plain_type
from tokshard.sources.splits import choose_splits
from tokshard.storage.base import FileInfo
from tokshard.storage.folder import checksum_of


def spool(dataset: Any, name: str, options: RowOptions, scratch: str) -> Iterator[FileInfo]:
    if isinstance(dataset, datasets.DatasetDict | datasets.IterableDatasetDict):
        splits = {str(split): each for split, each in dataset.items()}
        for split in choose_splits([*splits], options, name):
            yield from spool(splits[split], f"{name}/{split}", options, scratch)
        return
    if isinstance(dataset, datasets.IterableDataset):
        warn(
            f"{name} is an IterableDataset, which cannot be resumed part-way: every run first "
            "copies all of it, and reuses finished shards only if the rows come out the same."
        )
    elif not isinstance(dataset, datasets.Dataset):
        raise UsageError(f"a {type(dataset).__name__} cannot be an input. Pass the dataset itself.")
    try:
        yield _copy(dataset, name, options, scratch)
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise DataError(f"cannot copy {name} to {scratch}: {describe(error)}.") from error


def _copy(dataset: Any, name: str, options: RowOptions, scratch: str) -> FileInfo:
    # With a transform, or no features, only the rows themselves tell what the columns are.
    transformed = isinstance(dataset, datasets.Dataset) and dataset.format["type"] == "custom"
    typed = dataset.features is not None and not transformed
    if isinstance(dataset, datasets.IterableDataset):
        dataset = dataset.with_format(None)
    os.makedirs(scratch, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as file:
        (_write_arrow if typed else _write_json)(dataset, name, options, file)
        digest, size = checksum_of(cast(BinaryIO, file)), file.tell()
    # Named by content, so that ranks that share `scratch` agree on what each file holds.
    path = os.path.join(os.path.abspath(scratch), digest)
    os.replace(file.name, path)
    return FileInfo(name, size, path, checksum=digest, location=path)


def _write_arrow(dataset: Any, name: str, options: RowOptions, file: IO[bytes]) -> None:
    whole = dataset.features.arrow_schema
    names = list(dict.fromkeys(columns.locate_typed(options, whole, name).values()))
    schema = pa.schema([whole.field(each) for each in names])
    # Small batches, since shards are cut only between them.
    most_bytes = options.shard_bytes(0) // 4 + 1
    with pa.ipc.new_stream(file, schema) as writer:
        for table in _tables(dataset.select_columns(names)):
            table = table.select(names).cast(schema).combine_chunks()
            writer.write_table(table, max(len(table) * most_bytes // max(table.nbytes, 1), 1))


def _tables(dataset: Any) -> Iterator[pa.Table]:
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


def _write_json(dataset: Any, name: str, options: RowOptions, file: IO[bytes]) -> None:
    def plain(value: Any) -> Any:
        if isinstance(value, bytes):
            return value.decode("utf-8", "surrogateescape")
        return value.tolist() if hasattr(value, "tolist") else str(value)

    wanted = columns.wanted_names(options)
    for index, row in enumerate(dataset):
        # The first row lists the other keys too, for the message about a wrong column.
        copy = dict.fromkeys(row) if index == 0 else {}
        copy |= {key: row[key] for each in wanted for key in columns.matches(each, row)}
        file.write(json.dumps(copy, default=plain).encode() + b"\n")
