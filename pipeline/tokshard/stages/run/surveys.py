"""Surveys a job's inputs. A survey that is cut short saves its results for the next run."""

import contextlib
import math
import os
import re
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field

import msgspec

from tokshard.errors import DataError, InputError, TryAgainError, UsageError
from tokshard.inputs import Survey, survey_input
from tokshard.shaping.kind import Kind
from tokshard.stages.run.classes import with_labels
from tokshard.storage.base import FileInfo
from tokshard.storage.folder import STATE, Folder
from tokshard.storage.locations import is_local

_AT_ONCE = 8
_SAVED = f"{STATE}/surveys"
SECONDS_BETWEEN_SAVES = 5.0


class SavedSurveys:
    """Surveys that are not yet in a plan. They hold only for the settings with this `digest`."""

    def __init__(self, folder: Folder, digest: str, *, may_write: bool) -> None:
        self._folder = folder
        self._digest = digest
        self._may_write = may_write

    def load(self) -> dict[FileInfo, Survey]:
        surveys: dict[FileInfo, Survey] = {}
        names = [name for name in self._names() if self._digest in name]
        for content in self._folder.read_many(names):
            with contextlib.suppress(msgspec.DecodeError, UnicodeError):
                saved = msgspec.json.decode(content or b"", type=list[tuple[FileInfo, Survey]])
                surveys.update((_by_content(file), survey) for file, survey in saved)
        return surveys

    def add(self, surveys: list[tuple[FileInfo, Survey]]) -> None:
        if surveys and self._may_write:
            name = f"{_SAVED}/{self._digest}-{os.urandom(8).hex()}.json"
            with contextlib.suppress(DataError):  # It would only have saved time.
                self._folder.write(name, msgspec.json.encode(surveys))

    def clear(self) -> None:
        self._folder.delete(self._names())

    def _names(self) -> list[str]:
        names = self._folder.listing(_SAVED)
        return [f"{_SAVED}/{n}" for n in names if re.fullmatch(r"[0-9a-f]{32}-\w{16}\.json", n)]


def _by_content(file: FileInfo) -> FileInfo:
    """A new Hub commit changes every file's stamp, but only a changed file's checksum."""
    return FileInfo(file.name, file.size, "", file.checksum) if file.checksum else file


@dataclass
class Surveyed:
    surveys: dict[str, Survey] = field(default_factory=dict)
    failures: dict[str, InputError] = field(default_factory=dict)
    """By name, the inputs that cannot be read now."""


def survey_all(
    files: list[FileInfo],
    kind: Kind,
    known: dict[FileInfo, Survey],
    saved: SavedSurveys | None = None,
    deadline: float = math.inf,
) -> Surveyed:
    """Opens only the files that are new or have changed. Raises TryAgainError at the deadline."""
    known = {_by_content(file): survey for file, survey in known.items()}
    known |= saved.load() if saved else {}
    result, unseen, options, wanted = Surveyed(), [], kind.options, kind.wanted()
    for file in files:
        if survey := known.get(_by_content(file)):
            result.surveys[file.name] = survey.of(file)
        else:
            unseen.append(file)

    def survey_one(file: FileInfo) -> Survey:
        return with_labels(survey_input(file, options, wanted), kind)

    unsaved: list[tuple[FileInfo, Survey]] = []
    last_saved = time.monotonic()
    threads = ThreadPoolExecutor(_AT_ONCE)
    # Threads pay where the time goes into waiting or hashing; on small files they only contend.
    started: dict[FileInfo, Future[Survey]] = {
        file: threads.submit(copy_context().run, survey_one, file)
        for file in unseen
        if file.size > 1 << 20 or not is_local(file.name)
    }
    try:
        for done, file in enumerate(unseen):
            if done and time.monotonic() > deadline:
                raise TryAgainError(
                    f"the time limit came with {len(unseen) - done:,} of {len(files):,} inputs "
                    "still to plan. Run the same command again to go on."
                )
            try:
                future = started.pop(file, None)
                survey = future.result() if future else survey_one(file)
            except InputError as error:
                result.failures[file.name] = error
                continue
            result.surveys[file.name] = survey
            unsaved.append((file, survey))
            if saved and time.monotonic() - last_saved > SECONDS_BETWEEN_SAVES:
                saved.add(unsaved)
                unsaved, last_saved = [], time.monotonic()
    except BaseException as error:
        threads.shutdown(wait=False, cancel_futures=True)
        if saved and not isinstance(error, UsageError):  # A refused job leaves no trace.
            saved.add(unsaved + [(f, s.result()) for f, s in started.items() if _succeeded(s)])
        raise
    threads.shutdown()
    return result


def _succeeded(future: Future[Survey]) -> bool:
    return future.done() and not future.cancelled() and future.exception() is None
