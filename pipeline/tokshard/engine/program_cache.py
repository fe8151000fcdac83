"""Keeps compiled tokenizers in the user's cache folder.

A file is a checksum followed by MessagePack, and is mapped rather than read. Whatever is wrong
with a file or the folder, the tokenizer is simply compiled again.
"""

import contextlib
import logging
import mmap
import os
import tempfile
from functools import cache
from pathlib import Path

import msgspec
import xxhash

from tokshard.engine.files import TokenizerFile
from tokshard.engine.program import Program

log = logging.getLogger(__name__)

_CHECKSUM_BYTES = 16
_MOST_FILES = 64


def load_program(file: TokenizerFile) -> Program:
    name = f"{file.digest}-{_compiler_digest()}.program"
    try:
        return _read(_folder() / name)
    except (OSError, RuntimeError, ValueError) as error:
        log.debug("compiling %s, as the cache has no usable copy: %s", file.name, error)

    from tokshard.engine.compiler import compile_tokenizer

    program = compile_tokenizer(file)
    try:
        _write(_folder() / name, program)
    except (OSError, RuntimeError, ValueError, OverflowError) as error:
        log.debug("cannot cache the compiled tokenizer: %s", error)
    return program


def _folder() -> Path:
    """Raises RuntimeError for a user without a home."""
    if chosen := os.environ.get("TOKSHARD_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tokshard"


@cache
def _compiler_digest() -> str:
    """Stands for our version, and also tells apart two checkouts that have the same one."""
    digest = xxhash.xxh3_64()
    for folder, subfolders, names in os.walk(Path(__file__).parent):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith((".py", ".json")):
                digest.update(Path(folder, name).read_bytes())
    return digest.hexdigest()


def _checksum(path: Path, content: bytes | memoryview) -> bytes:
    # The name is covered, so that one tokenizer's file cannot pass for another's.
    digest = xxhash.xxh3_128(path.name.encode())
    digest.update(content)
    return digest.digest()


def _read(path: Path) -> Program:
    with path.open("rb") as file:
        mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    content = mapped[_CHECKSUM_BYTES:]
    if mapped[:_CHECKSUM_BYTES] != _checksum(path, content):
        raise ValueError("the checksum differs")
    return msgspec.msgpack.decode(content, type=Program)


def _write(path: Path, program: Program) -> None:
    content = msgspec.msgpack.encode(program)
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(suffix=".program", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.writelines((_checksum(path, content), content))
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        for old in sorted(path.parent.glob("*.program"), key=os.path.getmtime)[:-_MOST_FILES]:
            old.unlink()
