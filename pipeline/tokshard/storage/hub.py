"""Datasets on the Hugging Face Hub. Each run pins one commit, and streams its files.

An input is named without the revision, so that a new commit redoes only the files it changed.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import BinaryIO, TypeVar
from urllib.parse import unquote

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError, OfflineModeIsEnabled
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from tokshard.errors import UsageError
from tokshard.storage.base import FileInfo, Listed, Store
from tokshard.storage.retries import http_status, retry
from tokshard.storage.web import WebStore

T = TypeVar("T")

HUB_URL = re.compile(
    r"(?i:hf)://datasets/(?P<repo>[^/@]+(?:/[^/@]+)?)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(?P<path>.*))?"
)


class HubStore(Store):
    """One dataset at one commit."""

    def __init__(self, url: str, revision: str | None = None) -> None:
        match = HUB_URL.fullmatch(url)
        if not match:
            raise UsageError(f"{url} is not a Hub dataset. Write hf://datasets/OWNER/NAME.")
        if revision and match["revision"] and revision != unquote(match["revision"]):
            raise UsageError(f"{url} names one revision and --revision another. Keep one.")
        self.repository = match["repo"]
        self.root = f"hf://datasets/{self.repository}"
        self.path = f"{self.root}/{match['path'] or ''}".rstrip("/")
        self.is_whole = self.path == self.root
        self._api = huggingface_hub.HfApi()
        self._listings: dict[str, dict[str, Listed]] = {}
        revision = unquote(match["revision"] or "") or revision
        if not revision or not re.fullmatch("[0-9a-f]{40}", revision):
            revision = self.ask(
                lambda: self._api.dataset_info(self.repository, revision=revision).sha
            )
        self.commit = revision

    def find(self, path: str) -> Listed | None:
        if path == self.root:
            return Listed(path)
        folder, _, name = path.rpartition("/")
        return self.list(folder).get(name)

    def parent(self, path: str) -> str | None:
        return None if path == self.root else super().parent(path)

    def open(self, file: FileInfo) -> BinaryIO:
        url = huggingface_hub.hf_hub_url(
            self.repository, self._inside(file.name), repo_type="dataset", revision=self.commit
        )
        headers = build_hf_headers(library_name="tokshard")
        return WebStore(url, file.name, headers, never_changes=True).open(file)

    def list(self, folder: str) -> dict[str, Listed]:
        if folder not in self._listings:
            self._listings[folder] = self.ask(lambda: self._fetch_listing(folder))
        return self._listings[folder]

    def _fetch_listing(self, folder: str) -> dict[str, Listed]:
        entries = {}
        list_tree = partial(self._api.list_repo_tree, repo_type="dataset", revision=self.commit)
        try:
            for item in list_tree(self.repository, self._inside(folder) or None):
                name, file = f"{self.root}/{item.path}", None
                if isinstance(item, RepoFile):
                    digest = item.lfs.sha256 if item.lfs else item.blob_id
                    pinned = f"{self.root}@{self.commit}/{item.path}"
                    file = FileInfo(name, item.size, f"{self.commit}:{digest}", digest, pinned)
                entries[item.path.rpartition("/")[2]] = Listed(name, file)
        except EntryNotFoundError:
            return {}
        return entries

    def _inside(self, path: str) -> str:
        return path.removeprefix(self.root).lstrip("/")

    def ask(self, request: Callable[[], T]) -> T:
        """Makes a request about this dataset, with retries and with errors in our words."""

        def attempt() -> T:
            try:
                return request()
            except OfflineModeIsEnabled:
                raise UsageError(f"{self.root} needs the Hub, but HF_HUB_OFFLINE is set.") from None
            except Exception as error:
                if http_status(error) not in (401, 403, 404):
                    raise
                raise UsageError(
                    f"the Hub has no {self.root} at this revision, or it is private or gated. "
                    "Check the name and --revision, and log in or set HF_TOKEN."
                ) from None

        return retry(attempt, f"list {self.root}")
