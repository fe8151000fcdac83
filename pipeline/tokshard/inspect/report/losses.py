"""What was lost on the way to an output, and in which inputs or sources."""

import contextlib
import io
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, cast

import msgspec

from tokshard.base.counts import Counts, add_up
from tokshard.base.rows import BadRow
from tokshard.base.wording import plural
from tokshard.errors import TokshardError
from tokshard.inspect.mixed import unchanged_sources
from tokshard.inspect.report.census import input_names
from tokshard.output.ledger import Ledger
from tokshard.output.manifest import SKIPPED_ROWS
from tokshard.output.output import Output
from tokshard.stages.run.plan import RunPlan

_KINDS = {
    "rows_skipped": "bad rows skipped",
    "rows_filtered": "rows filtered out",
    "rows_without_loss": "rows left out for having no loss",
    "rows_truncated": "rows cut",
    "truncated_tokens": "tokens cut off",
    "targets_truncated": "targets cut",
    "rows_with_dropped_content": "conversations that the template shortened",
    "unknown_tokens": "unknown tokens",
    "dropped_characters": "characters dropped",
}
_PLACES_SHOWN = 3
_EXAMPLES_SHOWN = 5
_CHARACTERS_SHOWN = 12


class Loss(NamedTuple):
    what: str
    total: int
    share: float | None
    """Of the input rows, if it counts rows."""
    places: list[tuple[str, int]]
    """The inputs that have lost most, each with its count."""


class Character(NamedTuple):
    character: str
    name: str
    example: str


@dataclass
class Losses:
    source: str | None
    """None for the output itself, as against a source of a mix."""
    losses: list[Loss]
    skipped: list[BadRow]
    """The first few."""
    characters: list[Character]
    """The commonest of those that the tokenizer cannot spell."""


def gather(output: Output) -> tuple[list[Losses], list[str]]:
    """The output's losses and those of its sources, and the sources that can no longer be read."""
    sources = unchanged_sources(output) if output.is_mix else {}
    gathered = [_of(None, output), *(_of(name, source) for name, source in sources.items())]
    gone = [name for name in output.manifest.sources if name not in sources]
    return [each for each in gathered if each.losses], gone


def _of(source: str | None, output: Output) -> Losses:
    total = output.manifest.counts
    by_place = {} if output.is_mix else _counts_by_input(output)
    losses = []
    for name, what in _KINDS.items():
        # A mix counts its sources' unknown tokens again.
        if (count := getattr(total, name)) and not (output.is_mix and name == "unknown_tokens"):
            places = [(place, getattr(counts, name)) for place, counts in by_place.items()]
            worst = sorted((each for each in places if each[1]), key=lambda each: -each[1])
            share = count / max(total.rows_in, 1) if name.startswith("rows_") else None
            losses.append(Loss(what, count, share, worst[:_PLACES_SHOWN]))
    skipped = _first_skipped(output) if total.rows_skipped else []
    return Losses(source, losses, skipped, _lost_characters(output) if total.lost_text else [])


def _lost_characters(output: Output) -> list[Character]:
    """Only the plan in the .state folder has them, since their examples are the corpus's text."""
    plan = Ledger(output.folder, forgive_damage=True).plan
    found = plan.lost_characters() if isinstance(plan, RunPlan) else {}
    return [
        Character(character, " ".join(map(_name_of, character)), example)
        for character, (_, example) in islice(found.items(), _CHARACTERS_SHOWN)
    ]


def _name_of(character: str) -> str:
    return f"U+{ord(character):04X} {unicodedata.name(character, '').lower()}".strip()


def _counts_by_input(output: Output) -> dict[str, Counts]:
    """Small inputs that share a part are counted together."""
    names, counts = input_names(output), defaultdict(list)
    for part in output.manifest.parts:
        others = f" and {plural(len(part.inputs) - 1, 'other file')}" if part.inputs else ""
        counts[names[part.input] + others].append(part.counts)
    return {place: add_up(each) for place, each in counts.items()}


def _first_skipped(output: Output) -> list[BadRow]:
    """An output that is not complete has no list of them."""
    names = dict(zip((i.name for i in output.manifest.inputs), input_names(output), strict=True))
    unreadable = contextlib.suppress(TokshardError, msgspec.DecodeError)
    with unreadable, output.folder.open(SKIPPED_ROWS) as file:
        lines = islice(io.BufferedReader(cast(Any, file)), _EXAMPLES_SHOWN)
        rows = [msgspec.json.decode(line, type=BadRow) for line in lines]
        return [msgspec.structs.replace(row, file=names.get(row.file, row.file)) for row in rows]
    return []
