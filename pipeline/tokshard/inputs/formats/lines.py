"""Plain text, a document a line. Blank lines are no rows, and line endings are no text."""

from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np

from tokshard.base.arrays import unchecked_text
from tokshard.base.rows import BadRow, OnBadRow
from tokshard.inputs.formats import records
from tokshard.inputs.formats.base import Division, OpenInput, RawRows, oversized
from tokshard.inputs.formats.records import Records
from tokshard.inputs.formats.streams import LongLine, TextStream
from tokshard.inputs.model import Extent


def survey(opened: OpenInput) -> Division:
    opened.columns.of_plain_text()
    return Division(records.divide_lines(opened, TextStream(opened)))


def read(opened: OpenInput, extent: Extent, on_bad_row: OnBadRow) -> Iterator[RawRows]:
    tape = opened.reader(lambda: records.tape_of(records.line_records(TextStream(opened), extent)))
    return as_documents(opened, tape.between(*extent.rows_wanted), on_bad_row, ending=b"\r\n")


def as_documents(
    opened: OpenInput, batches: Iterable[Records], on_bad_row: OnBadRow, ending: bytes = b""
) -> Iterator[RawRows]:
    """Each record is a text, without the characters of `ending` at its end."""
    keys = opened.columns.of_plain_text()
    for batch in batches:
        numbers = np.fromiter(batch.lines, np.int64)
        if isinstance(batch.rows[0], LongLine):
            line = int(numbers[0]) if len(numbers) else None
            on_bad_row(BadRow(opened.name, batch.first_row, oversized(), line))
            continue
        texts = [
            row.removeprefix(records.BOM).rstrip(ending) for row in cast(list[bytes], batch.rows)
        ]
        rows = np.arange(len(texts), dtype=np.int64) + batch.first_row
        documents = dict.fromkeys(keys, unchecked_text(texts))
        yield RawRows(documents, rows, numbers if len(numbers) else None)
