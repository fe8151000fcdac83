"""Plain text, a document a line. Blank lines are no rows, and line endings are no text."""

from collections.abc import Iterator
from typing import cast

import numpy as np
import pyarrow as pa

from tokshard.sources import columns
from tokshard.sources.formats import records
from tokshard.sources.formats.base import Division, OpenInput, RawRows, oversized
from tokshard.sources.formats.streams import LongLine, TextStream
from tokshard.sources.model import Extent
from tokshard.tables.arrays import unchecked_text
from tokshard.tables.rows import BadRow, OnBadRow


def survey(opened: OpenInput) -> Division:
    kept = columns.of_plain_text(opened.options, opened.name)
    return Division(records.divide_lines(opened, TextStream(opened)), kept)


def read(
    opened: OpenInput, extent: Extent, kept: pa.Schema, on_bad_row: OnBadRow
) -> Iterator[RawRows]:
    names = columns.wanted_names(opened.options)
    all_lines = records.line_records(TextStream(opened), extent)
    for batch in records.of_extent(opened, extent, all_lines):
        numbers = np.fromiter(batch.lines, np.int64)
        if isinstance(batch.rows[0], LongLine):
            on_bad_row(BadRow(opened.name, batch.first_row, oversized(), int(numbers[0])))
            continue
        lines = cast(list[bytes], batch.rows)
        documents = unchecked_text([x.removeprefix(records.BOM).rstrip(b"\r\n") for x in lines])
        rows = np.arange(len(lines), dtype=np.int64) + batch.first_row
        yield RawRows(dict.fromkeys(names, documents), rows, numbers)
