"""Surveys and reads inputs, and makes sure that what is read is what was surveyed."""

import contextlib
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import pyarrow as pa
import xxhash

from tokshard.base.arrays import array_of
from tokshard.base.rows import BadRow, InputRows, OnBadRow
from tokshard.base.wording import describe
from tokshard.errors import DataError, InputError, TokshardError
from tokshard.inputs import formats
from tokshard.inputs.batches import batches
from tokshard.inputs.formats.base import OpenInput, RawRows
from tokshard.inputs.formats.streams import DAMAGE_ERRORS
from tokshard.inputs.kept import pack
from tokshard.inputs.model import Shard, Survey
from tokshard.inputs.wanted import Wanted
from tokshard.options.job import LEAST_SHARD_BYTES, RowOptions
from tokshard.storage.base import FileInfo, Store
from tokshard.storage.folder import checksum_of
from tokshard.storage.locations import is_local, is_web, locate, public_name

_READ_ERRORS: tuple[Any, ...] = (OSError, UnicodeError, pa.ArrowException, *DAMAGE_ERRORS)
_SAVED_BY_HAND = ("conll", "csv", "lines", "separated", "text")


def survey_input(
    input: FileInfo,
    options: RowOptions,
    wanted: list[Wanted],
    least_shard_bytes: int = LEAST_SHARD_BYTES,
) -> Survey:
    """Fingerprints an input, checks the job's columns and divides it into shards. Thread-safe.

    Raises UsageError for a wrong column or format, and InputError for a damaged file.
    """
    store = _store_of(input, options)
    # A worker on another machine may see the listed file with another inode.
    now = _current(store, input) if is_local(input.name) else input
    if now.size != input.size:
        raise _changed(input)
    with _watching(store, now), store.open(input) as file:
        opened = OpenInput(file, input, options, wanted, least_shard_bytes=least_shard_bytes)
        format = formats.detect(opened)
        division = formats.load(format).survey(opened)
        fingerprint = _fingerprint(opened)
    partition, format = opened.columns.partition, division.format or format
    shards = [Shard(input, fingerprint, format, extent, partition) for extent in division.extents]
    kept = pack({n: division.kept.get(n, pa.string()) for n in options.keep}, division.features)
    return Survey(fingerprint, shards, kept, division.absent, opened.warnings)


def check_unchanged(input: FileInfo, fingerprint: str, options: RowOptions) -> None:
    """Raises InputError if the input now has other content. One that is gone has not changed."""
    store = _store_of(input, options)
    now = input if input.location else store.file_at(input.name)
    if now and not now.has_stamp_of(input):
        with _watching(store, now), store.open(now) as file:
            if _fingerprint(OpenInput(file, now, options, [])) != fingerprint:
                raise _changed(input)


class Reader:
    """Reads shards. Threads may share one.

    A stream, such as a gzip file, cannot be entered in the middle. So after a shard of one, the
    file stays open, and the next shard goes on from there instead of from the file's start.
    """

    def __init__(self, options: RowOptions, wanted: list[Wanted], kept: pa.Schema) -> None:
        """`kept` is what `kept_schema` gave."""
        self._options = options
        self._kept = kept
        self._wanted = wanted
        self._paused: dict[str, tuple[int, OpenInput]] = {}
        """By stream: the position that has been reached, and the open file."""

    def read(self, shards: Sequence[Shard], on_bad_row: OnBadRow) -> Iterator[InputRows]:
        """Streams the shards' rows, in batches that are never empty and hold about 1-2 MB.

        Raises InputError if a file is damaged or is not the one surveyed. That may show only after
        the last batch, so publish nothing before the end.
        """
        if shards[0].format in _SAVED_BY_HAND and not self._options.encoding:
            on_bad_row = _suggesting_encoding(on_bad_row)
        raw = (
            (index, self._completed(rows, shard))
            for index, shard in enumerate(shards)
            for rows in self._read_one(shard, on_bad_row)
        )
        return batches(raw, shards, self._wanted, self._kept, on_bad_row)

    def _completed(self, raw: RawRows, shard: Shard) -> RawRows:
        """With the columns that the file lacks: those of its folders, and optional ones as null."""
        count = len(raw.rows)
        for wanted in self._wanted:
            if wanted.key not in raw.columns:
                raw.columns[wanted.key] = pa.nulls(count)
                if (value := shard.partition.get(wanted.name)) is not None:
                    raw.columns[wanted.key] = pa.repeat(array_of([value], pa.string())[0], count)
        return raw

    def _read_one(self, shard: Shard, on_bad_row: OnBadRow) -> Iterator[RawRows]:
        store, (start, stop) = _store_of(shard.input, self._options), shard.extent.rows_wanted
        reached, opened = self._paused.pop(shard.stream or "", (0, None))
        if opened and reached > start:
            opened.file.close()
            opened = None
        input = opened.input if opened else _current(store, shard.input)
        with _watching(store, input), contextlib.ExitStack() as cleanup:
            opened = opened or self._open(store, input, shard)
            cleanup.callback(opened.file.close)
            yield from formats.load(shard.format).read(opened, shard.extent, on_bad_row)
            if shard.stream and stop < sys.maxsize:
                cleanup.pop_all()
                self._paused[shard.stream] = stop, opened

    def _open(self, store: Store, input: FileInfo, shard: Shard) -> OpenInput:
        # Each file that is opened closes a paused one, so no more stay open than there are threads.
        with contextlib.suppress(KeyError):
            self._paused.popitem()[1][1].file.close()
        file = store.open(input)
        opened = OpenInput(
            file, input, self._options, self._wanted, shard.partition, kept=self._kept
        )
        # A file that was only touched, or that another machine sees with another inode, is good.
        if not input.has_stamp_of(shard.input) and _fingerprint(opened) != shard.fingerprint:
            opened.file.close()
            raise _changed(input)
        return opened


def _suggesting_encoding(on_bad_row: OnBadRow) -> OnBadRow:
    """Excel and Notepad still save text in the system's code page."""

    def report(bad: BadRow) -> None:
        if "is not valid UTF-8" in bad.reason:
            reason = f"{bad.reason}; if the file has another encoding, name it with --encoding"
            bad = msgspec.structs.replace(bad, reason=reason)
        on_bad_row(bad)

    return report


@contextlib.contextmanager
def _watching(store: Store, input: FileInfo) -> Iterator[None]:
    """Names the input in any failure, and checks at the end that it has not changed meanwhile."""

    def check_stamp() -> None:
        if not _current(store, input).has_stamp_of(input):
            raise _changed(input) from None

    try:
        yield
    except TokshardError as error:
        if not is_local(input.name):  # The store may be down, which would stop every input.
            raise
        check_stamp()
        if type(error) is DataError:
            raise InputError(*error.args, file=input.name) from None
        raise
    except _READ_ERRORS as error:
        check_stamp()
        raise InputError(_unreadable(input.name, error), file=input.name) from None
    check_stamp()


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
    if (now := store.file_at(input.name)) is None:
        message = f"{input.name} went away during the run. Put it back, or run again."
        raise InputError(message, file=input.name)
    return now


def _changed(input: FileInfo) -> InputError:
    message = f"{input.name} changed during the run. Run again once it is complete."
    return InputError(message, file=input.name)


def _fingerprint(opened: OpenInput) -> str:
    input = opened.input
    if input.checksum:
        return xxhash.xxh3_128_hexdigest(f"{input.size} {input.checksum}".encode())
    return xxhash.xxh3_128_hexdigest(opened.head) if opened.is_small else checksum_of(opened.file)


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
