"""Finds a tokenizer.json, and undoes what saving or pasting did to it.

A clean file is not parsed here, since a compiled tokenizer is looked up by its digest alone.
"""

import gzip
import json
import os
import re
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import msgspec
import xxhash

from tokshard.base.logs import warn
from tokshard.engine.hub import HubModel
from tokshard.errors import TokenizerError

MAX_FILE_BYTES = 512 << 20
_BLOCK_BYTES = 64 << 20

_TOKENIZER = "tokenizer.json"
_FILE_SUFFIXES = (".json", ".gz", ".txt", ".model")
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@[\w./-]+)?", re.ASCII)
_HTML = re.compile(rb"<(!doctype\s+html|html|head|body)\b", re.IGNORECASE)
_OPENING_LINE = re.compile(rb'\A\s*\{|^[ \t]*\{\s*"\w+"\s*:', re.MULTILINE)
_CLOSING_FENCE = re.compile(rb"\n[ \t]*(```|~~~)|```\Z")
_ESCAPE = re.compile(rb"\\.")

CONVERSION_HINT = "pass -t transformers:MODEL, with its folder or Hub name"

Version = Literal["1.0", "2.0"]
"""Of the file's format. tokenizers 0.23.3 defines the first, and tokenizers 1.0.1 the second."""
Home = Path | HubModel | dict[str, bytes] | None
"""Where a model's other files are: in a folder, on the Hub, or in memory by their names."""


@dataclass(frozen=True)
class TokenizerFile:
    """The content of a tokenizer.json, and where it came from."""

    name: str
    data: bytes = field(repr=False)
    """UTF-8 JSON with LF line ends and nothing around it."""
    digest: str
    first_line: int = 1
    """The line of the original file on which `data` starts."""
    home: Home = field(default=None, repr=False)
    config_tokens: tuple[str, ...] = field(default=(), repr=False)
    """The added tokens that `data` has from the model's config, and not from the saved file."""

    @classmethod
    def from_bytes(cls, name: str, content: bytes, home: Home = None) -> "TokenizerFile":
        """Takes the uncompressed content of a file, as it was saved."""
        data, first_line = _find_json(name, _plain_utf8(name, content))
        return cls(name, data, xxhash.xxh3_128_hexdigest(data), first_line, home)

    def with_members(self, **members: object) -> "TokenizerFile":
        """With these top-level members replaced. The others keep their very bytes."""
        parts = msgspec.json.decode(self.data, type=dict[str, msgspec.Raw])
        data = msgspec.json.encode(parts | members)
        return replace(self, data=data, digest=xxhash.xxh3_128_hexdigest(data), first_line=1)

    def member(self, name: str, kind: Any) -> Any:
        """A top-level member as this type. None if it is absent, or wrong: compiling says why."""
        try:
            parts = msgspec.json.decode(self.data, type=dict[str, msgspec.Raw])
            return msgspec.json.decode(parts.get(name, b"null"), type=kind | None)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return None

    @property
    def version(self) -> Version:
        return "2.0" if self.member("version", str) == "2.0" else "1.0"

    @property
    def lasting_name(self) -> str:
        """A name that means the same from any folder."""
        return os.path.abspath(self.name) if isinstance(self.home, Path) else self.name

    def beside(self, name: str) -> bytes | None:
        """Another text file of the model, read or downloaded on each use."""
        if self.home is None or isinstance(self.home, dict):
            return (self.home or {}).get(name)
        path = self.home / name if isinstance(self.home, Path) else self.home.fetch(name)
        if path is None or not path.is_file():
            return None
        return read_text(path)


def read_text(path: Path) -> bytes:
    """A model's text file as UTF-8 with LF line ends, however it was saved."""
    return _plain_utf8(str(path), _read(path))


def read_tokenizer(given: str | os.PathLike[str]) -> TokenizerFile:
    """Reads a file, the tokenizer of a model folder, or that of a Hub name[@revision]."""
    name = os.fspath(given)
    if not name:
        raise TokenizerError("the tokenizer's name is empty. Give a file, a folder or a Hub name.")
    if is_hub_name(name):
        return _read_from_hub(name)
    path = Path(os.path.expanduser(name))
    if os.path.isdir(path):
        path = _find_in_folder(path)
    return TokenizerFile.from_bytes(str(path), _read(path), path.absolute().parent)


def is_hub_name(name: str) -> bool:
    """Whether `name` has the form of a Hub name, and is no path, not even a mistyped one."""
    if not _HUB_NAME.fullmatch(name) or os.path.lexists(name):
        return False
    if "@" in name:
        return True
    return not name.lower().endswith(_FILE_SUFFIXES) and not os.path.isdir(name.split("/")[0])


def _read_from_hub(name: str) -> TokenizerFile:
    repository, _, revision = name.partition("@")
    model = HubModel(repository, revision or None)
    path = model.fetch(_TOKENIZER)
    if path is None:
        raise TokenizerError(_no_tokenizer_json(name, "this Hub model"))
    return TokenizerFile.from_bytes(name, _read(path), model.pinned_to(path))


def _find_in_folder(folder: Path) -> Path:
    for path in (folder / _TOKENIZER, folder / f"{_TOKENIZER}.gz"):
        if os.path.lexists(path):
            return path
    raise TokenizerError(_no_tokenizer_json(str(folder), "this folder"))


def _no_tokenizer_json(name: str, what: str) -> str:
    return (
        f"{name}: {what} has no {_TOKENIZER}. To have transformers build one of a vocab.txt, a "
        f"vocab.json or a SentencePiece model, pass -t transformers:{name}"
    )


def _read(path: Path) -> bytes:
    """The file's content, decompressed if it is gzip, whatever its name."""
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            blocks: list[bytes] = []
            while sum(map(len, blocks)) <= MAX_FILE_BYTES and (block := stream.read(_BLOCK_BYTES)):
                blocks.append(block)
    except FileNotFoundError:
        raise TokenizerError(
            f"{path}: no such file or folder. Give a tokenizer.json, a model folder or a Hub name."
        ) from None
    except EOFError:
        raise TokenizerError(
            f"{path}: the gzip file ends early: it was cut off. Copy or download it again."
        ) from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise TokenizerError(
            f"{path}: the gzip file is damaged ({error}). Copy or download it again."
        ) from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise TokenizerError(f"{path}: cannot read the tokenizer: {reason}.") from None
    if sum(map(len, blocks)) > MAX_FILE_BYTES:
        raise TokenizerError(
            f"{path}: the content is larger than {MAX_FILE_BYTES >> 20} MiB, the limit for a "
            "tokenizer. Check that this is the right file."
        )
    return b"".join(blocks)


def _plain_utf8(name: str, content: bytes) -> bytes:
    """Undoes a BOM, UTF-16 or UTF-32, and CRLF. No JSON string can hold a raw CR."""
    encoding = json.detect_encoding(content)
    if encoding != "utf-8":
        try:
            content = content.decode(encoding).encode()
        except UnicodeError:
            raise TokenizerError(
                f"{name}: the file starts as {encoding} text, but is cut off, damaged or binary. "
                "Copy or download the tokenizer.json again."
            ) from None
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content


def _find_json(name: str, content: bytes) -> tuple[bytes, int]:
    """The JSON object in `content`, and the line on which it starts."""
    data = content.strip()
    if data.startswith(b"{") and data.endswith(b"}"):
        return data, 1 + content.count(b"\n", 0, content.index(b"{"))
    _refuse_other_formats(name, data)

    ignored = []
    if content.startswith(b"|") or b"\n|" in content:
        content = b"\n".join(map(_without_table_bars, content.split(b"\n")))
        ignored.append("the table bars on each line")
    opening = _OPENING_LINE.search(content)
    if opening is None:
        raise TokenizerError(
            f"{name}: this is not a tokenizer.json: no line opens a JSON object. "
            f"If the model has none, {CONVERSION_HINT}."
        )
    start = content.index(b"{", opening.start())
    above, data = content[:start], content[start:].rstrip()
    if fence := _CLOSING_FENCE.search(data):
        data = data[: fence.start()].rstrip()
        ignored.append("the code fence around the JSON")
    elif above.strip():
        ignored.append("the title above the JSON")
    if ignored:
        warn(f"{name}: ignoring {' and '.join(ignored)}")
    return data, 1 + above.count(b"\n")


def _without_table_bars(line: bytes) -> bytes:
    """No line of JSON starts or ends with a bar, or has the escape that Markdown gives one."""
    line = line.strip(b"| \t")
    if not line.strip(b"-:| "):  # the rule under a table's header
        return b""
    return _ESCAPE.sub(lambda escape: b"|" if escape[0] == rb"\|" else escape[0], line)


def _refuse_other_formats(name: str, data: bytes) -> None:
    head = data[:1024]
    if not head:
        problem = "the file is empty. Copy or download it again"
    elif head.startswith(b"version https://git-lfs"):
        problem = "this is a Git LFS pointer, not the tokenizer itself. Run `git lfs pull`"
    elif head.startswith(b"<") and _HTML.search(head):
        problem = "this is an HTML page, not a tokenizer.json. Download the raw file"
    elif b"\0" in head:
        problem = (
            "this is a binary file, such as a SentencePiece model, not a tokenizer.json. "
            f"If the model has none, {CONVERSION_HINT}"
        )
    else:
        return
    raise TokenizerError(f"{name}: {problem}.")
