"""Compares what an output's plan and receipts claim with the files that it holds."""

import logging
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import msgspec
import xxhash

from tokshard.engine.files import TokenizerFile
from tokshard.errors import DataError, TokshardError, UsageError
from tokshard.output.manifest import DATA, PART_NAME, REMOVED, REMOVED_PATH, Manifest
from tokshard.output.plan import Plan, Task
from tokshard.output.receipts import SIDECARS, Receipt, WrittenFile
from tokshard.storage.folder import STATE, Folder, Stat

log = logging.getLogger(__name__)
P = TypeVar("P", bound=Plan)

PLAN = f"{STATE}/plan.json"
TOKENIZER = f"{STATE}/tokenizer.json"
RECEIPTS = f"{STATE}/receipts"

# Left by a file manager, or by NFS for a file that was replaced while someone read it.
_HARMLESS = re.compile(r"\.DS_Store|\.nfs[0-9a-f]+")
_TASK = re.compile(r"[a-z]+-\d{6,}-\d{6,}")


def write_receipt(folder: Folder, part: str, receipt: Receipt) -> None:
    """Leaves a receipt for the next `Ledger.save` to move into the plan.

    It needs no sync: a receipt that a power cut loses or tears only has its shard redone.
    """
    folder.write(f"{RECEIPTS}/{part}.json", msgspec.json.encode(receipt), sync=False)


def plan_stamp(folder: Folder) -> Stat | None:
    """Differs once someone has saved another plan."""
    return folder.listing(STATE).get(PLAN.rpartition("/")[2])


def read_tokenizer_copy(folder: Folder, digest: str) -> TokenizerFile | None:
    """The output's copy of its tokenizer, unless that is missing or damaged."""
    content = folder.read(TOKENIZER)
    if content is None or xxhash.xxh3_128_hexdigest(content) != digest:
        return None
    return TokenizerFile(folder.url(TOKENIZER), content, digest)


def list_parts(folder: Folder, folders: list[str]) -> tuple[dict[str, Stat], list[str]]:
    """What these `folders` of parts hold, with the sidecars and our files in `removed/`.

    Apart from those come the folders with a part's name, in which Megatron keeps its indices.
    """
    files, caches = {}, []
    for each in folders:
        for name, stat in folder.listing(each).items():
            if not stat.stamp and PART_NAME.fullmatch(name):
                caches.append(f"{each}/{name}")
            elif not _HARMLESS.fullmatch(name):
                files[f"{each}/{name}"] = stat
    sidecars = folder.listing(SIDECARS).items()
    files |= {f"{SIDECARS}/{n}": s for n, s in sidecars if _TASK.fullmatch(part_of(n))}
    removed = {f"{REMOVED}/{name}": stat for name, stat in folder.listing(REMOVED).items()}
    return files | {path: s for path, s in removed.items() if REMOVED_PATH.fullmatch(path)}, caches


class Ledger:
    """An output's state as it was at one moment. Reading it needs no lock."""

    def __init__(self, folder: Folder, *, forgive_damage: bool = False) -> None:
        """With `forgive_damage`, an unreadable plan counts as none."""
        self.folder = folder
        # Other ranks write a part, then a loose receipt, and later move the receipt into the plan.
        # So we read loose receipts, then the plan, then the parts: that order misses nothing.
        self._loose_names = [
            f"{RECEIPTS}/{name}" for name in folder.listing(RECEIPTS) if _is_receipt(name)
        ]
        loose = folder.read_many(self._loose_names)
        content = folder.read(PLAN)
        self.has_plan_file = content is not None
        self.plan: Plan | None = None
        try:
            if content is not None:
                self.plan = Plan.decode(content, folder.url(PLAN))
        except DataError:
            if not forgive_damage:
                raise
        self.tasks = self.plan.tasks() if self.plan else []
        self.receipts = self._merge(loose)
        self.manifest = None if self.plan else _our_manifest(folder)
        """Read only if there is no plan."""
        listed = self.manifest.folders if self.manifest else [task.folder for task in self.tasks]
        self.folders = list(dict.fromkeys([DATA, *listed]))
        self.files, self.trainers_caches = list_parts(folder, self.folders)

    @property
    def holds_output(self) -> bool:
        return self.has_plan_file or self.manifest is not None

    @property
    def shards(self) -> list[Task]:
        """The tasks that write parts."""
        return [task for task in self.tasks if not task.prepares]

    def plan_as(self, kind: type[P]) -> P | None:
        """The plan, which must be that of the stage which asks."""
        if self.plan is None or isinstance(self.plan, kind):
            return self.plan
        raise UsageError(
            f"{self.folder.location} was begun by `tokshard {self.plan.stage}`. "
            "Choose another output, or pass --restart to start over."
        )

    def _merge(self, loose: Iterable[bytes | None]) -> dict[str, Receipt]:
        if self.plan is None:
            return {}
        receipts = dict(self.plan.receipts)
        keys = {task.part: task.key for task in self.tasks} if self._loose_names else {}
        for name, content in zip(self._loose_names, loose, strict=True):
            try:
                receipt = msgspec.json.decode(content or b"", type=self.plan.receipt_type)
            except (msgspec.DecodeError, UnicodeError):
                continue
            if receipt.key == keys.get(part_of(name)):
                receipts[part_of(name)] = receipt
        return receipts

    def finished(self, tasks: Iterable[Task], *, reread: bool = True) -> dict[str, Receipt]:
        """The receipts, by part, of those tasks whose work is done and still in place.

        A file that has been touched since is read again, or without `reread` judged by its size.
        """
        finished, touched = {}, []
        for task in tasks:
            receipt = self.receipts.get(task.part)
            if receipt is None or receipt.key != task.key or not self.has_sizes(receipt.files):
                continue
            if not reread and receipt.files and not receipt.stamps:  # see `doubt`
                continue
            stamps = [self.files[file.path].stamp for file in receipt.files]
            if reread and stamps != receipt.stamps:
                receipt = msgspec.structs.replace(receipt, stamps=stamps)
                touched.append(task.part)
            finished[task.part] = receipt
        if touched:
            log.info("checking %s parts that were copied or touched", f"{len(touched):,}")
            with ThreadPoolExecutor(4) as threads:
                intact = list(threads.map(self._is_intact, (finished[part] for part in touched)))
            for part, is_intact in zip(touched, intact, strict=True):
                if not is_intact:
                    del finished[part]
        return finished

    def unchanged_parts(self, tasks: Iterable[Task]) -> set[str]:
        """The parts of the present plan that these tasks leave as they are."""
        keys = {task.part: task.key for task in tasks}
        return {task.part for task in self.tasks if keys.get(task.part) == task.key}

    def stale_files(self, plan: Plan, unchanged: set[str]) -> list[str]:
        """The files that are damaged, or that the new `plan` has no place for."""
        # A part that has no receipt yet may be another rank's, a moment before its receipt.
        keep = plan.receipts.keys() | (unchanged - self.receipts.keys())
        return [path for path in self.files if part_of(path) not in keep]

    def unplanned_sidecars(self, tasks: Iterable[Task]) -> list[str]:
        names = {task.part for task in tasks}
        return [p for p in self.files if p.startswith(SIDECARS) and part_of(p) not in names]

    def doubt(self, parts: Iterable[str]) -> None:
        """Has the next run read these parts again, although their files look untouched."""
        receipts = self.finished(self.tasks, reread=False)
        for part in receipts.keys() & parts:
            receipt = receipts[part]
            if receipt.stamps == [self.files[file.path].stamp for file in receipt.files]:
                write_receipt(self.folder, part, msgspec.structs.replace(receipt, stamps=[]))

    def has_sizes(self, files: list[WrittenFile]) -> bool:
        """Whether all the files are there, with the sizes that they should have."""
        return all((stat := self.files.get(f.path)) and stat.size == f.bytes for f in files)

    def _is_intact(self, receipt: Receipt) -> bool:
        return all(self.folder.checksum(file.path) == file.xxh3_128 for file in receipt.files)

    def foreign_files(self) -> list[str]:
        """The files among the parts that neither the plan nor the manifest names.

        Without either, those whose names tokshard would not have chosen.
        """
        found = {path for path in self.files if not path.startswith((SIDECARS, REMOVED))}
        if self.plan:
            suffixes = self.plan.settings.suffixes
            ours = {f"{t.folder}/{t.part}{suffix}" for t in self.tasks for suffix in suffixes}
        elif self.manifest:
            ours = {file.path for part in self.manifest.parts for file in part.files}
        else:
            ours = {path for path in found if PART_NAME.fullmatch(part_of(path))}
        return sorted(found - ours)

    def save(self, plan: Plan) -> None:
        """Makes `plan`, which must hold every receipt worth keeping, the output's plan."""
        if plan != self.plan:
            self.folder.write(PLAN, plan.encode())
            self.folder.sync(STATE)
        self.folder.delete(self._loose_names)

    def discard(self) -> None:
        """Forgets an output that has no parts yet."""
        self.folder.delete([*self.files, *self._loose_names])
        self.folder.delete([PLAN, TOKENIZER])


def _our_manifest(folder: Folder) -> Manifest | None:
    try:
        return Manifest.read(folder)
    except TokshardError:
        return None  # damaged, or someone else's file of that name


def part_of(path: str) -> str:
    """The part that a file of the data or receipts folder belongs to."""
    return path.rpartition("/")[2].partition(".")[0]


def _is_receipt(name: str) -> bool:
    return name.endswith(".json") and _TASK.fullmatch(part_of(name)) is not None
