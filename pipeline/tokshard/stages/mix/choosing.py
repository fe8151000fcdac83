"""Fills the quotas: which documents each source gives to the training split, and how often.

A quota first takes whole epochs. Its *rest* then takes documents in the order of their choice keys,
until the next would not fit. To find that document without sorting them all, the range of keys is
divided into cells, and only the cell in which the rest runs out is looked at closely.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

import numpy as np

from tokshard.base.arrays import Integers
from tokshard.errors import UsageError
from tokshard.options.mix import Mix
from tokshard.stages.mix.decisions import Quota
from tokshard.stages.mix.notes import WITHOUT_LOSS, AllNotes, Noted
from tokshard.stages.mix.order import Keys, Order
from tokshard.stages.mix.quotas import Supply, token_quotas, value_quotas
from tokshard.stages.mix.values import NO_VALUE, refuse_too_many

_CELL_BITS = 16
_CELL_BITS_OF_ALL_VALUES = 22


@dataclass
class _Filling:
    """The quota of one value of a source. A source that is not balanced has one value."""

    supply: Supply
    epochs: int
    rest: int
    last_cell: int = -1
    tokens_before: int = 0
    """Those that the rest takes from the cells before the last."""
    candidates: list[tuple[int, int]] = field(default_factory=list)
    """The choice key and the tokens of each document in the last cell."""

    def quota(self, wanted: int) -> Quota:
        limit, left = 0, self.rest - self.tokens_before
        for key, tokens in sorted(self.candidates):
            if tokens > left:
                limit = key
                break
            left -= tokens
        return Quota(self.supply.tokens, self.epochs, limit, tokens=wanted - left)


def fill_quotas(mix: Mix, order: Order, notes: AllNotes) -> list[Quota]:
    def training() -> Iterator[Noted]:
        return (some.take(np.flatnonzero(some.notes["split"] == 0)) for some in notes())

    supplies = _supplies(mix, len(order.names), training())
    _refuse_sources_without_loss(mix, order, supplies, notes)
    of_sources = token_quotas(mix, order.names, [[*own.values()] for own in supplies])
    wanted = [value_quotas(mix, *each) for each in zip(of_sources, supplies, strict=True)]
    fillings = [
        {value: _Filling(supply, *supply.divide(quotas[value])) for value, supply in own.items()}
        for own, quotas in zip(supplies, wanted, strict=True)
    ]
    if any(each.rest for own in fillings for each in own.values()):
        for step in (_find_last_cells, _collect_candidates):
            for source, own_notes in groupby(training(), attrgetter("source")):
                step(fillings[source], _choosable(order, fillings[source], own_notes))
    quotas = [
        _of_source({value: each.quota(tokens[value]) for value, each in own.items()})
        for own, tokens in zip(fillings, wanted, strict=True)
    ]
    _refuse_unused_sources(mix, order, supplies, quotas)
    # A source that is there for the splits of --after gives not even its empty documents.
    return [
        Quota(quota.available_tokens, 0, 0) if weight == 0 else quota
        for quota, (_, weight) in zip(quotas, mix.sources, strict=True)
    ]


def _supplies(mix: Mix, source_count: int, training: Iterable[Noted]) -> list[dict[str, Supply]]:
    """For each source, by value."""
    supplies: list[dict[str, Supply]] = [defaultdict(Supply) for _ in range(source_count)]
    for source, _, notes, ((names, indexes), copies) in training:
        kinds, kind_of_row = np.unique(copies * len(names) + indexes, return_inverse=True)
        totals = np.bincount(kind_of_row, notes["tokens"]).astype(np.int64)
        for kind, tokens in zip(kinds.tolist(), totals.tolist(), strict=True):
            earlier, index = divmod(kind, len(names))
            supplies[source][names[index]].by_earlier_copies[earlier] += tokens
        refuse_too_many(len(supplies[source]), mix.balance)
    return [dict(sorted(own.items())) for own in supplies]


_Choosable = Iterator[tuple[Integers, Integers, Keys, Integers]]
"""Some documents at a time: the index of each one's filling, its cell, its key and its tokens."""


def _choosable(order: Order, fillings: dict[str, _Filling], notes: Iterable[Noted]) -> _Choosable:
    """The documents that a rest may take: those that earlier sets have not taken more often."""
    places = {value: place for place, value in enumerate(fillings)}
    epochs = np.array([each.epochs if each.rest else -1 for each in fillings.values()], np.int64)
    for some in notes:
        names, indexes = some.tags.values
        own = np.array([places.get(name, 0) for name in names], np.int64)[indexes]
        rows = np.flatnonzero(some.tags.earlier_copies <= epochs[own])
        keys = order.choice_keys(some.source, some.documents[rows])
        cells = (keys >> np.uint64(64 - _cell_bits(fillings))).astype(np.int64)
        yield own[rows], cells, keys, some.notes["tokens"][rows].astype(np.int64)


def _cell_bits(fillings: dict[str, _Filling]) -> int:
    return min(_CELL_BITS, _CELL_BITS_OF_ALL_VALUES - len(fillings).bit_length())


def _find_last_cells(fillings: dict[str, _Filling], documents: _Choosable) -> None:
    by_cell = np.zeros((len(fillings), 1 << _cell_bits(fillings)), np.int64)
    for places, cells, _, tokens in documents:
        np.add.at(by_cell.reshape(-1), places * by_cell.shape[1] + cells, tokens)
    for filling, tokens in zip(fillings.values(), by_cell, strict=True):
        if filling.rest:
            filling.last_cell = int(tokens.cumsum().searchsorted(filling.rest, "right"))
            filling.tokens_before = int(tokens[: filling.last_cell].sum())


def _collect_candidates(fillings: dict[str, _Filling], documents: _Choosable) -> None:
    listed = list(fillings.values())
    last_cells = np.array([each.last_cell for each in listed], np.int64)
    for places, cells, keys, tokens in documents:
        for row in np.flatnonzero(cells == last_cells[places]).tolist():
            listed[places[row]].candidates.append((int(keys[row]), int(tokens[row])))


def _of_source(by_value: dict[str, Quota]) -> Quota:
    if by_value.keys() <= {NO_VALUE}:
        return by_value.get(NO_VALUE, Quota(0, 1, 0))
    quotas = by_value.values()
    return Quota(
        available_tokens=sum(each.available_tokens for each in quotas),
        whole_epochs=max(each.whole_epochs for each in quotas),
        choice_limit=0,
        tokens=sum(each.tokens for each in quotas),
        by_value=by_value,
    )


def _refuse_sources_without_loss(
    mix: Mix, order: Order, supplies: list[dict[str, Supply]], notes: AllNotes
) -> None:
    """A cut may have left a source no document."""
    empty = {at for at, own in enumerate(supplies) if not own and mix.sources[at][1] != 0}
    for some in notes() if empty else ():
        if some.source in empty and (some.notes["split"] == WITHOUT_LOSS).any():
            raise UsageError(
                f"--max-length {mix.max_length} cuts every token with loss off the training "
                f"documents of {order.names[some.source]}. Raise it, or leave that source out."
            )


def _refuse_unused_sources(
    mix: Mix, order: Order, supplies: list[dict[str, Supply]], quotas: list[Quota]
) -> None:
    """Without weights, a source may have nothing left, as when all its documents are copies."""
    for name, (_, weight), own, quota in zip(
        order.names, mix.sources, supplies, quotas, strict=True
    ):
        if weight != 0 and not quota.tokens and any(s.left(mix.max_epochs) for s in own.values()):
            raise UsageError(
                f"the source {name} gets no document, since its quota"
                f"{', divided by --balance,' * (len(own) > 1)} is too small for one. "
                "Raise its weight, --max-tokens or --max-epochs, or leave it out."
            )
    if not any(quota.tokens for quota in quotas):
        remedy = "Raise --max-epochs, or add a source" if mix.after else "Check the sources"
        raise UsageError(
            f"no token is left for training. {remedy}{', or lower --holdout' * bool(mix.holdout)}."
        )
