"""Fetches a model's files from the Hugging Face Hub, through its client's cache."""

from dataclasses import dataclass
from pathlib import Path

from tokshard.errors import TokenizerError


@dataclass(frozen=True)
class HubModel:
    repository: str
    revision: str | None

    def __str__(self) -> str:
        return f"{self.repository}@{self.revision}" if self.revision else self.repository

    def pinned_to(self, fetched: Path) -> "HubModel":
        """This model at the commit of a fetched file, which names the file's folder."""
        return HubModel(self.repository, fetched.parent.name)

    def fetch(self, filename: str) -> Path | None:
        """A local copy of the file, or None if the model has no such file."""
        from huggingface_hub import errors, hf_hub_download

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
        except errors.LocalEntryNotFoundError:
            problem = (
                f"no such file or folder, and no {filename} could be fetched. If the model has "
                f"only a vocab.txt or the like, pass -t transformers:{self}. Otherwise the Hub "
                "cannot be reached: check the name and the connection, or give a local file"
            )
        except errors.EntryNotFoundError:
            return None
        except Exception as error:  # the client's HTTP library, and so its errors, vary by version
            reason = str(error).strip().partition("\n")[0]
            problem = f"cannot download {filename} ({reason}). Try again, or give a local file"
        raise TokenizerError(f"{self}: {problem}.")
