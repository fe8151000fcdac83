"""Finds equal ids: the copies of a document, and the training rows that another split has too."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import xxhash
from numpy.typing import NDArray

from tokshard.base.arrays import Integers
from tokshard.stages.mix.cleaning.channels import Channel
from tokshard.stages.mix.cleaning.exchange import Records, grouped, records_of
from tokshard.stages.mix.cleaning.rows import OWN_SPLIT, TRAINING, Rows
from tokshard.stages.mix.cleaning.verdicts import EXACT, IN_OTHER_SPLIT, Context, Drafts

_KEY = np.dtype(
    [("key", "<u8"), ("check", "<u8"), ("position", "<i8"), ("tokens", "<i4"), ("kind", "u1")]
)
"""`key` and `check` are the halves of a digest of 128 bits."""
_ROW_OF_OTHER_SPLIT, _TRAINING_ROW, _ROW_OF_DOCUMENT = range(3)
MATCH = np.dtype([("position", "<i8"), ("match", "<i8"), ("tokens", "<i4"), ("fate", "u1")])
KEYS, MATCHES = Channel("measured", _KEY), Channel("matched", MATCH)

_Digests = NDArray[np.uint64]
"""Two numbers for each item."""


class KeyWriter:
    """Writes the digests of a stretch. Each sector of the keys has a slot for each rank."""

    def __init__(self, context: Context, stretch: int, draft: Drafts) -> None:
        self._context, self._cleaning = context, context.cleaning
        self._sectors = context.cleaning.digest_sectors
        self._writer = KEYS.writer(context, stretch, draft)

    def add(self, rows: Rows) -> None:
        digests = _digests(*rows.ids)
        if self._cleaning.guards_rows:
            kinds = np.where(rows.sides == TRAINING, _TRAINING_ROW, _ROW_OF_OTHER_SPLIT)
            self._add_keys(rows, digests, kinds)
        if self._cleaning.dedup and rows.sides[0] != OWN_SPLIT:
            # Equal documents have equal windows, so each window is matched with its like.
            windows = np.arange(len(rows)) - rows.borders[rows.document_of_row]
            scope = rows.source if self._cleaning.within_sources else 0
            salts = (1 + windows + (scope << 32)).astype(np.uint64)
            of_documents = _document_digests(rows, digests)[rows.document_of_row]
            self._add_keys(rows, of_documents + salts[:, None], _ROW_OF_DOCUMENT)

    def close(self) -> None:
        self._writer.close()

    def _add_keys(self, rows: Rows, digests: _Digests, kinds: Integers | int) -> None:
        records = records_of(
            _KEY,
            len(rows),
            key=digests[:, 0],
            check=digests[:, 1],
            position=rows.positions,
            tokens=rows.ids.lengths,
            kind=kinds,
        )
        sectors = (records["key"] % np.uint64(self._sectors)).astype(np.int64)
        ranks = self._context.ranks_of(rows.positions, records["kind"] == _ROW_OF_OTHER_SPLIT)
        self._writer.add(records, self._cleaning.rank_count * sectors + ranks)


def _digests(values: NDArray[np.generic], starts: Integers) -> _Digests:
    data = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
    borders = pairwise((starts * values.itemsize).tolist())
    digests = b"".join([xxhash.xxh3_128_digest(data[start:stop]) for start, stop in borders])
    return np.frombuffer(digests, "<u8").reshape(-1, 2)


def _document_digests(rows: Rows, of_ids: _Digests) -> _Digests:
    """A document that is one row of ids has that row's digest, whichever source it is in."""
    if not rows.other_ids and rows.opens_document.all():
        return of_ids
    of_rows = np.hstack([of_ids, *(_digests(*other) for other in rows.other_ids)])
    starts = rows.borders * of_rows.shape[1]
    is_one_digest = np.diff(starts) == of_ids.shape[1]
    return np.where(is_one_digest[:, None], of_ids[rows.borders[:-1]], _digests(of_rows, starts))


def match(context: Context, sector: int, draft: Drafts) -> None:
    """Writes a `MATCH` for each row of this sector that must go, in the slot of its page."""
    writer = MATCHES.writer(context, sector, draft)
    for records, repeats, firsts in grouped(KEYS.reader(context, sector).read_in_turn()):
        row, first = records.take(repeats), records.take(firsts)
        is_copy = row["kind"] == _ROW_OF_DOCUMENT
        is_leak = (row["kind"] == _TRAINING_ROW) & (first["kind"] == _ROW_OF_OTHER_SPLIT)
        matches = records_of(
            MATCH,
            len(row),
            position=row["position"],
            match=first["position"],
            tokens=row["tokens"],
            fate=np.where(is_copy, EXACT, IN_OTHER_SPLIT),
        ).compress((is_copy | is_leak) & (row["check"] == first["check"]))
        writer.add(matches, context.positions.pages_of(matches["position"]))
    writer.close()


def matches_in(context: Context, stretch: int) -> Iterator[tuple[int, Records]]:
    """Each page with its matches. A row may have two: as a copy, and as a row of another split."""
    pages = context.positions.pages_in(stretch)
    if not context.cleaning.needs_digests:
        return ((page, np.empty(0, MATCH)) for page in pages)
    reader = MATCHES.reader(context, stretch)
    return ((page, reader.read_whole(page)) for page in pages)
