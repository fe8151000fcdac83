"""Puts the documents that packing has split together again."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

from tokshard.base.logs import warn
from tokshard.inspect.mixed import has_origins
from tokshard.inspect.unpadded import checked_rows
from tokshard.output.manifest import Part
from tokshard.output.output import Output
from tokshard.stages.mix import origins


@dataclass
class Piece:
    """A document, or as much of one as a packed row holds."""

    ids: list[int]
    continues: bool = False
    """Whether it began in an earlier row."""
    origin: tuple[int, int] | None = None
    """The document's source and its row there, if the output records them."""


def unpack(output: Output, parts: list[Part], closing: list[int]) -> Iterator[Piece]:
    """The whole documents of a packed output. `closing` has the ids that end each, if any do."""
    options = output.manifest.settings.options
    is_recorded = output.is_mix and all(has_origins(output, part) for part in parts)
    if options["pack"] == "best-fit":
        for part in parts:
            if is_recorded:
                yield from _join_by_origin(_recorded_pieces(output, [part]), options["max_length"])
            else:
                yield from _separate_pieces(output, part, closing)
        return
    # `run` packs each part alone, and `mix` each split.
    for _, group in groupby(parts, lambda part: part.split if output.is_mix else part.name):
        if is_recorded:
            yield from _join_neighbours(_recorded_pieces(output, group))
        else:
            yield from _join_neighbours(_inferred_pieces(output, group, closing))


def _recorded_pieces(output: Output, parts: Iterable[Part]) -> Iterator[Piece]:
    for part in parts:
        sequences = (row.ids[at] for row in checked_rows(output, part) for at in row.sequences())
        for records in origins.read(output.folder, part.name):
            packed = records["origin"][records["row"] >= 0]
            sources, rows = origins.sources_and_documents(packed)
            for origin, source, row, ids in zip(packed, sources, rows, sequences, strict=False):
                yield Piece(ids, bool(origin < 0), (int(source), int(row)))


def _inferred_pieces(output: Output, parts: Iterable[Part], closing: list[int]) -> Iterator[Piece]:
    """For `concat`: a row goes on with the last row's document, unless that has its ending."""
    tail: list[int] = []
    for part in parts:
        for row in checked_rows(output, part):
            is_open = bool(tail) and not _ends_in(tail, closing)
            for number, at in enumerate(row.sequences()):
                yield Piece(row.ids[at], continues=is_open and number == 0)
            tail = (tail + row.ids)[-max(len(closing), 1) :]


def _separate_pieces(output: Output, part: Part, closing: list[int]) -> Iterator[Piece]:
    """For `best-fit`: the last piece of a split document may be in any later row."""
    length = output.manifest.settings.options["max_length"]
    may_be_split = output.contents.labels is None
    for row in checked_rows(output, part):
        if may_be_split and row.sequence_lengths == [length] and not _ends_in(row.ids, closing):
            warn(
                f"a document of over {length:,} tokens comes as several lines, since only a mix "
                "that has its .state folder records which of best-fit's pieces belong together."
            )
        yield from (Piece(row.ids[at]) for at in row.sequences())


def _ends_in(ids: list[int], closing: list[int]) -> bool:
    return bool(closing) and ids[-len(closing) :] == closing


def _join_neighbours(pieces: Iterable[Piece]) -> Iterator[Piece]:
    document = None
    for piece in pieces:
        if document and piece.continues and piece.origin == document.origin:
            document.ids += piece.ids
            continue
        if document:
            yield document
        document = piece
    if document:
        yield document


def _join_by_origin(pieces: Iterable[Piece], row_length: int) -> Iterator[Piece]:
    """Only a piece that fills its row can have a sequel, so only such a document is held back."""
    held = defaultdict[object, list[Piece]](list)  # A list, since a document may have copies.
    for piece in pieces:
        document = piece
        if piece.continues and held.get(piece.origin):
            document = held[piece.origin].pop()
            document.ids += piece.ids
        if document.ids and len(document.ids) % row_length == 0:
            held[piece.origin].append(document)
        else:
            yield document
    for documents in held.values():
        yield from documents
