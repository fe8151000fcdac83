"""Datasets on the Hugging Face Hub. Each run pins one commit, and streams its files.

An input is named without the revision, so that a new commit redoes only the files it changed.
"""

import logging
import re
from collections.abc import Callable
from typing import BinaryIO, TypeVar
from urllib.parse import unquote

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError, OfflineModeIsEnabled
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from tokshard import storage
from tokshard.errors import UsageError
from tokshard.job import Job
from tokshard.sources import formats
from tokshard.sources.model import Input
from tokshard.sources.splits import choose_splits
from tokshard.sources.stores.base import Entry
from tokshard.sources.stores.web import WebStore

log = logging.getLogger(__name__)
T = TypeVar("T")

_URL = re.compile(
    r"(?i:hf)://datasets/(?P<repo>[^/@]+(?:/[^/@]+)?)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(?P<path>.*))?"
)


class HubStore:
    """One dataset at one commit."""

    def __init__(self, url: str, revision: str | None = None) -> None:
        match = _URL.fullmatch(url)
        if not match:
            raise UsageError(f"{url} is not a Hub dataset. Write hf://datasets/OWNER/NAME.")
        if revision and match["revision"] and revision != unquote(match["revision"]):
            raise UsageError(f"{url} names one revision and --revision another. Keep one.")
        self._repo = match["repo"]
        self._root = f"hf://datasets/{self._repo}"
        self.path = f"{self._root}/{match['path'] or ''}".rstrip("/")
        self.is_whole = self.path == self._root
        self._api = huggingface_hub.HfApi()
        self._listings: dict[str, dict[str, Entry]] = {}
        revision = unquote(match["revision"] or "") or revision
        if not revision or not re.fullmatch("[0-9a-f]{40}", revision):
            revision = self._ask(lambda: self._api.dataset_info(self._repo, revision=revision).sha)
        self._commit = revision

    def find(self, path: str) -> Entry | None:
        if path == self._root:
            return Entry(path)
        folder, _, name = path.rpartition("/")
        return self.list(folder).get(name)

    def open(self, input: Input) -> BinaryIO:
        url = huggingface_hub.hf_hub_url(
            self._repo, self._inside(input.name), repo_type="dataset", revision=self._commit
        )
        return WebStore(url, build_hf_headers(library_name="tokshard")).open(input)

    def data_files(self, job: Job) -> list[Input]:
        """The files that `datasets` would load for the job's config and splits."""
        splits = self._ask(lambda: self._splits(job.config))
        inputs = []
        for split in choose_splits([*splits], job, self._root):
            for url in splits[split]:
                match = _URL.fullmatch(url)
                entry = match and self.find(f"{self._root}/{match['path']}")
                if not entry or not entry.file:
                    raise UsageError(
                        f"{self._root} keeps its data in {storage.redact(url)}, which is not a "
                        "file of its own. Load it with datasets and pass that as the input."
                    )
                inputs.append(entry.file)
        kinds = {formats.BY_EXTENSION.get(formats.extension(each.name)) for each in inputs}
        if "text" in kinds and not job.input_format:
            log.warning(
                "each text file of %s is read as one document. For a document a line, "
                "as datasets reads them, pass --input-format lines.",
                self._root,
            )
        return inputs

    def _splits(self, config: str | None) -> dict[str, list[str]]:
        # datasets can take a failed request for a missing file, and go on without it.
        answer = self._ask_datasets(config)
        if answer != self._ask_datasets(config):
            raise ConnectionError("the Hub gave two different lists of files")
        if isinstance(answer, str):
            raise UsageError(f"{self._root}: {answer}. Check --config.")
        return answer

    def _ask_datasets(self, config: str | None) -> dict[str, list[str]] | str:
        """The files of each split, or why there are none."""
        import datasets

        try:
            builder = datasets.load_dataset_builder(self._repo, config, revision=self._commit)
        except (ValueError, RuntimeError, FileNotFoundError) as error:
            unreached = "LocalEntryNotFoundError" in str(error)
            if unreached or storage.http_status(error) in (429, *range(500, 600)):
                raise ConnectionError(storage.describe(error)) from error
            why = storage.redact(str(error)).partition("Example of usage")[0]
            return " ".join(why.split()).rstrip(".")
        if not builder.config.data_files:  # After a failed request, datasets tries its cache.
            raise ConnectionError("the Hub did not list the dataset's files")
        return {str(split): list(urls) for split, urls in builder.config.data_files.items()}

    def list(self, folder: str) -> dict[str, Entry]:
        if folder not in self._listings:
            self._listings[folder] = self._ask(lambda: self._fetch_listing(folder))
        return self._listings[folder]

    def _fetch_listing(self, folder: str) -> dict[str, Entry]:
        entries = {}
        try:
            for item in self._api.list_repo_tree(
                self._repo, self._inside(folder) or None, repo_type="dataset", revision=self._commit
            ):
                name, file = f"{self._root}/{item.path}", None
                if isinstance(item, RepoFile):
                    digest = item.lfs.sha256 if item.lfs else item.blob_id
                    pinned = f"{self._root}@{self._commit}/{item.path}"
                    file = Input(name, item.size, f"{self._commit}:{digest}", digest, pinned)
                entries[item.path.rpartition("/")[2]] = Entry(name, file)
        except EntryNotFoundError:
            return {}
        return entries

    def _inside(self, path: str) -> str:
        return path.removeprefix(self._root).lstrip("/")

    def _ask(self, request: Callable[[], T]) -> T:
        def attempt() -> T:
            try:
                return request()
            except OfflineModeIsEnabled:
                raise UsageError(
                    f"{self._root} needs the Hub, but HF_HUB_OFFLINE is set."
                ) from None
            except Exception as error:
                if storage.http_status(error) not in (401, 403, 404):
                    raise
                raise UsageError(
                    f"the Hub has no {self._root} at this revision, or it is private or gated. "
                    "Check the name and --revision, and log in or set HF_TOKEN."
                ) from None

        return storage.retry(attempt, f"list {self._root}")
