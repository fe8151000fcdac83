"""Plain text, a document a file. It is taken as it is, line endings included."""

from collections.abc import Iterator

import numpy as np

from tokshard.base.arrays import unchecked_text
from tokshard.base.rows import BadRow, OnBadRow
from tokshard.inputs.formats import base
from tokshard.inputs.formats.base import Division, OpenInput, RawRows
from tokshard.inputs.formats.streams import TextStream
from tokshard.inputs.model import Extent


def survey(opened: OpenInput) -> Division:
    text = TextStream(opened)
    opened.columns.of_plain_text()
    warn_of_line_endings(opened, text)
    return Division([text.whole()])


def warn_of_line_endings(opened: OpenInput, text: TextStream) -> None:
    if b"\r" in text.head:
        opened.warnings.append(
            "some text files have CRLF or CR line endings. Inside a document, they are tokenized "
            "as they are. Convert the files, or pass --input-format lines."
        )


def read(opened: OpenInput, extent: Extent, on_bad_row: OnBadRow) -> Iterator[RawRows]:
    blocks, size = [], 0
    for block in TextStream(opened).blocks():
        blocks.append(block)
        size += len(block)
        if size > base.MAX_ROW_BYTES:
            reason = f"{base.oversized()} (for a document a line, pass --input-format lines)"
            on_bad_row(BadRow(opened.name, 0, reason))
            return
    document = unchecked_text([b"".join(blocks)])
    yield RawRows(dict.fromkeys(opened.columns.of_plain_text(), document), np.zeros(1, np.int64))
