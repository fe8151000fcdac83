"""Opens an output for reading."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from tokshard.engine.files import TokenizerFile
from tokshard.errors import DataError, UsageError
from tokshard.job import Job
from tokshard.sinks import sink_for
from tokshard.state.ledger import TOKENIZER, Ledger, read_tokenizer_copy
from tokshard.state.manifest import Manifest, Part
from tokshard.state.store import Store, open_store
from tokshard.storage import describe


@dataclass(frozen=True)
class Output:
    store: Store
    manifest: Manifest
    """If the output is not complete, a manifest of the parts that are finished."""
    complete: bool

    @classmethod
    def open(cls, location: str) -> "Output":
        store = open_store(location)
        if manifest := Manifest.read(store):
            return cls(store, manifest, complete=True)
        ledger = Ledger(store)
        if ledger.plan is None:
            raise not_an_output(store)
        finished = ledger.finished(ledger.tasks, reread=False)
        return cls(store, Manifest.of(ledger.plan, finished), complete=False)

    @property
    def job(self) -> Job:
        """The options that the output was made with."""
        return self.manifest.settings.job(self.store.location)

    def parts(self) -> list[Part]:
        """The parts that have rows, in order."""
        return [part for part in self.manifest.parts if part.files]

    def read(self, part: Part, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Streams a part's rows."""
        try:
            with contextlib.ExitStack() as stack:
                files = [stack.enter_context(self.store.open(file.path)) for file in part.files]
                yield from sink_for(self.manifest.settings.format).read(files, columns)
        except (OSError, ValueError, pa.ArrowException) as error:
            raise DataError(
                f"{self.store.url(part.files[0].path)} is damaged ({describe(error)}). "
                "Remove it and run the job again."
            ) from None

    def tokenizer_file(self) -> TokenizerFile:
        file = read_tokenizer_copy(self.store, self.manifest.settings.tokenizer_digest)
        if file is None:
            raise DataError(
                f"{self.store.url(TOKENIZER)}, the output's copy of its tokenizer, is missing or "
                "damaged. Run the job again to restore it."
            )
        return file


def not_an_output(store: Store) -> UsageError:
    return UsageError(
        f"{store.location} is not an output of tokshard: it has no manifest and no plan. "
        "Give the folder that was passed to --output."
    )
