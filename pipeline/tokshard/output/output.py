"""Opens an output for reading."""

import contextlib
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import BinaryIO, TypeVar, cast

import numpy as np
import pyarrow as pa

from tokshard.base.arrays import IdType, Integers, flat_values, lengths_of, row_sums, to_numpy
from tokshard.base.contents import Contents
from tokshard.base.wording import describe, plural
from tokshard.engine.files import TokenizerFile
from tokshard.engine.languages import Languages
from tokshard.engine.loading import load_tokenizer
from tokshard.engine.tokenizer import Tokenizer
from tokshard.errors import DataError, TokshardError, UsageError
from tokshard.output.earlier import earlier_contents
from tokshard.output.formats import Sink, Vocabulary, sink_for
from tokshard.output.formats.base import RowEnds
from tokshard.output.ledger import TOKENIZER, Ledger, read_tokenizer_copy
from tokshard.output.manifest import Manifest, Part
from tokshard.output.private import HIDDEN, read_manifest
from tokshard.output.receipts import WrittenFile
from tokshard.storage.folder import Folder
from tokshard.storage.hashing import HashingReader

T = TypeVar("T")
_Read = Callable[[Sink, list[BinaryIO]], Iterable[T]]


@dataclass(frozen=True)
class Output:
    folder: Folder
    manifest: Manifest
    """If the output is not complete, a manifest of the parts that are finished."""
    complete: bool

    @classmethod
    def open(cls, location: str) -> "Output":
        folder = Folder(location)
        if manifest := read_manifest(folder):
            return cls(folder, manifest, complete=True)
        ledger = Ledger(folder)
        if ledger.plan is None:
            raise not_an_output(folder)
        finished = ledger.finished(ledger.tasks, reread=False)
        return cls(folder, ledger.plan.manifest(finished), complete=False)

    @cached_property
    def contents(self) -> Contents:
        return self.manifest.settings.contents or self.earlier_contents(self.find_tokenizer())

    def earlier_contents(self, file: TokenizerFile | None) -> Contents:
        first = next((next(self.read(part)) for part in self.parts()), pa.record_batch({}))
        return earlier_contents(self.manifest, first, Tokenizer(file) if file else None)

    @property
    def is_mix(self) -> bool:
        return self.manifest.settings.stage == "mix"

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.tokenizer_file())

    def parts(self, split: str | None = None) -> list[Part]:
        """The parts that have rows, in order: all, or those of one split."""
        return [part for part in self.manifest.parts if part.files and split in (None, part.split)]

    def splits(self) -> list[str]:
        """Those that have rows."""
        return list(dict.fromkeys(part.split for part in self.parts()))

    def find_row(self, row: int, split: str | None = None) -> tuple[Part, int]:
        """The part that holds a row, and the row's number in that part."""
        rest = row
        for part in self.parts(split):
            if rest < part.counts.rows_out:
                return part, rest
            rest -= part.counts.rows_out
        rows = plural(row - rest, "row") + (f" in {split!r}" if split else "")
        raise UsageError(
            f"there is no row {row:,}: {self.folder.location} has {rows}"
            f"{'' if self.complete else ' so far'}, counted from 0. Give a lower --row."
        )

    def check_files(self, files: Iterable[WrittenFile]) -> None:
        for file in files:
            self._require_checksum(file, self.folder.checksum(file.path))

    def _require_checksum(self, file: WrittenFile, found: str) -> None:
        if found != file.xxh3_128:
            raise DataError(
                f"{self.folder.url(file.path)} does not match its checksum. If the output is being "
                "written, wait for that. Otherwise run `tokshard verify` on it, then its job."
            )

    def read(
        self, part: Part, columns: Sequence[str] | None = None, first_row: int = 0
    ) -> Iterator[pa.RecordBatch]:
        """Streams a part's rows, from `first_row` on."""
        return self._reading(part, lambda sink, files: sink.read(files, columns, first_row))

    def read_schema(self, part: Part) -> pa.Schema:
        (schema,) = self._reading(part, lambda sink, files: [sink.read_schema(files)])
        return schema

    def read_checked(
        self, part: Part, per_token: Sequence[str], per_row: Sequence[str], id_type: IdType
    ) -> Iterator[pa.RecordBatch]:
        """By the quickest way, once the caller has checked the part: see `Sink.read_checked`."""
        return self._reading(
            part, lambda sink, files: sink.read_checked(files, per_token, per_row, id_type)
        )

    def read_ids(self, part: Part, id_type: IdType) -> Iterator[pa.Array]:
        """`read_checked`, of the ids alone."""
        return self._reading(part, lambda sink, files: sink.read_ids(files, id_type))

    def read_row_ends(self, part: Part) -> Iterator[RowEnds]:
        """Each row's length and last id. Trust none until all are read: see `_checking`."""
        return self._checking(part, part.files, lambda sink, files: sink.read_row_ends(files))

    def read_lengths(self, part: Part) -> Iterator[Integers]:
        """Like `read_row_ends`, but of a part that has an index, it checks that alone."""
        checked = part.files[1:] or part.files
        return self._checking(part, checked, lambda sink, files: sink.read_lengths(files))

    def _checking(self, part: Part, checked: list[WrittenFile], read: _Read[T]) -> Iterator[T]:
        """Reads and checks in one pass if the format allows it. Damage then shows at the end."""

        def read_and_check(sink: Sink, files: list[BinaryIO]) -> Iterator[T]:
            if not sink.measures_damaged_files_safely:
                self.check_files(checked)
                yield from read(sink, files)
                return
            reader = HashingReader(files[0])
            try:
                yield from read(sink, [cast(BinaryIO, reader)])
            except Exception:  # Damage may raise anything, and the checksum tells the cause.
                self._require_checksum(part.files[0], reader.checksum())
                raise
            self._require_checksum(part.files[0], reader.checksum())

        return self._reading(part, read_and_check)

    def _reading(self, part: Part, read: _Read[T]) -> Iterator[T]:
        settings = self.manifest.settings
        sink = sink_for(settings.format, Vocabulary(eos=settings.token_ids.get("eos_id")))
        try:
            with contextlib.ExitStack() as stack:
                files = [stack.enter_context(self.folder.open(file.path)) for file in part.files]
                yield from read(sink, files)
        except (OSError, ValueError, EOFError, zlib.error, pa.ArrowException) as error:
            raise DataError(
                f"{self.folder.url(part.files[0].path)} is damaged ({describe(error)}). "
                "Remove it and run the job again."
            ) from None

    def original_tokenizer(self) -> TokenizerFile | None:
        """The tokenizer where it was when the output was begun, with the model's other files."""
        if f"{HIDDEN}/" not in (name := self.manifest.settings.tokenizer):
            with contextlib.suppress(TokshardError):
                return self._load_tokenizer(name)
        return None

    def _load_tokenizer(self, name: str) -> TokenizerFile:
        """Raises UsageError unless it is the one that the output was made with."""
        settings = self.manifest.settings
        options = settings.resolved or settings.options
        load = partial(load_tokenizer, name, add_prefix_space=bool(options.get("add_prefix_space")))
        # Formats 1 and 2 had neither the config's tokens nor the languages.
        if (file := load(config_tokens=False)).digest == settings.tokenizer_digest:
            return file
        if (file := load(languages=Languages.of(options))).digest == settings.tokenizer_digest:
            return file
        raise UsageError(
            f"{name} is not the tokenizer that {self.folder.location} was made with. "
            f"Give that one, {settings.tokenizer}."
        )

    def find_tokenizer(self, name: str | None = None) -> TokenizerFile | None:
        """The user may `name` it, for an output that was published without its .state folder."""
        if name:
            return self._load_tokenizer(name)
        copy = read_tokenizer_copy(self.folder, self.manifest.settings.tokenizer_digest)
        return copy or self.original_tokenizer()

    def tokenizer_file(self) -> TokenizerFile:
        file = read_tokenizer_copy(self.folder, self.manifest.settings.tokenizer_digest)
        if file is None:
            raise DataError(
                f"{self.folder.url(TOKENIZER)}, the output's copy of its tokenizer, is missing or "
                "damaged. Run the job again to restore it."
            )
        return file


def token_counts(batch: pa.RecordBatch, column: str) -> Integers:
    """Each row's tokens: without padding by `Contents.length_column`, with it by any other."""
    if column == "length":
        return to_numpy(batch[column]).astype(np.int64)
    if column in ("seq_lengths", "attention_mask"):
        return row_sums(batch[column], flat_values(batch[column]))
    return lengths_of(batch[column]).astype(np.int64)


def not_an_output(folder: Folder) -> UsageError:
    return UsageError(
        f"{folder.location} is not an output of tokshard: it has no manifest and no plan. "
        "Give the folder that was passed to --output."
    )
