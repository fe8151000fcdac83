"""Surveys and reads inputs, and makes sure that what is read is what was surveyed."""

import lzma
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import pyarrow as pa
import xxhash
from zlib_ng import zlib_ng

from tokshard import storage
from tokshard.errors import DataError, TokshardError
from tokshard.job import Job
from tokshard.rows import BadRow, OnBadRow, Rows
from tokshard.sources import formats, stores
from tokshard.sources.batches import batches
from tokshard.sources.formats.base import Source
from tokshard.sources.kept import pack
from tokshard.sources.model import Input, Shard, Survey
from tokshard.sources.stores.base import Store, same_stamp

_READ_ERRORS: tuple[Any, ...] = (
    OSError,
    EOFError,
    UnicodeError,
    pa.ArrowException,
    zlib_ng.error,
    lzma.LZMAError,
)


def survey(input: Input, job: Job) -> Survey:
    """Fingerprints an input, checks the job's columns and divides it into shards. Thread-safe.

    Raises UsageError for a wrong column or format, and DataError for a damaged file.
    """
    with _opened(stores.holding(input, job), input, job) as source:
        format = formats.detect(source)
        layout = formats.load(format).survey(source)
        fingerprint = _fingerprint(input, source.file)
    shards = [Shard(input, fingerprint, format, span) for span in layout.spans]
    return Survey(fingerprint, shards, pack(layout.kept), layout.absent)


def read(shard: Shard, job: Job, kept: pa.Schema, on_bad_row: OnBadRow) -> Iterator[Rows]:
    """Streams a shard's rows, in batches that are never empty and hold about 1-2 MB.

    `kept` is what `kept_schema` gave. Raises DataError if the file is damaged or is not the one
    surveyed. That may show only after the last batch, so publish nothing before the end.
    """
    if shard.format in ("csv", "lines", "text") and not job.encoding:
        on_bad_row = _suggesting_encoding(on_bad_row)
    store = stores.holding(shard.input, job)
    now = _current(store, shard.input)
    input = shard.input if same_stamp(now, shard.input) else now
    with _opened(store, input, job) as source:
        # A file that was only touched, or that another machine sees with another inode, is good.
        if input is not shard.input and _fingerprint(input, source.file) != shard.fingerprint:
            raise _changed(input)
        chunks = formats.load(shard.format).read(source, shard.span, kept, on_bad_row)
        yield from batches(chunks, source.name, job, kept, on_bad_row)


def _suggesting_encoding(on_bad_row: OnBadRow) -> OnBadRow:
    """Excel and Notepad still save text in the system's code page."""

    def report(bad: BadRow) -> None:
        if "is not valid UTF-8" in bad.reason:
            reason = f"{bad.reason}; if the file has another encoding, name it with --encoding"
            bad = BadRow(bad.file, bad.row, reason, bad.line)
        on_bad_row(bad)

    return report


@contextmanager
def _opened(store: Store, input: Input, job: Job) -> Iterator[Source]:
    """Opens an input, names it in any failure, and checks at the end that it did not change."""

    def check_unchanged() -> None:
        if not same_stamp(_current(store, input), input):
            raise _changed(input) from None

    try:
        with store.open(input) as file:
            yield Source(file, input.name, input.size, job)
    except TokshardError:
        if not storage.is_url(input.name):  # A store that just failed would only fail again.
            check_unchanged()
        raise
    except _READ_ERRORS as error:
        check_unchanged()
        raise DataError(_unreadable(input.name, error)) from None
    check_unchanged()


def _unreadable(name: str, error: Exception) -> str:
    why = storage.describe(error)
    if isinstance(error, OSError) and error.errno:
        return f"cannot read {name}: {error.strerror}."
    if isinstance(error, MemoryError | NotImplementedError):
        return f"cannot read {name}: {why}."
    if "Frame requires too much memory" in why:
        return f"{name} was compressed with zstd --long. Decompress it with zstd -d --long=31."
    return f"{name} is damaged or cut short ({why}). Replace it with a good copy and run again."


def _current(store: Store, input: Input) -> Input:
    if input.location:  # A Hub commit or a copy named by its content, neither of which changes.
        return input
    entry = store.find(input.name)
    if entry is None or entry.file is None:
        raise DataError(f"{input.name} went away during the run. Put it back, or run again.")
    return entry.file


def _changed(input: Input) -> DataError:
    return DataError(f"{input.name} changed during the run. Run again once it is complete.")


def _fingerprint(input: Input, file: BinaryIO) -> str:
    digest = xxhash.xxh3_128()
    if input.checksum:
        digest.update(f"{input.size} {input.checksum}".encode())
    else:
        file.seek(0)
        # Small blocks: each thread's heap keeps its last ones, and forked workers inherit them.
        while block := file.read(1 << 17):
            digest.update(block)
    return digest.hexdigest()
