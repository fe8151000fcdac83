"""Surveys and reads inputs, and makes sure that what is read is what was surveyed."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import pyarrow as pa
import xxhash

from tokshard.errors import DataError, TokshardError
from tokshard.messages.wording import describe
from tokshard.options.job import RowOptions
from tokshard.sources import formats
from tokshard.sources.batches import batches
from tokshard.sources.formats.base import OpenInput
from tokshard.sources.formats.streams import DAMAGE_ERRORS
from tokshard.sources.kept import pack
from tokshard.sources.model import Shard, Survey
from tokshard.storage.base import FileInfo, Store
from tokshard.storage.folder import checksum_of
from tokshard.storage.locations import is_local, is_web, locate, public_name
from tokshard.tables.rows import BadRow, OnBadRow, Rows

_READ_ERRORS: tuple[Any, ...] = (OSError, UnicodeError, pa.ArrowException, *DAMAGE_ERRORS)


def survey(input: FileInfo, options: RowOptions) -> Survey:
    """Fingerprints an input, checks the job's columns and divides it into shards. Thread-safe.

    Raises UsageError for a wrong column or format, and DataError for a damaged file.
    """
    with _open(_store_of(input, options), input, options) as opened:
        format = formats.detect(opened)
        division = formats.load(format).survey(opened)
        fingerprint = _fingerprint(input, opened.file)
    shards = [Shard(input, fingerprint, format, extent) for extent in division.extents]
    return Survey(fingerprint, shards, pack(division.kept), division.absent)


def read(
    shard: Shard, options: RowOptions, kept: pa.Schema, on_bad_row: OnBadRow
) -> Iterator[Rows]:
    """Streams a shard's rows, in batches that are never empty and hold about 1-2 MB.

    `kept` is what `kept_schema` gave. Raises DataError if the file is damaged or is not the one
    surveyed. That may show only after the last batch, so publish nothing before the end.
    """
    if shard.format in ("csv", "lines", "text") and not options.encoding:
        on_bad_row = _suggesting_encoding(on_bad_row)
    store = _store_of(shard.input, options)
    now = _current(store, shard.input)
    input = shard.input if now.has_stamp_of(shard.input) else now
    with _open(store, input, options) as opened:
        # A file that was only touched, or that another machine sees with another inode, is good.
        if input is not shard.input and _fingerprint(input, opened.file) != shard.fingerprint:
            raise _changed(input)
        stored = formats.load(shard.format).read(opened, shard.extent, kept, on_bad_row)
        yield from batches(stored, opened.name, options, kept, on_bad_row)


def _suggesting_encoding(on_bad_row: OnBadRow) -> OnBadRow:
    """Excel and Notepad still save text in the system's code page."""

    def report(bad: BadRow) -> None:
        if "is not valid UTF-8" in bad.reason:
            reason = f"{bad.reason}; if the file has another encoding, name it with --encoding"
            bad = BadRow(bad.file, bad.row, reason, bad.line)
        on_bad_row(bad)

    return report


@contextmanager
def _open(store: Store, input: FileInfo, options: RowOptions) -> Iterator[OpenInput]:
    """Opens an input, names it in any failure, and checks at the end that it did not change."""

    def check_unchanged() -> None:
        if not _current(store, input).has_stamp_of(input):
            raise _changed(input) from None

    try:
        with store.open(input) as file:
            yield OpenInput(file, input.name, input.size, options)
    except TokshardError:
        if is_local(input.name):  # A store that just failed would only fail again.
            check_unchanged()
        raise
    except _READ_ERRORS as error:
        check_unchanged()
        raise DataError(_unreadable(input.name, error)) from None
    check_unchanged()


def _unreadable(name: str, error: Exception) -> str:
    why = describe(error)
    if isinstance(error, OSError) and error.errno:
        return f"cannot read {name}: {error.strerror}."
    if isinstance(error, MemoryError | NotImplementedError):
        return f"cannot read {name}: {why}."
    return f"{name} is damaged or cut short ({why}). Replace it with a good copy and run again."


def _current(store: Store, input: FileInfo) -> FileInfo:
    if input.location:  # A Hub commit or a copy named by its content, neither of which changes.
        return input
    found = store.find(input.name)
    if found is None or found.file is None:
        raise DataError(f"{input.name} went away during the run. Put it back, or run again.")
    return found.file


def _changed(input: FileInfo) -> DataError:
    return DataError(f"{input.name} changed during the run. Run again once it is complete.")


def _fingerprint(input: FileInfo, file: BinaryIO) -> str:
    if input.checksum:
        return xxhash.xxh3_128_hexdigest(f"{input.size} {input.checksum}".encode())
    return checksum_of(file)


def _store_of(input: FileInfo, options: RowOptions) -> Store:
    """An input's name has no credentials, so they are taken from the URL that the user gave."""
    if input.location or is_local(input.name):
        return locate(input.location or input.name)[0]
    written = _urls_by_address(tuple(item for item in options.inputs if isinstance(item, str)))
    return locate(written.get(_address(input.name), input.name))[0]


@functools.lru_cache(maxsize=1)
def _urls_by_address(locations: tuple[str, ...]) -> dict[str, str]:
    return {_address(each): each for each in locations}


def _address(url: str) -> str:
    """What one set of credentials is good for: a web URL, or all of another kind of server."""
    return public_name(url) if is_web(url) else "/".join(public_name(url).split("/")[:3])
