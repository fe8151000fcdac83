"""The numbers that parquet.thrift, in apache/parquet-format, gives to the things that we use."""

from tokshard.base.parquet.thrift import I32

MAGIC = b"PAR1"
INT32 = I32(1)


class Encoding:
    PLAIN = I32(0)
    PLAIN_DICTIONARY = I32(2)
    RLE = I32(3)
    DELTA_BINARY_PACKED = I32(5)
    RLE_DICTIONARY = I32(8)


class Codec:
    UNCOMPRESSED = I32(0)
    ZSTD = I32(6)


class PageType:
    DATA = I32(0)
    DICTIONARY = I32(2)


class PageHeader:
    TYPE = 1
    UNCOMPRESSED_SIZE = 2
    COMPRESSED_SIZE = 3
    CRC = 4
    DATA_HEADER = 5
    DICTIONARY_HEADER = 7
    DATA_HEADER_V2 = 8


class PageContent:
    """DataPageHeader. DictionaryPageHeader has the first two of its fields."""

    NUM_VALUES = 1
    ENCODING = 2
    DEFINITION_ENCODING = 3
    REPETITION_ENCODING = 4
    ENCODING_V2 = 4


class ColumnMetaData:
    TYPE = 1
    ENCODINGS = 2
    PATH = 3
    CODEC = 4
    NUM_VALUES = 5
    UNCOMPRESSED_SIZE = 6
    COMPRESSED_SIZE = 7
    DATA_PAGE_OFFSET = 9
    DICTIONARY_PAGE_OFFSET = 11
    STATISTICS = 12


class ColumnChunk:
    FILE_OFFSET = 2
    META_DATA = 3


class RowGroup:
    COLUMNS = 1
    UNCOMPRESSED_SIZE = 2
    NUM_ROWS = 3
    FILE_OFFSET = 5
    COMPRESSED_SIZE = 6


class FileMetaData:
    NUM_ROWS = 3
    ROW_GROUPS = 4
    CREATED_BY = 6
