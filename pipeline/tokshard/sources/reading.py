"""Surveys and reads inputs, and makes sure that what is read is what was surveyed."""

from collections.abc import Iterator

import pyarrow as pa
import xxhash

from tokshard.job import Job
from tokshard.rows import OnBadRow, Rows
from tokshard.sources import formats
from tokshard.sources.batches import batches
from tokshard.sources.formats.base import Source
from tokshard.sources.kept import pack
from tokshard.sources.model import Input, Shard, Survey


def survey(input: Input, job: Job) -> Survey:
    """Fingerprints an input, checks the job's columns and divides it into shards. Thread-safe.

    Raises UsageError for a wrong column or format, and DataError for a damaged file.
    """
    with open(input.name, "rb") as file:
        source = Source(file, input.name, input.size, job)
        format = formats.detect(source)
        layout = formats.load(format).survey(source)
        file.seek(0)
        fingerprint = xxhash.xxh3_128_hexdigest(file.read())
    shards = [Shard(input, fingerprint, format, span) for span in layout.spans]
    return Survey(fingerprint, shards, pack(layout.kept), layout.absent)


def read(shard: Shard, job: Job, kept: pa.Schema, on_bad_row: OnBadRow) -> Iterator[Rows]:
    """Streams a shard's rows, in batches that are never empty and hold about 1-2 MB.

    `kept` is what `kept_schema` gave. Raises DataError if the file is damaged or is not the one
    surveyed. That may show only after the last batch, so publish nothing before the end.
    """
    with open(shard.input.name, "rb") as file:
        source = Source(file, shard.input.name, shard.input.size, job)
        chunks = formats.load(shard.format).read(source, shard.span, kept, on_bad_row)
        yield from batches(chunks, source.name, job, kept, on_bad_row)
