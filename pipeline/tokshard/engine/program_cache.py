"""Keeps compiled tokenizers in the user's cache folder.

A file is a checksum followed by MessagePack. Whatever is wrong with a file or the folder, the
tokenizer is simply compiled again.
"""

import contextlib
import logging
import os
import re
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
import xxhash

from tokshard import _engine
from tokshard.engine.files import TokenizerFile
from tokshard.engine.program import Program

log = logging.getLogger(__name__)

T = TypeVar("T")

_CHECKSUM_BYTES = 16
_MOST_FILES = 64
_OUR_NAMES = re.compile(r"[0-9a-f]{32,}-[0-9a-f]{16}\.program(?P<unfinished>\.\w+\.tokshard)?")


def load_program(file: TokenizerFile) -> Program:
    def compile() -> Program:
        from tokshard.engine.compiler import compile_tokenizer

        log.debug("compiling %s", file.name)
        return compile_tokenizer(file)

    return cached(file.digest, Program, compile)


def cached(digest: str, kind: type[T], make: Callable[[], T]) -> T:
    """What `make` gives, or has given for this digest under this version of the engine."""
    name = f"{digest}-{_compiler_digest()}.program"
    try:
        return msgspec.msgpack.decode(_content(cache_folder() / name), type=kind)
    except (OSError, RuntimeError, ValueError) as error:
        log.debug("the cache has no usable copy: %s", error)
    value = make()
    try:
        _write(cache_folder() / name, value)
    except (OSError, RuntimeError, ValueError, OverflowError) as error:
        log.debug("cannot cache the compiled tokenizer: %s", error)
    return value


def cache_folder() -> Path:
    """Raises RuntimeError for a user without a home."""
    if chosen := os.environ.get("TOKSHARD_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tokshard"


@cache
def _compiler_digest() -> str:
    """Stands for our version, and also tells apart two checkouts that have the same one."""
    # The kernel builds some of the tables, so it counts as the compiler too.
    digest = xxhash.xxh3_64(Path(_engine.__file__).read_bytes())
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


def _content(path: Path) -> memoryview:
    """Raises ValueError if the checksum is wrong."""
    # Not mapped: touching a mapping kills the process once the file has been cut short.
    whole = np.fromfile(path, np.uint8).data
    if whole[:_CHECKSUM_BYTES] != _checksum(path, whole[_CHECKSUM_BYTES:]):
        raise ValueError("the checksum differs")
    return whole[_CHECKSUM_BYTES:]


def _write(path: Path, value: object) -> None:
    content = msgspec.msgpack.encode(value)
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(".tokshard", f"{path.name}.", path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.writelines((_checksum(path, content), content))
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        _evict(path.parent)


def _evict(folder: Path) -> None:
    """Removes our oldest files. The folder may be anyone's, so a file has to prove it is ours."""
    names = filter(None, map(_OUR_NAMES.fullmatch, os.listdir(folder)))
    for name in sorted(names, key=lambda name: (folder / name[0]).lstat().st_mtime)[:-_MOST_FILES]:
        path = folder / name[0]
        with contextlib.suppress(OSError, ValueError):
            if path.is_file() and not path.is_symlink() and (name["unfinished"] or _content(path)):
                path.unlink()
