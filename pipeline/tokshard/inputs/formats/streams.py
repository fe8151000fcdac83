"""The bytes of a text format: decompressed, as UTF-8, with no byte order mark, maybe in lines."""

import bz2
import codecs
import contextlib
import io
import json
import lzma
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import lz4.frame
from zlib_ng import gzip_ng, zlib_ng

from tokshard.errors import UsageError
from tokshard.inputs.formats import base
from tokshard.inputs.formats.base import OpenInput
from tokshard.inputs.model import Extent

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_BLOCK_BYTES = 1 << 20
_USUAL_COMPRESSION, _HIGH_COMPRESSION = 3, 32
_LEAST_SAMPLE, _MOST_SAMPLE, _MOST_SAMPLED_TEXT = 1 << 18, 1 << 22, 1 << 30
_ESTIMATE_MARGIN = 1.25

_SIGNATURES = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\x00)"
    # The second form of zstd is a skippable frame, with which parallel compressors begin.
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)|(?P<lz4>\x04\x22\x4d\x18)"
)
_DECOMPRESSORS: dict[str | None, Callable[[Any], Any]] = {
    "gzip": gzip_ng.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
    "zstd": partial(zstd.open, options={zstd.DecompressionParameter.window_log_max: 31}),
    "lz4": lz4.frame.open,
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
        head = opened.head
        signature = _SIGNATURES.match(head)
        self.compressed = signature is not None
        self._decompress = _DECOMPRESSORS[signature.lastgroup] if signature else lambda file: file
        if self.compressed:
            head = self._open().read(base.HEAD_BYTES)
        self._encoding = _encoding(head, opened.options.encoding)
        self.divisible = not self.compressed and self._encoding == "utf-8"
        """Whether a position in the text is a position in the file."""
        self.start = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
        self.head = self._transcoder()(head[self.start :], False)
        """The first few pages, for telling formats and dialects apart."""
        self._any_ending = any_ending

    @cached_property
    def _at_cr(self) -> bool:
        return self._any_ending or self.head.count(b"\r") > 2 * self.head.count(b"\n")

    def whole(self) -> Extent:
        size = self._opened.size
        return Extent(0, size, size * (_USUAL_COMPRESSION if self.compressed else 1))

    def in_portions(self) -> list[Extent]:
        """Divides a file that must be read from its start, such as a compressed one.

        To count its text would take a pass over it, so the size is estimated, with a margin. A
        portion that lies past the text's end has no rows.
        """
        opened, whole = self._opened, self.whole()
        most = opened.size * (_HIGH_COMPRESSION if self.compressed else 1)
        if most <= 2 * opened.portion_bytes(0):
            return [whole]
        estimate, margin = self._estimated_bytes()
        size = opened.portion_bytes(estimate)
        if estimate <= 2 * size:
            return [whole]
        return [
            Extent(0, whole.stop, min(max(estimate - start, 0), size), portion=(start, stop))
            for start, stop in base.portions(round(estimate * margin), size)
        ]

    def _estimated_bytes(self) -> tuple[int, float]:
        """The size of the text, going by the start of the file, and the margin that this needs."""
        opened, transcode, found = self._opened, self._transcoder(), 0
        opened.file.seek(0)
        sample = opened.file.read(min(max(opened.size // 16, _LEAST_SAMPLE), _MOST_SAMPLE))
        with contextlib.suppress(EOFError), self._decompress(io.BytesIO(sample)) as text:
            while found < _MOST_SAMPLED_TEXT and (block := text.read1(base.HEAD_BYTES)):
                found += len(transcode(block, False))
        estimate = found * opened.size // len(sample) or self.whole().text_bytes
        return estimate, 1 if len(sample) == opened.size else _ESTIMATE_MARGIN

    def blocks(self, extent: Extent | None = None) -> Iterator[bytes]:
        """The text of `extent`, or all of it, in blocks that are not empty."""
        start, stop = (extent.start, extent.stop) if extent and self.divisible else (0, sys.maxsize)
        if self._opened.is_small and self.divisible:
            yield from filter(None, [self._opened.head[max(start, self.start) : stop]])
            return
        file, transcode = self._open(), self._transcoder()
        left = stop - file.seek(max(start, self.start))
        size = base.HEAD_BYTES  # Small at first: a survey often needs only the first row.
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
        for block in whole_endings(self.blocks(extent)):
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


def whole_endings(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Moves the borders of blocks so that none falls between a CR and its LF."""
    held = b""
    for block in blocks:
        block = held + block
        block, held = (block[:-1], b"\r") if block.endswith(b"\r") else (block, b"")
        yield block
    yield held
