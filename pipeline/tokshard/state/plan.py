"""The plan: an output's settings, its inputs and their shards, and the receipts of those done."""

from collections.abc import Iterable
from typing import TypeVar

import msgspec
import pyarrow as pa
import xxhash

from tokshard.errors import DataError, UsageError
from tokshard.sources import Shard, Survey
from tokshard.state.settings import Settings
from tokshard.storage.base import FileInfo
from tokshard.tables.rows import BadRow, Counts

FORMAT_VERSION = 1

T = TypeVar("T")


class PartFile(msgspec.Struct, frozen=True, gc=False):
    path: str
    """Relative to the output folder."""
    bytes: int
    xxh3_128: str


class Receipt(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Records that a shard was finished."""

    key: str
    files: list[PartFile]
    """Empty if the shard gave no rows."""
    stamps: list[str]
    """The files' stamps when they last matched their checksums. An equal stamp spares a read."""
    counts: Counts
    skipped: list[BadRow] = []


class Task(msgspec.Struct, frozen=True, gc=False):
    """A shard, and the part that it is to become."""

    part: str
    key: str
    """A digest of all that decides the part's bytes, and of nothing else."""
    shard: Shard

    @property
    def size(self) -> int:
        """About the bytes that it works through."""
        return self.shard.extent.text_bytes

    def __str__(self) -> str:
        return f"{self.shard.input.name} from row {self.shard.extent.first_row:,} ({self.part})"


class PlannedInput(msgspec.Struct, frozen=True):
    """An input. It keeps its number, and so its parts' names, whatever happens to the others."""

    number: int
    input: FileInfo
    survey: Survey

    @property
    def parts(self) -> list[str]:
        return [f"part-{self.number:06}-{index:06}" for index in range(len(self.survey.shards))]


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    settings: Settings
    kept: bytes
    """The Arrow schema of the kept columns."""
    inputs: list[PlannedInput] = msgspec.field(name="entries")
    """In the order of their numbers."""
    receipts: dict[str, Receipt]
    """By part. `Ledger.finished` tells which of them still match their files."""

    @classmethod
    def decode(cls, content: bytes, url: str) -> "Plan":
        remedy = "Pass --restart to start over."
        plan = decode(content, cls, url, remedy)
        # One wrong digit in a shard's range would be valid JSON, and would lose rows.
        if content[:_SEAL_BYTES] != _seal(memoryview(content)[_SEAL_BYTES:]):
            raise DataError(f"{url} is damaged (it does not match its checksum). {remedy}")
        return plan

    def encode(self) -> bytes:
        """JSON whose first member is a checksum of the others."""
        members = memoryview(msgspec.json.encode(self))[1:]
        return _seal(members) + members

    def kept_schema(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(self.kept))

    def tasks(self) -> list[Task]:
        common = self.settings.digest() + xxhash.xxh3_128_hexdigest(self.kept)
        writes_names = "source_file" in (self.settings.options["columns"] or ())
        tasks = []
        for each in self.inputs:
            name = each.input.name if writes_names else ""
            for part, shard in zip(each.parts, each.survey.shards, strict=True):
                key = xxhash.xxh3_128_hexdigest(f"{common}{shard.key} {name}".encode())
                tasks.append(Task(part, key, shard))
        return tasks


def _seal(members: memoryview) -> bytes:
    return b'{"xxh3_128":"%s",' % xxhash.xxh3_128_hexdigest(members).encode()


_SEAL_BYTES = len(_seal(memoryview(b"")))


def total(receipts: Iterable[Receipt]) -> Counts:
    return add_up(receipt.counts for receipt in receipts)


def add_up(counts: Iterable[Counts]) -> Counts:
    return Counts(*map(sum, zip(*map(msgspec.structs.astuple, counts), strict=True)))


class _Versioned(msgspec.Struct):
    format_version: int


def decode(content: bytes, kind: type[T], url: str, remedy: str) -> T:
    """Reads a plan or a manifest, if it is whole and of a format that we know."""
    try:
        version = msgspec.json.decode(content, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise UsageError(
                f"{url} has format {version}, and this release of tokshard knows formats up to "
                f"{FORMAT_VERSION}. Upgrade tokshard."
            )
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise DataError(f"{url} is damaged ({error}). {remedy}") from None
