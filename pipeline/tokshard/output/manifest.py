"""The manifest: what a complete output holds. Its presence says that the output is complete."""

import re
from collections import Counter

import msgspec
import numpy as np
import xxhash

from tokshard.base.arrays import Integers
from tokshard.base.counts import Counts
from tokshard.inputs.model import SPLIT_NAME
from tokshard.output.receipts import WrittenFile
from tokshard.output.settings import Settings
from tokshard.output.versions import FORMAT_VERSION, decode
from tokshard.storage.folder import Folder

MANIFEST = "manifest.json"
SKIPPED_ROWS = "skipped-rows.jsonl"
DATA = "data"
REMOVED = "removed"
REMOVED_PATH = re.compile(rf"{REMOVED}/removed-\d{{6,}}-\d{{6,}}\.parquet")
PART_NAME = re.compile(r"part-\d{6,}-\d{6,}")


def folder_of(split: str) -> str:
    """Not a subfolder of `data`, where pyarrow and polars would read it as more training rows."""
    return DATA if split == "train" else f"{DATA}-{split}"


class InputFile(msgspec.Struct, frozen=True, gc=False):
    name: str
    bytes: int
    fingerprint: str


class Part(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    name: str
    input: int
    """An index into the manifest's inputs: that of the part's first row."""
    first_row: int
    """The shard's first row in that input, from 0."""
    files: list[WrittenFile]
    counts: Counts
    inputs: list[int] = []
    """All the part's inputs, if it has several."""
    rows_by_input: list[int] = []
    """The output rows of each of those, unless rows are packed."""
    split: str = "train"
    by_source: list[tuple[int, int]] = []
    """In a mix, the part's documents and tokens from each source."""

    @property
    def folder(self) -> str:
        return folder_of(self.split)

    def inputs_of(self, rows: Integers) -> Integers:
        """The input of each of these output rows. Packed rows all count for the first."""
        places = np.cumsum(self.rows_by_input).searchsorted(rows, "right")
        return np.take(self.inputs or [self.input], places, mode="clip")


class ValueContribution(msgspec.Struct, frozen=True):
    """What the documents with one value of `--balance` give to the training split."""

    tokens: int
    share: float
    """These tokens divided by all that their source gives."""
    epochs: float
    available_tokens: int

    @classmethod
    def of(cls, tokens: int, of_source: int, available: int) -> "ValueContribution":
        return cls(tokens, tokens / max(of_source, 1), tokens / max(available, 1), available)


class Contribution(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one source gives to the training split of a mix."""

    documents: int
    tokens: int
    share: float
    epochs: float
    available_tokens: int
    """Those of one epoch: all the source's tokens that are neither held out nor removed."""
    removed: int = 0
    """Its rows in `removed/`."""
    removed_tokens: int = 0
    removed_by_reason: dict[str, int] = {}
    by: dict[str, ValueContribution] = {}

    @classmethod
    def of(cls, documents: int, tokens: int, everything: int, available: int) -> "Contribution":
        return cls(
            documents, tokens, tokens / max(everything, 1), tokens / max(available, 1), available
        )

    def with_loss(self, reason: str, documents: int, tokens: int) -> "Contribution":
        by_reason = Counter(self.removed_by_reason) + Counter({reason: documents})
        return msgspec.structs.replace(
            self,
            removed=self.removed + documents,
            removed_tokens=self.removed_tokens + tokens,
            removed_by_reason=dict(sorted(by_reason.items())),
        )


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """Holds no time, host or stamp, so that equal work gives an equal manifest."""

    format_version: int = FORMAT_VERSION
    settings: Settings
    counts: Counts
    sources: dict[str, Contribution] = {}
    inputs: list[InputFile]
    parts: list[Part]
    benchmarks: dict[str, InputFile] = {}
    """For a mix: the outputs that `--exclude` has named."""
    removed: list[WrittenFile] = []
    """For a mix: the files of `removed/`."""

    def __post_init__(self) -> None:
        """A ValueError here makes a damaged file fail as it is decoded."""
        if not all(REMOVED_PATH.fullmatch(file.path) for file in self.removed):
            raise ValueError("a file of removed documents has the wrong name")
        for part in self.parts:
            paths = [f"{part.folder}/{part.name}{suffix}" for suffix in self.settings.suffixes]
            is_named = PART_NAME.fullmatch(part.name) and re.fullmatch(SPLIT_NAME, part.split)
            if not is_named or [file.path for file in part.files] not in ([], paths):
                raise ValueError(f"the part {part.name!r} has the wrong name or files")
            if not all(0 <= index < len(self.inputs) for index in (part.input, *part.inputs)):
                raise ValueError(f"the part {part.name!r} names an input that is not listed")
            sources = len(self.sources)
            if len(part.by_source) != sources or sources not in (0, len(self.inputs)):
                raise ValueError(f"the part {part.name!r} does not have a count for each source")

    @property
    def folders(self) -> list[str]:
        return list(dict.fromkeys([DATA, *(part.folder for part in self.parts)]))

    def fingerprint(self) -> str:
        """A digest of the parts' names and checksums."""
        files = (f"{file.path} {file.xxh3_128}\n" for part in self.parts for file in part.files)
        return xxhash.xxh3_128_hexdigest("".join(files).encode())

    @classmethod
    def read(cls, folder: Folder) -> "Manifest | None":
        content = folder.read(MANIFEST)
        if content is None:
            return None
        return decode(content, cls, folder.url(MANIFEST), "Run the job again to rewrite it.")

    def encode(self) -> bytes:
        """JSON with a line for each input and part, so that it can be searched and compared."""
        lines = []
        for name, value in msgspec.structs.asdict(self).items():
            if value == {} or (name, value) == ("removed", []):
                continue
            if isinstance(value, list):
                text = b"[\n%s\n]" % b",\n".join(map(msgspec.json.encode, value))
            else:
                text = msgspec.json.format(msgspec.json.encode(value))
            lines.append(b'"%s": %s' % (name.encode(), text))
        return b"{\n  %s\n}\n" % b",\n".join(lines).replace(b"\n", b"\n  ")
