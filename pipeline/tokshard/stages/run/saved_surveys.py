"""Surveys that are not yet in a plan, saved for the next run and for other ranks."""

import contextlib
import os
import re

import msgspec

from tokshard.errors import DataError
from tokshard.inputs.model import Survey
from tokshard.storage.base import FileInfo
from tokshard.storage.folder import STATE, Folder

Surveys = list[tuple[FileInfo, Survey]]

_SAVED = f"{STATE}/surveys"


class SavedSurveys:
    """They hold only for the settings with this `digest`."""

    def __init__(self, folder: Folder, digest: str, *, may_write: bool) -> None:
        self.folder = folder
        self.may_write = may_write
        self._digest = digest
        self._seen: set[str] = set()

    def load(self) -> Surveys:
        """Those that others have saved since the last call."""
        names = [n for n in self._names() if self._digest in n and n not in self._seen]
        self._seen.update(names)
        surveys: Surveys = []
        for content in self.folder.read_many(names):
            with contextlib.suppress(msgspec.DecodeError, UnicodeError):
                surveys += msgspec.json.decode(content or b"", type=Surveys)
        return surveys

    def add(self, surveys: Surveys) -> None:
        if surveys and self.may_write:
            name = f"{_SAVED}/{self._digest}-{os.urandom(8).hex()}.json"
            self._seen.add(name)
            with contextlib.suppress(DataError):  # It would only have saved time.
                self.folder.write(name, msgspec.json.encode(surveys))

    def clear(self) -> None:
        self.folder.delete(self._names())

    def _names(self) -> list[str]:
        names = self.folder.listing(_SAVED)
        return [f"{_SAVED}/{n}" for n in names if re.fullmatch(r"[0-9a-f]{32}-\w{16}\.json", n)]
