"""Fetches a model's files from the Hugging Face Hub, through its client's cache.

Most models lack some of the files that we look for. The client raises one error both for such a
file and for a lost connection, and to go on after the second would take another EOS or template in
silence. So a file counts as absent only if a server has said so, now or earlier.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from tokshard.errors import TokenizerError
from tokshard.storage.retries import http_status

_answers: ContextVar["dict[tuple[HubModel, str], Path | None] | None"] = ContextVar(
    "answers", default=None
)


@contextlib.contextmanager
def asking_once() -> Iterator[None]:
    """For several jobs in a row: they all get one commit of a model, with one request for it."""
    token = _answers.set({})
    try:
        yield
    finally:
        _answers.reset(token)


@dataclass(frozen=True)
class HubModel:
    repository: str
    revision: str | None
    snapshot: Path | None = None
    """The cache's folder for the commit, once a first file has shown which commit that is."""

    def __str__(self) -> str:
        return f"{self.repository}@{self.revision}" if self.revision else self.repository

    def pinned_to(self, fetched: Path) -> "HubModel":
        """This model at the commit of a fetched file, which names the file's folder."""
        return HubModel(self.repository, fetched.parent.name, fetched.parent)

    def fetch(self, filename: str) -> Path | None:
        """A local copy of the file, or None if the model has no such file."""
        if (answers := _answers.get()) is None:
            return self._download(filename)
        if (self, filename) not in answers:
            answers[self, filename] = self._download(filename)
        return answers[self, filename]

    def _download(self, filename: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        if self._is_known_to_lack(filename):
            return None
        try:
            return Path(hf_hub_download(self.repository, filename, revision=self.revision))
        except errors.GatedRepoError:
            problem = "this Hub model is gated. Accept its terms on the Hub, and set HF_TOKEN"
        except errors.RevisionNotFoundError:
            problem = "this Hub model has no such revision. Give a branch, a tag or a commit"
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            problem = (
                "no such file, folder or Hub model. Check the name; a private model needs HF_TOKEN"
            )
        except errors.LocalEntryNotFoundError as error:
            # A mirror's 404 lacks the header that tells the client what was not found.
            status = http_status(error.__cause__ or error)
            if status == 404 and self.snapshot and filename not in (self._listed_files() or ()):
                self._note_absence(filename)
                return None
            problem = self._why_not_fetched(filename, status)
        except errors.EntryNotFoundError:
            return None
        except Exception as error:  # the client's HTTP library, and so its errors, vary by version
            reason = str(error).strip().partition("\n")[0]
            problem = f"cannot download {filename} ({reason}). Try again, or give a local file"
        raise TokenizerError(f"{self}: {problem}.")

    def _why_not_fetched(self, filename: str, status: int | None) -> str:
        cause = f"answers with HTTP {status}" if status else "cannot be reached"
        if self.snapshot:
            return (
                f"the Hub {cause}, and the cache lacks {filename}, which the model may have. Run "
                "again when the Hub answers. For a machine that is offline, fill the cache with "
                f"`hf download {self.repository}`. To use only what is cached, pass "
                f"-t {self.snapshot}"
            )
        if status == 404:
            return (
                f"no such file or folder, and the Hub has no such model, revision or {filename}. "
                "Check the name. If the model has only a vocab.txt or the like, pass "
                f"-t transformers:{self}"
            )
        return (
            f"no such file or folder, the cache has no {filename} of this name, and the Hub "
            f"{cause}. Check the name and the connection, or give a local file"
        )

    def _is_known_to_lack(self, filename: str) -> bool:
        """Whether the cache shows that the commit has no such file. A commit never changes."""
        if self.snapshot is None or (self.snapshot / filename).exists():
            return False
        if (listed := self._listed_files()) is not None:
            return filename not in listed
        # Earlier clients keep no list. Only a download of the whole model brings .gitattributes.
        is_whole = (self.snapshot / ".gitattributes").exists()
        return is_whole or _absence_marker(self.snapshot, filename).exists()

    def _listed_files(self) -> set[str] | None:
        """The commit's files, if `snapshot_download` has left their list in the cache."""
        try:
            from huggingface_hub import get_cached_repo_tree

            listed = get_cached_repo_tree(self.repository, revision=self.revision)
        except Exception:  # An earlier client has neither the function nor the type of its error.
            return None
        return {file.path for file in listed}

    def _note_absence(self, filename: str) -> None:
        """Does what the client does after the Hub's own 404, so that a later run works offline."""
        assert self.snapshot
        marker = _absence_marker(self.snapshot, filename)
        with contextlib.suppress(OSError):  # The cache may be read-only.
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def _absence_marker(snapshot: Path, filename: str) -> Path:
    return snapshot.parents[1] / ".no_exist" / snapshot.name / filename
