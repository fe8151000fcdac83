"""What Megatron is given: for each split, a list that names one pair of files.

Megatron takes several pairs for a blend, which fails on a small one and stops after one epoch. So a
split of several parts gets one more pair, which has them all. Its name has a digest of its content,
since Megatron finds its cached indices by a pair's path alone.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import BinaryIO, NamedTuple, cast

import xxhash

from tokshard.output.formats.bare import set_aside, write_array
from tokshard.output.formats.bare.megatron import type_code_of, write_index
from tokshard.output.manifest import Part
from tokshard.output.output import Output
from tokshard.storage.folder import Folder

MERGED = "merged"
MERGED_SINCE_FORMAT = 3
_MERGED_NAME = re.compile(r"[\w.]+-[0-9a-f]{32}")
_CACHED_INDEX = re.compile(r"[0-9a-f]{32}-.+")
_BLOCK_BYTES = 1 << 22


class Prefixes(NamedTuple):
    lists: dict[str, bytes]
    merged: dict[str, Callable[[], Iterable[bytes]]]
    """The merged files: their paths, and functions that give their content."""


def prefixes_of(output: Output) -> Prefixes:
    found = Prefixes({}, {})
    if output.manifest.settings.format != "megatron":
        return found
    by_split: dict[str, list[Part]] = defaultdict(list)
    for part in output.parts():
        by_split[part.split] += [part] if part.counts.tokens else []
    found.lists["prefixes.txt"] = b""
    for split, parts in filter(lambda item: item[1], by_split.items()):
        prefix = f"{parts[0].folder}/{parts[0].name}"
        if len(parts) > 1:
            checksums = " ".join(file.xxh3_128 for part in parts for file in part.files)
            prefix = f"{MERGED}/{split}-{xxhash.xxh3_128_hexdigest(checksums.encode())}"
            found.merged[f"{prefix}.bin"] = partial(_ids, output, parts)
            found.merged[f"{prefix}.idx"] = partial(_index, output, parts)
        name = "prefixes.txt" if split == "train" else f"prefixes-{split}.txt"
        found.lists[name] = f"{output.folder.url(prefix)}\n".encode(errors="surrogateescape")
    return found


def remove_merged(folder: Folder, but: Iterable[str] = ()) -> None:
    wanted = {path.rpartition(".")[0] for path in but}
    for name, stat in folder.listing(MERGED).items():
        prefix = name.removesuffix(".bin").removesuffix(".idx")
        if _MERGED_NAME.fullmatch(prefix) and f"{MERGED}/{prefix}" not in wanted:
            if stat.stamp:
                folder.delete([f"{MERGED}/{name}"])
            else:
                remove_indices(folder, f"{MERGED}/{name}")


def remove_indices(folder: Folder, prefix: str) -> None:
    """Those that Megatron has cached for this pair of files, as in cache/GPTDataset_indices/."""
    for kind in folder.listing(f"{prefix}/cache"):
        if kind.endswith("_indices"):
            names = filter(_CACHED_INDEX.fullmatch, folder.listing(f"{prefix}/cache/{kind}"))
            folder.delete([f"{prefix}/cache/{kind}/{name}" for name in names])


def _ids(output: Output, parts: list[Part]) -> Iterator[bytes]:
    for part in parts:
        with output.folder.open(part.files[0].path) as file:
            yield from iter(partial(file.read, _BLOCK_BYTES), b"")


def _index(output: Output, parts: list[Part]) -> Iterator[bytes]:
    with set_aside() as lengths, set_aside() as index:
        for part in parts:
            for some in output.read_lengths(part):
                write_array(lengths, some, "<i4")
        id_bytes = parts[0].files[0].bytes // parts[0].counts.tokens
        write_index(cast(BinaryIO, index), lengths, type_code_of(id_bytes))
        index.seek(0)
        yield from iter(partial(index.read, _BLOCK_BYTES), b"")
