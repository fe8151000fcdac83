"""Encodes the pages of a token column. The per-token loops are in pipeline/kernel/columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from tokshard import _columns
from tokshard.base.arrays import flat_values, lengths_of
from tokshard.base.columns import TOKEN_COLUMNS, is_token_column
from tokshard.base.parquet import thrift
from tokshard.base.parquet.layout import (
    INT32,
    Codec,
    ColumnMetaData,
    Encoding,
    PageContent,
    PageHeader,
    PageType,
)
from tokshard.base.parquet.thrift import I32
from tokshard.errors import DataError
from tokshard.output.formats.parquet.dictionaries import Body, GrowingDictionary, IdentityDictionary

_ENCODINGS = {"dictionary": Encoding.RLE_DICTIONARY, "deltas": Encoding.DELTA_BINARY_PACKED}
_INT32_MAX = 2**31 - 1
_ZSTD = pa.Codec("zstd", 1)
_LONG_ROW_TOKENS = 256
_SAMPLE_TOKENS = 1 << 15
_ORDINARY_OFFSET_BYTES = 0.2
"""Offsets that compress to fewer bytes a token are mostly padding, and worth compressing."""


def left_uncompressed(first_page: list[pa.RecordBatch], names: list[str]) -> tuple[str, ...]:
    """zstd takes longer than all the encoding does, and we aim only to be no larger than pyarrow.

    In long rows of ordinary text, delta-coded offsets save so much that no codec is needed.
    """
    if "offset_mapping" not in names:
        # Packed rows are meant to be as quick as the default ones.
        return ("input_ids",) if "position_ids" in names else ()
    offsets = [flat_values(batch.column("offset_mapping")) for batch in first_page]
    if sum(map(len, offsets)) // 2 < _LONG_ROW_TOKENS * sum(map(len, first_page)):
        return ()
    sample = np.concatenate([values[: 2 * _SAMPLE_TOKENS] for values in offsets])
    sample = sample[: 2 * _SAMPLE_TOKENS]
    size = len(_ZSTD.compress(_columns.encode_deltas([sample])))
    ordinary = size >= _ORDINARY_OFFSET_BYTES * len(sample) / 2
    return ("input_ids", "offset_mapping") if ordinary else ()


def has_own_encoding(field: pa.Field) -> bool:
    return is_token_column(field) and TOKEN_COLUMNS[field.name].encoding is not None


@dataclass(frozen=True)
class EncodedColumn:
    """One leaf column of one row group."""

    data: Sequence[bytes | memoryview | pa.Buffer]
    metadata: thrift.Struct
    """Its ColumnMetaData, with the pages' offsets counted from the start of `data`."""


class ColumnWriter:
    """Takes a token column page by page, for one row group."""

    def __init__(self, field: pa.Field, *, compress: bool) -> None:
        self._name: str = field.name
        self._has_pairs = pa.types.is_fixed_size_list(field.type.value_type)
        self._encoding = _ENCODINGS[str(TOKEN_COLUMNS[field.name].encoding)]
        self._compress = compress
        self._dictionary: GrowingDictionary | IdentityDictionary = GrowingDictionary()
        self._pages: Body = []
        self._levels = 0
        self._uncompressed_size = 0

    def add_page(self, slices: list[pa.RecordBatch]) -> None:
        is_present = self._name in slices[0].schema.names
        lengths, encoded = self._encode(slices) if is_present else _encode_positions(slices)
        levels = int(lengths.sum()) * (1 + self._has_pairs) + int(np.count_nonzero(lengths == 0))
        self._levels += levels
        content = {
            PageContent.NUM_VALUES: I32(levels),
            PageContent.ENCODING: self._encoding,
            PageContent.DEFINITION_ENCODING: Encoding.RLE,
            PageContent.REPETITION_ENCODING: Encoding.RLE,
        }
        body = [_columns.encode_levels(lengths, self._has_pairs), *encoded]
        if max(levels, sum(map(len, body))) > _INT32_MAX // 2:
            raise DataError(
                f"a row of {lengths.max():,} tokens is too long for a Parquet page. "
                "Split it with --max-length and --overflow, or pass --format arrow."
            )
        header = {PageHeader.TYPE: PageType.DATA, PageHeader.DATA_HEADER: content}
        self._pages += self._page(header, body)

    def finish(self) -> EncodedColumn:
        uses_dictionary = self._encoding == Encoding.RLE_DICTIONARY
        dictionary = self._dictionary_page() if uses_dictionary else []
        data = [*dictionary, *self._pages]
        metadata = {
            ColumnMetaData.TYPE: INT32,
            ColumnMetaData.ENCODINGS: [Encoding.RLE, self._encoding],
            ColumnMetaData.PATH: [self._name.encode()]
            + [b"list", b"element"] * (1 + self._has_pairs),
            ColumnMetaData.CODEC: Codec.ZSTD if self._compress else Codec.UNCOMPRESSED,
            ColumnMetaData.NUM_VALUES: self._levels,
            ColumnMetaData.UNCOMPRESSED_SIZE: self._uncompressed_size,
            ColumnMetaData.COMPRESSED_SIZE: sum(map(len, data)),
            ColumnMetaData.DATA_PAGE_OFFSET: sum(map(len, dictionary)),
        }
        if uses_dictionary:
            metadata[ColumnMetaData.ENCODINGS] = [Encoding.PLAIN, Encoding.RLE, self._encoding]
            metadata[ColumnMetaData.DICTIONARY_PAGE_OFFSET] = 0
        return EncodedColumn(data, metadata)

    def _encode(self, slices: list[pa.RecordBatch]) -> tuple[NDArray[np.int32], Body]:
        """The rows' lengths, and their values as the page holds them."""
        columns = [batch.column(self._name) for batch in slices]
        lengths = np.concatenate([lengths_of(column) for column in columns])
        values = [flat_values(column) for column in columns]
        if self._encoding == Encoding.DELTA_BINARY_PACKED:
            return lengths, [_columns.encode_deltas(values)]
        if not (self._pages or self._compress) and IdentityDictionary.suits(values):
            self._dictionary = IdentityDictionary()
        return lengths, self._dictionary.encode(values)

    def _dictionary_page(self) -> Body:
        values = self._dictionary.values()
        content = {
            PageContent.NUM_VALUES: I32(len(values) // 4),
            PageContent.ENCODING: Encoding.PLAIN,
        }
        header = {PageHeader.TYPE: PageType.DICTIONARY, PageHeader.DICTIONARY_HEADER: content}
        return self._page(header, [values])

    def _page(self, header: thrift.Struct, body: Body) -> Body:
        stored = [_ZSTD.compress(b"".join(body), asbytes=True)] if self._compress else body
        size, checksum = sum(map(len, body)), 0
        for data in stored:
            checksum = crc32(data, checksum)
        header[PageHeader.UNCOMPRESSED_SIZE] = I32(size)
        header[PageHeader.COMPRESSED_SIZE] = I32(sum(map(len, stored)))
        header[PageHeader.CRC] = I32(checksum - (checksum >> 31 << 32))  # the field is signed
        encoded = thrift.encode(header)
        self._uncompressed_size += len(encoded) + size
        return [encoded, *stored]


def _encode_positions(slices: list[pa.RecordBatch]) -> tuple[NDArray[np.int32], Body]:
    """For compact batches, which have no `position_ids`."""
    lengths = np.concatenate([lengths_of(batch.column("input_ids")) for batch in slices])
    sequences = pa.concat_arrays([batch.column("seq_lengths") for batch in slices])
    encoded = _columns.encode_positions(lengths, lengths_of(sequences), flat_values(sequences))
    return lengths, [encoded]
