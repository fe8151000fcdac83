"""Expands a job's inputs into files."""

import logging
import os
import re
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase

import msgspec

from tokshard import storage
from tokshard.errors import DataError, UsageError
from tokshard.job import Job
from tokshard.sources import stores
from tokshard.sources.choosing import (
    NothingThereError,
    choose,
    is_hidden,
    is_private,
    mention_unread,
)
from tokshard.sources.model import Input
from tokshard.sources.splits import choose_splits
from tokshard.sources.stores.base import Entry, Store

log = logging.getLogger(__name__)

_CHOOSING_OPTIONS = {
    "split": "a whole Hub dataset or a DatasetDict",
    "config": "a whole Hub dataset",
    "revision": "on the Hub",
}
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def discover(job: Job, scratch: str | None = None, known: Collection[str] = ()) -> list[Input]:
    """The files that `job.inputs` names: in its order, by path within a folder or glob, once each.

    No data file is opened, except that objects of `datasets` are copied to files in the folder
    `scratch`. It is made if needed; workers must be able to read it; the caller removes it.

    A path that holds nothing is an error, unless it held some of the `known` files.
    """
    entries: list[Entry] = []
    objects, emptied = 0, None
    heeded: set[str] = set()
    for item in job.inputs:
        if isinstance(item, str):
            try:
                entries += _expand(item, job, heeded)
            except NothingThereError as error:
                if not _held_any(item, known):
                    raise
                emptied = emptied or error
        else:
            from tokshard.sources.memory import spool

            assert scratch is not None, "an in-memory dataset needs a scratch folder"
            objects += 1
            heeded.update(["split"] if isinstance(item, dict) else [])
            entries += [Entry(i.name, i) for i in spool(item, f"dataset-{objects}", job, scratch)]

    for option, kind in _CHOOSING_OPTIONS.items():
        if getattr(job, option) and option not in heeded:
            log.warning("--%s has no effect, since no input is %s. All are read.", option, kind)
    inputs = _distinct(entries)
    if not inputs:
        # All gone at once is more likely a disk that is not mounted.
        raise emptied or UsageError("the inputs lie in the output folder. Choose another --output.")
    for name in (each.name for each in inputs):
        if not name.isascii() and re.search("[\ud800-\udfff]", name):
            raise UsageError(f"the name of {os.fsencode(name)!r} is not valid UTF-8. Rename it.")
    return inputs


def _held_any(location: str, known: Collection[str]) -> bool:
    is_url = storage.is_url(location)
    place = storage.redact(location).rstrip("/") if is_url else os.path.abspath(location)
    return any(f"{name}/".startswith(f"{place}/") or fnmatchcase(name, place) for name in known)


def _distinct(entries: list[Entry]) -> list[Input]:
    first: dict[str, Entry] = {}
    for entry in entries:
        first.setdefault(entry.real, entry)
    mention_unread([e.path for e in first.values() if e.target in first], "a link to another input")
    return [entry.file for entry in first.values() if entry.file and entry.target not in first]


def _expand(location: str, job: Job, heeded: set[str]) -> list[Entry]:
    """Adds to `heeded` those of the choosing options that apply to this input."""
    store, path = stores.resolve(location, job.revision)
    if storage.scheme(location) == "hf":
        from tokshard.sources.stores.hub import HubStore

        heeded.add("revision")
        if isinstance(store, HubStore) and store.is_whole:
            heeded.update(_CHOOSING_OPTIONS)
            return [Entry(file.name, file) for file in store.data_files(job)]
    try:
        return _Search(store, job, heeded).expand(path)
    except OSError as error:
        why = error.strerror or storage.describe(error)
        raise DataError(f"cannot list {error.filename or path}: {why}.") from None


class _SavedFile(msgspec.Struct):
    filename: str


class _SavedDataset(msgspec.Struct):
    """What `save_to_disk` writes in state.json, or for several splits in dataset_dict.json."""

    files: list[_SavedFile] = msgspec.field(name="_data_files", default=[])
    splits: list[str] = []


class _Search:
    """Looks through one store for what one path, folder or glob names."""

    def __init__(self, store: Store, job: Job, heeded: set[str]) -> None:
        self._store = store
        self._heeded = heeded
        self._job = job
        self._output = _spelled(job.output)
        self._own_files = {_spelled(path) for path in (job.tokenizer, job.log_file) if path}
        self._visited: set[str] = set()
        self._named: set[str] = set()
        """Files that a pattern or a saved dataset asks for, whatever their extension."""
        self._passed_over: list[str] = []

    def expand(self, path: str) -> list[Entry]:
        entry = self._store.find(path)
        if entry and self._in_output(entry):
            if entry.real != self._output:
                log.warning("%s lies in the output folder, and is not read.", entry.path)
            return []
        if entry and entry.file:
            return [entry]

        found: list[Entry] = []
        for match in [entry] if entry else self._glob(path):
            found += [match] if match.file else self._walk(match)
            if match.file:
                self._named.add(match.path)
        found = [each for each in found if each.real not in self._own_files]
        mention_unread(self._passed_over, "another output, or a folder whose name begins with '_'")
        return choose(found, self._named, self._job, path)

    def _in_output(self, entry: Entry) -> bool:
        return f"{entry.target or entry.real}/".startswith(f"{self._output}/")

    def _children(self, folder: str) -> dict[str, Entry]:
        """A folder's entries, less what is hidden and what tokshard wrote."""
        entries = self._store.list(folder)
        if ".state" in entries and ("data" in entries or "manifest.json" in entries):
            self._passed_over.append(folder)
            return {}
        return {name: entry for name, entry in entries.items() if not self._in_output(entry)}

    def _walk(self, folder: Entry) -> Iterator[Entry]:
        if folder.real in self._visited:  # Links can lead in a circle.
            return
        self._visited.add(folder.real)
        entries = self._children(folder.path)
        if (saved := self._saved_dataset(folder.path, entries)) is not None:
            yield from saved
            return
        for name in _TABLE_LOGS.keys() & entries.keys():
            raise UsageError(
                f"{folder.path} is a {_TABLE_LOGS[name]} table, whose files may hold deleted "
                "rows. Export it to plain Parquet. To read every file anyway, "
                f"give the pattern '{folder.path}/**/*.parquet'."
            )
        for name in _matching("*", entries):
            entry = entries[name]
            if entry.file:
                yield entry
            elif is_private(name):
                self._passed_over.append(entry.path)
            else:
                yield from self._walk(entry)

    def _saved_dataset(self, folder: str, entries: dict[str, Entry]) -> list[Entry] | None:
        """The files of a `save_to_disk` folder, which also holds caches that are not its rows."""
        index = entries.get("dataset_dict.json")
        if "dataset_info.json" in entries:
            index = index or entries.get("state.json")
        if not index or not index.file:
            return None
        try:
            with self._store.open(index.file) as file:
                saved = msgspec.json.decode(file.read(), type=_SavedDataset)
            splits = choose_splits(saved.splits, self._job, folder) if saved.splits else []
            files = [entries[each.filename] for each in saved.files]
            files += [entry for split in splits for entry in self._walk(entries[split])]
        except (msgspec.DecodeError, KeyError) as error:
            why = f"lists {error}, which is missing" if isinstance(error, KeyError) else "is broken"
            raise DataError(f"{index.path} {why}. Save the dataset again.") from None
        self._named.update(entry.path for entry in files)
        self._heeded.update(["split"] if saved.splits else [])
        return files

    def _glob(self, pattern: str) -> list[Entry]:
        steps = pattern.rstrip("/").split("/")
        fixed = next((i for i, step in enumerate(steps) if re.search(r"[*?[]", step)), None)
        if fixed is None or storage.scheme(pattern) in ("http", "https"):
            raise NothingThereError(f"{pattern} does not exist. Check the path.")
        start = self._store.find("/".join(steps[:fixed]) or ("/" if fixed else "."))
        matches = list(self._matches(start, steps[fixed:], ())) if start and not start.file else []
        if not matches:
            raise NothingThereError(
                f"{pattern} does not exist, and matches nothing. Check the path."
            )
        return sorted(matches, key=lambda entry: entry.path if entry.file else f"{entry.path}/")

    def _matches(self, at: Entry, steps: list[str], trail: tuple[str, ...]) -> Iterator[Entry]:
        # "corpus/*" says no more about the files than "corpus" does.
        if not steps or steps in (["*"], ["**"]):
            yield at
            return
        if steps[0] == "**" and at.real in trail:
            return
        step, rest = steps[0], steps[1:]
        entries = self._children(at.path)
        if step == "**":
            yield from self._matches(at, rest, trail)
            rest, trail = steps, (*trail, at.real)
        for name in _matching(step, entries):
            if rest and entries[name].file:
                continue
            if is_private(name) and not entries[name].file and name != step:
                self._passed_over.append(entries[name].path)
            else:
                yield from self._matches(entries[name], rest, trail)


def _matching(step: str, entries: dict[str, Entry]) -> list[str]:
    """The names that one step of a glob matches. Brackets are text where a name has them."""
    names = [name for name in entries if step.startswith(".") or not is_hidden(name)]
    names.sort(key=lambda name: name if entries[name].file else f"{name}/")
    if not step.strip("*"):
        return names
    literal = [name for name in names if fnmatchcase(name, step.replace("[", "[[]"))]
    return literal or [name for name in names if fnmatchcase(name, step)]


def _spelled(location: str) -> str:
    """A path or URL as a store would spell it."""
    if storage.is_url(location) and storage.scheme(location) != "file":
        return storage.redact(location).rstrip("/")
    return os.path.realpath(stores.resolve(location)[1])
