"""The bytes of a text format: decompressed, as UTF-8, with no byte order mark, maybe in lines."""

import bz2
import codecs
import io
import json
import lzma
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow as pa
from zlib_ng import gzip_ng

from tokshard.errors import UsageError
from tokshard.sources.formats import base
from tokshard.sources.formats.base import OpenInput
from tokshard.sources.model import Extent

_HEAD_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 20
_USUAL_COMPRESSION = 3

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b\x08": gzip_ng.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    # The second form is a skippable frame, with which parallel compressors begin.
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": lambda f: pa.CompressedInputStream(f, "zstd"),
    rb"\x04\x22\x4d\x18": lambda f: pa.CompressedInputStream(f, "lz4"),
}


@dataclass(frozen=True)
class LongLine:
    """Stands for a line that is over the limit, and so was not kept."""

    size: int

    def __len__(self) -> int:
        return self.size


Line = bytes | LongLine


class TextStream:
    """A text file, however it was compressed and encoded. Invalid text stays invalid."""

    def __init__(self, opened: OpenInput, *, any_ending: bool = False) -> None:
        """A lone CR ends a line only with `any_ending`, or in a file that is written so."""
        self._opened = opened
        opened.file.seek(0)
        head = opened.file.read(_HEAD_BYTES)
        found = [opener for magic, opener in _DECOMPRESSORS.items() if re.match(magic, head)]
        self._decompress = found[0] if found else None
        if self._decompress:
            head = self._open().read(_HEAD_BYTES)
        self._encoding = _encoding(head, opened.options.encoding)
        self.start = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
        self.head = self._transcoder()(head[self.start :], False)
        """The first few pages, for telling formats and dialects apart."""
        self._at_cr = any_ending or self.head.count(b"\r") > 2 * self.head.count(b"\n")

    @property
    def compressed(self) -> bool:
        return self._decompress is not None

    @property
    def divisible(self) -> bool:
        """Whether a position in the text is a position in the file."""
        return not self.compressed and self._encoding == "utf-8"

    def whole(self) -> Extent:
        size = self._opened.size
        return Extent(0, size, size * (_USUAL_COMPRESSION if self.compressed else 1))

    def blocks(self, extent: Extent | None = None) -> Iterator[bytes]:
        """The text of `extent`, or all of it, in blocks that are not empty."""
        if extent and self.divisible:
            file, start = self._opened.file, max(extent.start, self.start)
            file.seek(start)
            left: float = extent.stop - start
        else:
            file, left = self._open(), float("inf")
            file.read(self.start)
        transcode = self._transcoder()
        size = _HEAD_BYTES  # Small at first: a survey often needs only the first row.
        while block := file.read(int(min(size, left))):
            left -= len(block)
            size = min(4 * size, _BLOCK_BYTES)
            if text := transcode(block, False):
                yield text
        if text := transcode(b"", True):
            yield text

    def line_blocks(self, extent: Extent | None = None) -> Iterator[Line]:
        """The text in blocks of whole lines, each of a batch's size or so."""
        unfinished = _Unfinished()
        for block in _whole_endings(self.blocks(extent)):
            end = max(block.rfind(b"\n"), block.rfind(b"\r") if self._at_cr else -1) + 1
            if end:
                ending = re.search(b"\r\n?|\n" if self._at_cr else b"\n", block)
                assert ending
                unfinished.add(block[: ending.end()])
                first, rest = unfinished.finish(), memoryview(block)[ending.end() : end]
                if isinstance(first, LongLine):
                    yield from filter(None, (first, bytes(rest)))
                else:
                    yield first + rest
            unfinished.add(block[end:])
        if last := unfinished.finish():
            yield last

    def split(self, block: bytes) -> list[bytes]:
        """The lines of a block, with their endings."""
        return block.splitlines(keepends=True) if self._at_cr else io.BytesIO(block).readlines()

    def _open(self) -> BinaryIO:
        self._opened.file.seek(0)
        if not self._decompress:
            return self._opened.file
        stream: BinaryIO = self._decompress(io.BufferedReader(_Lent(self._opened.file), 1 << 20))
        return stream

    def _transcoder(self) -> Callable[[bytes, bool], bytes]:
        if self._encoding == "utf-8":
            return lambda block, final: block
        errors = "surrogatepass" if self._encoding.startswith("utf-") else "surrogateescape"
        decoder = codecs.getincrementaldecoder(self._encoding)(errors)
        return lambda block, final: decoder.decode(block, final).encode("utf-8", "surrogatepass")


def _encoding(head: bytes, asked: str | None) -> str:
    """A byte order mark overrules what was asked for."""
    detected = json.detect_encoding(head)
    if not asked or detected in ("utf-8-sig", "utf-16", "utf-32"):
        return detected.removesuffix("-sig")
    try:
        "".encode(asked)
    except LookupError:
        raise UsageError(f"--encoding {asked!r} is unknown. Try cp1252 or latin-1.") from None
    name = codecs.lookup(asked).name
    return {"utf-8-sig": "utf-8", "utf-16": "utf-16-le"}.get(name, name)


def _whole_endings(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Moves the borders of blocks so that none falls between a CR and its LF."""
    held = b""
    for block in blocks:
        block = held + block
        block, held = (block[:-1], b"\r") if block.endswith(b"\r") else (block, b"")
        if block:
            yield block
    if held:
        yield held


class _Unfinished:
    """A line that runs across blocks. Past the limit, only its length is kept."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._size = 0

    def add(self, portion: bytes) -> None:
        self._size += len(portion)
        self._pieces.append(portion)
        if self._size > base.MAX_ROW_BYTES:
            self._pieces.clear()

    def finish(self) -> Line:
        line = LongLine(self._size) if self._size > base.MAX_ROW_BYTES else b"".join(self._pieces)
        self._pieces, self._size = [], 0
        return line


class _Lent(io.RawIOBase):
    """A file for a decompressor, which would close the real one when it is done."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._file.read(len(buffer))
        buffer[: len(block)] = block
        return len(block)
