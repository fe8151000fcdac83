"""Joins our columns and pyarrow's into row groups, and writes the footer."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tokshard.base.parquet import thrift
from tokshard.base.parquet.layout import MAGIC, ColumnChunk, ColumnMetaData, FileMetaData, RowGroup
from tokshard.output.formats.parquet.chunks import read_footer
from tokshard.output.formats.parquet.pages import (
    ColumnWriter,
    EncodedColumn,
    has_own_encoding,
    left_uncompressed,
)
from tokshard.output.formats.rebatch import Slices, rebatch

# All are in bytes of Arrow data, of which a token with the default columns takes 13.
PAGE_BYTES = 4 << 20
ROW_GROUP_BYTES = 64 << 20
LARGE_PAGE_BYTES = 16 << 20
"""For packed rows with ids in 16 bits. So little is done for each of their tokens that, with
smaller pages, Python would take much of the time."""

_PAGE_OFFSETS = (ColumnMetaData.DATA_PAGE_OFFSET, ColumnMetaData.DICTIONARY_PAGE_OFFSET)


def write_parquet(batches: Iterable[pa.RecordBatch], schema: pa.Schema, file: BinaryIO) -> None:
    file.write(MAGIC)
    position, row_groups = len(MAGIC), []
    pages = _pages(batches, schema)
    for first in pages:
        row_groups.append(
            _write_row_group(*_encode_row_group(first, pages, schema), file, position)
        )
        position += row_groups[-1][RowGroup.COMPRESSED_SIZE]

    footer = _empty_footer(schema.serialize().to_pybytes()).copy()
    footer[FileMetaData.NUM_ROWS] = sum(group[RowGroup.NUM_ROWS] for group in row_groups)
    footer[FileMetaData.ROW_GROUPS] = row_groups
    footer[FileMetaData.CREATED_BY] = b"tokshard version 1"
    encoded = thrift.encode(footer)
    file.write(encoded + len(encoded).to_bytes(4, "little") + MAGIC)


def _pages(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[Slices]:
    first = list(islice(rest := iter(batches), 1))
    size = LARGE_PAGE_BYTES if first and _is_packed_in_16_bits(first[0], schema) else PAGE_BYTES
    return rebatch(chain(first, rest), schema, size)


def _is_packed_in_16_bits(batch: pa.RecordBatch, schema: pa.Schema) -> bool:
    lacks_positions = batch.num_columns < len(schema)
    return bool(lacks_positions and pa.types.is_int16(batch["input_ids"].type.value_type))


@lru_cache(maxsize=4)
def _empty_footer(schema: bytes) -> thrift.Struct:
    """An empty file from pyarrow supplies the schema, in Parquet's terms and in Arrow's."""
    empty = write_with_pyarrow(pa.ipc.read_schema(pa.py_buffer(schema)), [])
    return thrift.encoded(read_footer(pa.BufferReader(empty)))


def write_with_pyarrow(schema: pa.Schema, slices: list[pa.RecordBatch]) -> pa.Buffer:
    """A whole Parquet file in memory, with these rows as its one row group."""
    out = pa.BufferOutputStream()
    with pq.ParquetWriter(out, schema, compression="zstd", write_page_checksum=True) as writer:
        if slices:
            rows = pa.concat_batches(slices)
            writer.write_batch(rows, row_group_size=len(rows))
    return out.getvalue()


def _encode_row_group(
    first: Slices, following: Iterator[Slices], schema: pa.Schema
) -> tuple[list[EncodedColumn], int]:
    """Takes pages until the row group is full. Gives its columns and its number of rows."""
    plain = left_uncompressed(first.slices, schema.names)
    ours = {
        field.name: ColumnWriter(field, compress=field.name not in plain)
        for field in schema
        if has_own_encoding(field)
    }
    others = [name for name in schema.names if name not in ours]
    other_slices: list[pa.RecordBatch] = []
    size = rows = 0
    for page in chain([first], following):
        for writer in ours.values():
            writer.add_page(page.slices)
        if others:
            other_slices += [batch.select(others) for batch in page.slices]
        rows += sum(map(len, page.slices))
        size += page.size
        if size >= ROW_GROUP_BYTES:
            break
    columns = [writer.finish() for writer in ours.values()]
    if others:
        columns += _columns_of(write_with_pyarrow(other_slices[0].schema, other_slices))
    columns.sort(key=lambda c: schema.names.index(c.metadata[ColumnMetaData.PATH][0].decode()))
    return columns, rows


def _write_row_group(
    columns: list[EncodedColumn], rows: int, file: BinaryIO, position: int
) -> thrift.Struct:
    start, listed = position, []
    for column in columns:
        for data in column.data:
            file.write(data)
        listed.append(
            {ColumnChunk.FILE_OFFSET: 0, ColumnChunk.META_DATA: _moved(column.metadata, position)}
        )
        position += column.metadata[ColumnMetaData.COMPRESSED_SIZE]
    uncompressed_size = sum(column.metadata[ColumnMetaData.UNCOMPRESSED_SIZE] for column in columns)
    return {
        RowGroup.COLUMNS: listed,
        RowGroup.UNCOMPRESSED_SIZE: uncompressed_size,
        RowGroup.NUM_ROWS: rows,
        RowGroup.FILE_OFFSET: start,
        RowGroup.COMPRESSED_SIZE: position - start,
    }


def _columns_of(file: pa.Buffer) -> Iterator[EncodedColumn]:
    """Lifts the columns out of a file with one row group. Their pages can be moved as they are."""
    (group,) = read_footer(pa.BufferReader(file))[FileMetaData.ROW_GROUPS]
    for column in group[RowGroup.COLUMNS]:
        # The fields after the statistics are optional, and some point into the file.
        fields = column[ColumnChunk.META_DATA].items()
        metadata = {key: value for key, value in fields if key <= ColumnMetaData.STATISTICS}
        start = min(metadata[key] for key in _PAGE_OFFSETS if key in metadata)
        data = file.slice(start, metadata[ColumnMetaData.COMPRESSED_SIZE])
        yield EncodedColumn([data], _moved(metadata, -start))


def _moved(metadata: thrift.Struct, distance: int) -> thrift.Struct:
    return metadata | {key: metadata[key] + distance for key in _PAGE_OFFSETS if key in metadata}
