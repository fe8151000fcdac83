"""The input formats, each a module that fits `base.Format`, and how a file's format is told."""

import functools
import os
import re
from importlib import import_module
from typing import cast

from tokshard.errors import DataError, UsageError
from tokshard.inputs.formats.base import Format, OpenInput
from tokshard.inputs.formats.streams import TextStream

BY_EXTENSION = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json", ".jsonlines", ".jl"), "json"),
    **dict.fromkeys((".csv", ".tsv", ".tab"), "csv"),
    **dict.fromkeys((".txt", ".text"), "text"),
    **dict.fromkeys((".conll", ".iob"), "conll"),
}
_COMPRESSED = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz", ".lz4")
_UNSUPPORTED_COMPRESSION = (".snappy", ".sz", ".deflate", ".br", ".lzo", ".lzma")

_SIGNATURES = {
    # After "PAR1" comes binary Thrift, which tells it from a text that begins with those letters.
    rb"PAR1[\x00-\x08\x15\x19]": "parquet",
    rb"ARROW1\0\0|\xff\xff\xff\xff": "arrow",
}
_IMPOSTORS = {
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run 'git lfs pull'",
    rb"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save the sheet as CSV",
    rb"\xd0\xcf\x11\xe0": "an Office document. Save it as CSV or text",
    rb"(?s:.{257})ustar(\x0000|  \x00)": "a tar archive. Unpack it",
    rb"\x1f\x8b\x08|\x28\xb5\x2f\xfd": "compressed twice. Decompress it once",
    rb"7z\xbc\xaf|Rar!\x1a": "an archive. Unpack it",
    rb"ORC[\x00-\x08\x0a\x11]": "an ORC file. Convert it to Parquet",
    rb"Obj\x01": "an Avro file. Convert it to Parquet",
    rb"FEA1\0": "a Feather file of version 1. Convert it to Parquet",
    rb"\x80[\x04\x05]\x95": "a Python pickle. Save the data as Parquet",
    rb"SQLite format 3\0": "an SQLite database. Export the table as Parquet or CSV",
    rb"%PDF-\d\.\d\s+%": "a PDF document. Extract its text",
    rb"\{\\rtf1": "rich text (RTF). Save it as plain text",
    rb"(?:[^\0]{1,99}+\0){8}": "UTF-16 with no mark. Pass --encoding utf-16-le or utf-16-be",
}
_FINE_ONLY_AS_TEXT = {
    rb"\s*<(?i:!doctype html|html|\?xml)": "HTML or XML, as a failed download is. Fetch it again",
    rb"\s*```": "inside a Markdown code fence. Remove its first and last lines",
}


@functools.cache
def load(name: str) -> Format:
    return cast(Format, import_module(f"{__name__}.{name}"))


def extension(name: str) -> str:
    """The part of a name that tells the format: ".jsonl" for "A.JSONL.gz"."""
    return os.path.splitext(without_compression(name))[1].lower()


def without_compression(name: str) -> str:
    is_compressed = name.lower().endswith(_COMPRESSED + _UNSUPPORTED_COMPRESSION)
    return os.path.splitext(name)[0] if is_compressed else name


def by_name(name: str) -> str | None:
    return BY_EXTENSION.get(extension(name))


def detect(opened: OpenInput) -> str:
    """A binary format is known by its signature; a text format by an option, else by its name."""
    if binary := _by_signature(opened.head):
        return binary
    name, text = opened.name, TextStream(opened)
    if text.compressed and (binary := _by_signature(text.head)):
        raise UsageError(f"{name} is compressed as a whole, unlike usual {binary}. Decompress it.")

    if name.lower().endswith(_UNSUPPORTED_COMPRESSION) and not text.compressed:
        raise UsageError(f"{name} has a compression that tokshard cannot read. Decompress it.")

    named = opened.options.input_format or by_name(name)
    impostors = _IMPOSTORS if named in ("text", "lines", None) else _IMPOSTORS | _FINE_ONLY_AS_TEXT
    if signature := _first_match(tuple(impostors), text.head):
        raise DataError(f"{name} is {impostors[signature]}.")
    if named in _SIGNATURES.values() or (opened.size == 0 and name.lower().endswith(_COMPRESSED)):
        found = f"not {named}: it begins with {text.head[:20]!r}" if opened.size else "empty"
        raise DataError(f"{name} is {found}. Replace it with a good copy, or rename it.")
    # A browser may decompress a download and keep its name, so only what is no text is refused.
    misnamed = name.lower().endswith(_COMPRESSED) and not text.compressed
    if misnamed and re.match(rb"(?s).{0,64}?[\0-\x08\x1f]|.{1,9}\Z", text.head):
        raise DataError(f"{name} is damaged or cut short. Replace it with a good copy.")
    if opened.options.separator and named in ("text", None):
        return "separated"
    if named:
        return named
    if opened.size == 0 or re.match(rb'\s*(\[\s*)?\{\s*"', text.head):
        return "json"
    raise UsageError(
        f"{name}: neither its name nor its first bytes tell its format. "
        "Pass --input-format with parquet, arrow, json, csv, text, lines, conll or squad."
    )


def _by_signature(head: bytes) -> str | None:
    return _SIGNATURES.get(_first_match(tuple(_SIGNATURES), head))


def _first_match(signatures: tuple[bytes, ...], head: bytes) -> bytes:
    """The first of the regexes that `head` begins with, or b"" if there is none."""
    if not _any_of(signatures).match(head):
        return b""
    return next(signature for signature in signatures if re.match(signature, head))


@functools.cache
def _any_of(signatures: tuple[bytes, ...]) -> re.Pattern[bytes]:
    return re.compile(b"|".join(signatures))
