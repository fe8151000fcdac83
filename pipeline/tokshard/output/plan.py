"""What the plan of any stage has: the output's settings, its tasks, and their receipts."""

import contextlib
import importlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import msgspec
import pyarrow as pa
import xxhash

from tokshard.errors import DataError
from tokshard.options.common import RunnerOptions
from tokshard.output.manifest import Manifest, folder_of
from tokshard.output.receipts import Receipt
from tokshard.output.settings import Settings
from tokshard.output.versions import FORMAT_VERSION, decode
from tokshard.storage.folder import Folder

RESTART_REMEDY = "Pass --restart to start over."


class Task(msgspec.Struct, frozen=True, gc=False, kw_only=True):
    """One piece of work for a worker."""

    part: str
    """The name of what it writes."""
    key: str
    """A digest of all that decides the bytes that it writes, and of nothing else."""
    size: int
    """About the bytes that it works through."""
    prepares: bool = False
    """Whether it writes temporary files that other tasks need, and so runs before them."""
    split: str = "train"
    inputs: tuple[str, ...] = ()
    """If one of these fails, the task is not started."""
    stream: str | None = None
    """The tasks of one stream are quickest when one worker does them in order."""

    @property
    def folder(self) -> str:
        return folder_of(self.split)

    def __str__(self) -> str:
        return self.part


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """Each stage has a subclass, in `tokshard.stages.NAME.plan`."""

    stage: ClassVar[str]
    job_type: ClassVar[type[RunnerOptions]]
    receipt_type: ClassVar[type[Receipt]] = Receipt

    format_version: int = FORMAT_VERSION
    settings: Settings
    kept: bytes
    """The Arrow schema of the kept columns."""
    receipts: Mapping[str, Receipt]
    """By part. `Ledger.finished` tells which of them still match their files."""
    warnings: list[str] = []
    """About the settings. Every run repeats them, so that `--strict` always judges alike."""

    def tasks(self) -> list[Task]:
        raise NotImplementedError

    def count_inputs(self) -> int:
        raise NotImplementedError

    def manifest(self, finished: Mapping[str, Any]) -> Manifest:
        """Describes the parts that have these receipts."""
        raise NotImplementedError

    def lists(self, folder: Folder) -> dict[str, Callable[[], Iterable[bytes]]]:
        """Files to put beside the manifest: their names, and functions that give their content."""
        return {}

    def kept_schema(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(self.kept))

    @staticmethod
    def decode(content: bytes, url: str) -> "Plan":
        stage = decode(content, _Heading, url, RESTART_REMEDY).settings.get("stage", "run")
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(f"tokshard.stages.{stage}.plan")
        types = {each.stage: each for each in Plan.__subclasses__()}
        if str(stage) not in types:
            raise DataError(f"{url} is the plan of an unknown stage, {stage!r}. {RESTART_REMEDY}")
        plan = decode(content, types[stage], url, RESTART_REMEDY)
        # One wrong digit in a shard's range would be valid JSON, and would lose rows.
        if content[:_SEAL_BYTES] != _seal(memoryview(content)[_SEAL_BYTES:]):
            raise DataError(f"{url} is damaged (it does not match its checksum). {RESTART_REMEDY}")
        return plan

    def encode(self) -> bytes:
        """JSON whose first member is a checksum of the others."""
        members = memoryview(msgspec.json.encode(self))[1:]
        return _seal(members) + members


class _Heading(msgspec.Struct):
    settings: dict[str, Any]


def _seal(members: memoryview) -> bytes:
    return b'{"xxh3_128":"%s",' % xxhash.xxh3_128_hexdigest(members).encode()


_SEAL_BYTES = len(_seal(memoryview(b"")))
