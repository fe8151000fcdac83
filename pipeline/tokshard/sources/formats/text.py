"""Plain text, a document a file. It is taken as it is, line endings included."""

import functools
import logging
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tokshard.rows import BadRow, OnBadRow
from tokshard.sources import columns
from tokshard.sources.arrays import unchecked_text
from tokshard.sources.formats import base
from tokshard.sources.formats.base import Chunk, Layout, Source
from tokshard.sources.formats.streams import TextStream
from tokshard.sources.model import Span

log = logging.getLogger(__name__)


def survey(source: Source) -> Layout:
    text = TextStream(source)
    if b"\r" in text.head:
        _mention_line_endings(source.job.output)
    return Layout([text.whole()], columns.of_plain_text(source.job, source.name))


@functools.lru_cache(maxsize=1)
def _mention_line_endings(output: str) -> None:
    """Warns once for an output, not once for each of its many files."""
    log.warning(
        "some text files have CRLF or CR line endings. A whole file is one document, so they are "
        "tokenized as they are. Convert the files, or pass --input-format lines."
    )


def read(source: Source, span: Span, kept: pa.Schema, on_bad_row: OnBadRow) -> Iterator[Chunk]:
    blocks, size = [], 0
    for block in TextStream(source).blocks():
        blocks.append(block)
        size += len(block)
        if size > base.MAX_ROW_BYTES:
            reason = f"{base.oversized()} (for a document a line, pass --input-format lines)"
            on_bad_row(BadRow(source.name, 0, reason))
            return
    document = unchecked_text([b"".join(blocks)])
    yield Chunk(dict.fromkeys(columns.wanted_names(source.job), document), np.zeros(1, np.int64))
