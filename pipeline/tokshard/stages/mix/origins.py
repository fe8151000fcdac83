"""The sidecar of a mixed part, which says where each of its documents came from."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tokshard.base.arrays import Integers
from tokshard.output.receipts import SIDECARS
from tokshard.storage.folder import Folder

ORIGIN = np.dtype([("row", "<i8"), ("origin", "<i8"), ("tokens", "<i4")])
"""One sequence of a row: a document, or the piece of one that packing gave this row.

An empty document that packing left out has the row -1.
"""
_SOURCE_SHIFT = 44
_AT_ONCE = 1 << 18


def sidecar_path(part: str) -> str:
    return f"{SIDECARS}/{part}.origins"


def origins_of(source: int, documents: Integers) -> Integers:
    """One number for each document. A sequence that continues a document has its complement."""
    return documents + (source << _SOURCE_SHIFT)


def sources_and_documents(origins: Integers) -> tuple[Integers, Integers]:
    whole = np.maximum(origins, ~origins)
    return whole >> _SOURCE_SHIFT, whole & ((1 << _SOURCE_SHIFT) - 1)


def count_by_source(records: NDArray[Any], source_count: int) -> Integers:
    """For each source, the documents that begin in these records, and the tokens."""
    sources, _ = sources_and_documents(records["origin"])
    weights = (records["origin"] >= 0, records["tokens"])
    return np.array([np.bincount(sources, each, source_count) for each in weights], np.int64).T


class OriginWriter:
    def __init__(self, file: BinaryIO, source_count: int) -> None:
        self._file = file
        self.by_source = np.zeros((source_count, 2), np.int64)
        """The documents and tokens so far."""

    def add(self, rows: Integers | int, origins: Integers, tokens: NDArray[Any]) -> None:
        records = np.empty(len(origins), ORIGIN)
        records["row"], records["origin"], records["tokens"] = rows, origins, tokens
        self.by_source += count_by_source(records, len(self.by_source))
        self._file.write(records.tobytes())


def read(folder: Folder, part: str, first: int = 0) -> Iterator[NDArray[Any]]:
    """The part's records, from number `first` on."""
    with folder.open(sidecar_path(part)) as file:
        file.seek(first * ORIGIN.itemsize)
        while data := file.read(_AT_ONCE * ORIGIN.itemsize):
            yield np.frombuffer(data, ORIGIN, len(data) // ORIGIN.itemsize)
