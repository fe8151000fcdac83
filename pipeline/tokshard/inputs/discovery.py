"""Expands a job's inputs into files."""

import os
import re
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase

import msgspec

from tokshard.base.wording import describe
from tokshard.errors import DataError, UsageError
from tokshard.inputs.choosing import (
    NothingThereError,
    choose,
    is_hidden,
    is_private,
    is_scratch,
    mention_unread,
    refuse_copies,
)
from tokshard.inputs.lakehouses import refuse_part_of_table, refuse_table
from tokshard.inputs.splits import Input, choose_splits, found_together, with_splits
from tokshard.inputs.wanted import Wanted
from tokshard.options.job import Job
from tokshard.storage.base import FileInfo, Listed, Store
from tokshard.storage.locations import is_local, is_web, locate, place_of, public_name, scheme

_CHOOSING_OPTIONS = {
    "config": "a whole Hub dataset",
    "revision": "on the Hub",
}
_WRITTEN = re.compile(
    r"data(-.+)?|merged|\.state|README\.md|manifest\.json|skipped-rows\.jsonl|prefixes.*\.txt"
)
"""The names of what a run puts in its output folder."""


def discover(
    options: Job, wanted: list[Wanted], scratch: str | None = None, known: Collection[str] = ()
) -> dict[FileInfo, str]:
    """The files that the inputs name: in their order, by path within a folder or glob, once each.

    Each comes with the split that its dataset declares or its name shows, and else with "train".

    No data file is opened, except that datasets and tables are copied to files in the folder
    `scratch`. It is made if needed; workers must be able to read it; the caller removes it.

    A path that holds nothing is an error, unless it held some of the `known` files.
    """
    listing: list[Input] = []
    objects, emptied = 0, None
    heeded: set[str] = set()
    for item in options.inputs:
        if isinstance(item, str):
            try:
                listing += _expand(item, options, heeded)
            except NothingThereError as error:
                if not _held_any(item, known):
                    raise
                emptied = emptied or error
        else:
            from tokshard.inputs.memory import spool

            assert scratch is not None, "an in-memory dataset needs a scratch folder"
            objects += 1
            listing += spool(item, f"dataset-{objects}", options, wanted, scratch)

    for option, kind in _CHOOSING_OPTIONS.items():
        if getattr(options, option) and option not in heeded:
            raise UsageError(
                f"--{option} would choose nothing, since no input is {kind}. "
                "Drop it, and name the files that you want."
            )
    listing = _distinct(listing)
    # A shell spells corpus/* as one argument for each file.
    refuse_copies([each.listed.path for each in listing if each.is_named], converted=False)
    splits = with_splits(listing, options)
    inputs = {listed.file: split for listed, split in splits.items() if listed.file}
    if not inputs:
        # All gone at once is more likely a disk that is not mounted.
        raise emptied or UsageError("the inputs lie in the output folder. Choose another --output.")
    for name in (each.name for each in inputs):
        if not name.isascii() and re.search("[\ud800-\udfff]", name):
            raise UsageError(f"the name of {os.fsencode(name)!r} is not valid UTF-8. Rename it.")
    return inputs


def _held_any(location: str, known: Collection[str]) -> bool:
    place = os.path.abspath(public_name(location)) if is_local(location) else public_name(location)
    return any(f"{name}/".startswith(f"{place}/") or fnmatchcase(name, place) for name in known)


def _distinct(listing: list[Input]) -> list[Input]:
    first: dict[str, Input] = {}
    for each in listing:
        first.setdefault(each.listed.real, each)
    links = [listed.path for listed, *_ in first.values() if listed.target in first]
    mention_unread(links, "a link to another input")
    return [each for each in first.values() if each.listed.target not in first]


def _expand(location: str, options: Job, heeded: set[str]) -> list[Input]:
    """Adds to `heeded` those of `_CHOOSING_OPTIONS` that apply to this input."""
    store, path = locate(location, options.revision)
    if scheme(location) == "hf":
        from tokshard.storage.hub import HubStore

        heeded.add("revision")
        if isinstance(store, HubStore) and store.is_whole:
            from tokshard.inputs.hub import data_files

            heeded.update(_CHOOSING_OPTIONS)
            return data_files(store, options)
    try:
        return _Search(store, options).expand(path)
    except OSError as error:
        why = error.strerror or describe(error)
        raise DataError(f"cannot list {error.filename or path}: {why}.") from None


class _SavedFile(msgspec.Struct):
    filename: str


class _SavedDataset(msgspec.Struct):
    """What `save_to_disk` writes in state.json, or for several splits in dataset_dict.json."""

    files: list[_SavedFile] = msgspec.field(name="_data_files", default=[])
    splits: list[str] = []


class _Search:
    """Looks through one store for what one path, folder or glob names."""

    def __init__(self, store: Store, options: Job) -> None:
        self._store = store
        self._options = options
        self._output = options.output and place_of(options.output)
        own_files = (options.tokenizer, options.chat_template, options.log_file)
        self._own_files = {place_of(path) for path in own_files if isinstance(path, str)}
        self._visited: set[str] = set()
        self._named: set[str] = set()
        """Files that a pattern or a saved dataset asks for, whatever their extension."""
        self._saved: dict[str, str] = {}
        """The files of each saved DatasetDict, with their splits."""
        self._passed_over: list[str] = []
        self._given_folders: set[str] = set()
        """The names that the user has spelled out, which are never private."""

    def expand(self, path: str) -> list[Input]:
        listed = self._store.find(path)
        if listed and self._in_output(listed):
            self._refuse_unless_written(listed)
            return []
        if listed and listed.file:
            return [each._replace(is_named=True) for each in found_together([listed], {})]

        found: list[Listed] = []
        checked: set[str] = set()
        self._given_folders.update((listed.path if listed else path).split("/"))
        for match in [listed] if listed else self._glob(path):
            if match.file:
                self._named.add(match.path)
            else:
                refuse_part_of_table(self._store, match, checked)
            found += [match] if match.file else self._walk(match)
        found = [each for each in found if each.real not in self._own_files]
        mention_unread(self._passed_over, "another output, or a program's logs or unfinished work")
        private = {each.path for each in found if self._in_private_folder(each.path)}
        chosen = choose(found, self._named, private, self._options, path)
        return found_together(chosen, self._saved)

    def _refuse_unless_written(self, listed: Listed) -> None:
        """A shell's pattern may match what a run has written. Anything else would be lost."""
        place = listed.target or listed.real
        name = place.removeprefix(self._output or "").lstrip("/").partition("/")[0]
        if name and not _WRITTEN.fullmatch(name) and place not in self._own_files:
            raise UsageError(
                f"{listed.path} is an input, and inputs cannot lie in the output folder. "
                "Move it, or choose another --output."
            )

    def _in_private_folder(self, path: str) -> bool:
        return "/_" in path and any(map(is_private, {*path.split("/")[:-1]} - self._given_folders))

    def _in_output(self, listed: Listed) -> bool:
        place = f"{listed.target or listed.real}/"
        return bool(self._output) and place.startswith(f"{self._output}/")

    def _children(self, folder: str) -> dict[str, Listed]:
        """A folder's listing, less what is hidden and what tokshard wrote."""
        listing = self._store.list(folder)
        if ".state" in listing and ("data" in listing or "manifest.json" in listing):
            self._passed_over.append(folder)
            return {}
        return {name: listed for name, listed in listing.items() if not self._in_output(listed)}

    def _walk(self, folder: Listed) -> Iterator[Listed]:
        if folder.real in self._visited:  # Links can lead in a circle.
            return
        self._visited.add(folder.real)
        listing = self._children(folder.path)
        if (saved := self._saved_dataset(folder.path, listing)) is not None:
            yield from saved
            return
        refuse_table(self._store, folder, listing)
        for name in _matching("*", listing):
            listed = listing[name]
            if listed.file:
                yield listed
            elif is_scratch(name):
                self._passed_over.append(listed.path)
            else:
                yield from self._walk(listed)

    def _saved_dataset(self, folder: str, listing: dict[str, Listed]) -> list[Listed] | None:
        """The files of a `save_to_disk` folder, which also holds caches that are not its rows."""
        index = listing.get("dataset_dict.json")
        if "dataset_info.json" in listing:
            index = index or listing.get("state.json")
        if not index or not index.file:
            return None
        try:
            with self._store.open(index.file) as file:
                saved = msgspec.json.decode(file.read(), type=_SavedDataset)
            splits = choose_splits(saved.splits, self._options, folder) if saved.splits else []
            files = [listing[each.filename] for each in saved.files]
            for split in splits:
                files += (of_split := list(self._walk(listing[split])))
                self._saved |= {listed.path: split for listed in of_split}
        except (msgspec.DecodeError, KeyError) as error:
            why = f"lists {error}, which is missing" if isinstance(error, KeyError) else "is broken"
            raise DataError(f"{index.path} {why}. Save the dataset again.") from None
        self._named.update(listed.path for listed in files)
        return files

    def _glob(self, pattern: str) -> list[Listed]:
        steps = pattern.rstrip("/").split("/")
        fixed = next((i for i, step in enumerate(steps) if re.search(r"[*?[]", step)), None)
        if fixed is None or is_web(pattern):
            raise NothingThereError(f"{pattern} does not exist. Check the path.")
        start = self._store.find("/".join(steps[:fixed]) or ("/" if fixed else "."))
        self._given_folders.update(start.path.split("/") if start else ())
        matches = list(self._matches(start, steps[fixed:], ())) if start and not start.file else []
        if not matches:
            raise NothingThereError(
                f"{pattern} does not exist, and matches nothing. Check the path."
            )
        return sorted(matches, key=lambda listed: listed.path if listed.file else f"{listed.path}/")

    def _matches(self, at: Listed, steps: list[str], trail: tuple[str, ...]) -> Iterator[Listed]:
        # "corpus/*" says no more about the files than "corpus" does.
        if not steps or steps in (["*"], ["**"]):
            yield at
            return
        if steps[0] == "**" and at.real in trail:
            return
        step, rest = steps[0], steps[1:]
        listing = self._children(at.path)
        if step == "**":
            yield from self._matches(at, rest, trail)
            rest, trail = steps, (*trail, at.real)
        for name in _matching(step, listing):
            if rest and listing[name].file:
                continue
            if is_scratch(name) and not listing[name].file and name != step:
                self._passed_over.append(listing[name].path)
            else:
                yield from self._matches(listing[name], rest, trail)


def _matching(step: str, listing: dict[str, Listed]) -> list[str]:
    """The names that one step of a glob matches. Brackets are text where a name has them."""
    names = [name for name in listing if step.startswith(".") or not is_hidden(name)]
    names.sort(key=lambda name: name if listing[name].file else f"{name}/")
    if not step.strip("*"):
        return names
    literal = [name for name in names if fnmatchcase(name, step.replace("[", "[[]"))]
    return literal or [name for name in names if fnmatchcase(name, step)]
