"""Parses a block of CSV with Arrow's reader, if it is so regular that no reader could differ.

Arrow accepts misplaced quotes and counts no lines, so both are worked out here, with NumPy.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from tokshard.inputs.formats.csv_dialect import PADDING, Dialect
from tokshard.inputs.formats.records import BOM

FEWEST_BYTES = 1 << 13
"""A smaller block is parsed sooner a row at a time."""
_BYTES_GLANCED_AT = 16
_QUOTE, _CR, _LF = b'"\r\n'


class Parsed(NamedTuple):
    columns: dict[str, pa.Array]
    starts: NDArray[np.int64]
    """The line on which each row starts, from 0."""
    size: int
    lines: int
    """The bytes and the lines of the block that the rows take. An unfinished last row is left."""


def parse(block: bytes, dialect: Dialect, indices: dict[str, int]) -> Parsed | None:
    """The columns at `indices`, for a block that starts at the start of a row.

    With no `indices` it only finds the rows, some of which may have a wrong number of fields.
    """
    usual = dialect.delimiter.isascii() and not dialect.spaced and not block.startswith(BOM)
    if len(block) < FEWEST_BYTES or not usual or b"\0" in block:
        return None
    if dialect.backslashes and b"\\" in block:
        return None
    data = np.frombuffer(block, np.uint8)
    breaks = np.flatnonzero(data == _LF)
    if b"\r" in block:
        returns = np.flatnonzero(data[:-1] == _CR)
        if len(lone := returns[data[returns + 1] != _LF]):
            breaks = np.sort(np.concatenate([breaks, lone]))
    quotes = breaks[:0] if dialect.bare_quotes else np.flatnonzero(data == _QUOTE)
    last_lines = np.flatnonzero(np.searchsorted(quotes, breaks) % 2 == 0)
    if not len(last_lines) or (dialect.quotes_in_doubt and last_lines[-1] >= len(last_lines)):
        return None
    ends = breaks[last_lines] + 1
    size = int(ends[-1])
    if not _well_quoted(data, quotes[quotes < size], dialect.delimiter):
        return None

    begins = np.concatenate([[0], ends[:-1]])
    filled = (data[begins] != _LF) & (data[begins] != _CR)
    starts = np.concatenate([[0], last_lines[:-1] + 1])[filled]
    if not len(starts) or _may_hold_filler(block, begins[filled], ends[filled], dialect):
        return None
    columns = {}
    if indices:
        table = _read(pa.py_buffer(block)[:size], dialect, sorted(set(indices.values())))
        if table is None or len(table) != len(starts):
            return None
        columns = {name: table.column(str(index)).chunk(0) for name, index in indices.items()}
    return Parsed(columns, starts, size, int(last_lines[-1]) + 1)


def _well_quoted(data: NDArray[np.uint8], quotes: NDArray[np.int64], delimiter: str) -> bool:
    """Whether every quote opens a field, closes one, or is half of a doubled quote."""
    allowed = np.zeros(256, bool)
    allowed[[_QUOTE, _CR, _LF, ord(delimiter)]] = True
    before, after = data[np.maximum(quotes[0::2] - 1, 0)], data[quotes[1::2] + 1]
    return bool(allowed[before].all() and allowed[after].all())


def _read(block: pa.Buffer, dialect: Dialect, indices: list[int]) -> pa.Table | None:
    names = [str(index) for index in range(len(dialect.header))]
    wanted = [names[index] for index in indices]
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=block.size + 1
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=False if dialect.bare_quotes else '"',
                newlines_in_values=True,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=wanted,
                column_types=dict.fromkeys(wanted, pa.string()),
                check_utf8=False,
            ),
        ).combine_chunks()
    except pa.ArrowInvalid:  # A row has too few or too many fields.
        return None


def _may_hold_filler(
    block: bytes, begins: NDArray[np.int64], ends: NDArray[np.int64], dialect: Dialect
) -> bool:
    """Whether some row is nothing but padding, or padding and the letters of the header."""
    if len(dialect.header) == 1:
        return False
    padding = f"{PADDING}{dialect.delimiter}\r\n".encode()
    header = "".join(dialect.header).encode("utf-8", "surrogateescape").translate(None, padding)
    allowed = np.zeros(256, bool)
    allowed[list(padding + header)] = True
    data = np.frombuffer(block, np.uint8)
    for step in range(_BYTES_GLANCED_AT):
        suspect = allowed[data[np.minimum(begins + step, ends - 1)]]
        begins, ends = begins[suspect], ends[suspect]
    rests = (block[a:b].translate(None, padding) for a, b in zip(begins, ends, strict=True))
    return any(not rest or sorted(rest) == sorted(header) for rest in rests)
