"""The bytes of a text format: decompressed, as UTF-8, with no byte order mark, maybe in lines."""

import bz2
import codecs
import io
import json
import lzma
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import lz4.frame
from zlib_ng import gzip_ng, zlib_ng

from tokshard.errors import UsageError
from tokshard.sources.formats import base
from tokshard.sources.formats.base import OpenInput
from tokshard.sources.model import Extent

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_HEAD_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 20
_USUAL_COMPRESSION = 3

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b\x08": gzip_ng.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    # The second form is a skippable frame, with which parallel compressors begin.
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": partial(
        zstd.open, options={zstd.DecompressionParameter.window_log_max: 31}
    ),
    rb"\x04\x22\x4d\x18": lz4.frame.open,
}
DAMAGE_ERRORS = (EOFError, zlib_ng.error, lzma.LZMAError, zstd.ZstdError, RuntimeError)
"""What the decompressors raise, besides OSError. RuntimeError is LZ4's."""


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
        self.compressed = bool(found)
        self._decompress = found[0] if found else lambda file: file
        if self.compressed:
            head = self._open().read(_HEAD_BYTES)
        self._encoding = _encoding(head, opened.options.encoding)
        self.divisible = not self.compressed and self._encoding == "utf-8"
        """Whether a position in the text is a position in the file."""
        self.start = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
        self.head = self._transcoder()(head[self.start :], False)
        """The first few pages, for telling formats and dialects apart."""
        self._at_cr = any_ending or self.head.count(b"\r") > 2 * self.head.count(b"\n")

    def whole(self) -> Extent:
        size = self._opened.size
        return Extent(0, size, size * (_USUAL_COMPRESSION if self.compressed else 1))

    def blocks(self, extent: Extent | None = None) -> Iterator[bytes]:
        """The text of `extent`, or all of it, in blocks that are not empty."""
        start, stop = (extent.start, extent.stop) if extent and self.divisible else (0, sys.maxsize)
        file, transcode = self._open(), self._transcoder()
        left = stop - file.seek(max(start, self.start))
        size = _HEAD_BYTES  # Small at first: a survey often needs only the first row.
        while block := file.read(min(size, left)):
            left -= len(block)
            size = min(4 * size, _BLOCK_BYTES)
            if text := transcode(block, False):
                yield text
        if text := transcode(b"", True):
            yield text

    def line_blocks(self, extent: Extent | None = None) -> Iterator[Line]:
        """The text in blocks of whole lines, each of a batch's size or so."""
        unfinished: list[bytes] = []  # Of a line that runs across blocks. Past the limit, nothing.
        size = 0
        for block in _whole_endings(self.blocks(extent)):
            if end := max(block.rfind(b"\n"), block.rfind(b"\r") if self._at_cr else -1) + 1:
                first = next(re.finditer(b"\r\n?|\n" if self._at_cr else b"\n", block)).end()
                if size + first > base.MAX_ROW_BYTES:
                    yield from filter(None, (LongLine(size + first), block[first:end]))
                else:
                    yield b"".join([*unfinished, memoryview(block)[:end]])
                unfinished, size = [], 0
            size += len(block) - end
            unfinished = [*unfinished, block[end:]] if size <= base.MAX_ROW_BYTES else []
        if size:
            yield b"".join(unfinished) or LongLine(size)

    def split(self, block: bytes) -> list[bytes]:
        """The lines of a block, with their endings."""
        return block.splitlines(keepends=True) if self._at_cr else io.BytesIO(block).readlines()

    def _open(self) -> Any:
        self._opened.file.seek(0)
        return self._decompress(self._opened.file)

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
        yield block
    yield held
