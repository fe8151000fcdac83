"""The files that describe a complete output. The manifest is the last to come, the first to go."""

import logging

import msgspec

from tokshard.rows import BadRow
from tokshard.sinks import sink_for
from tokshard.state import card
from tokshard.state.card import CARD
from tokshard.state.ledger import DATA
from tokshard.state.manifest import MANIFEST, Manifest
from tokshard.state.plan import Plan
from tokshard.state.store import Store

log = logging.getLogger(__name__)

SKIPPED = "skipped-rows.jsonl"


def complete(store: Store, plan: Plan) -> None:
    """Describes an output whose every shard has its receipt in `plan`. Rewrites nothing in vain."""
    manifest = Manifest.of(plan, plan.receipts)
    prefixes = [store.url(f"{DATA}/{part.name}") for part in manifest.parts if part.counts.tokens]
    files = sink_for(plan.settings.format).listings(prefixes)
    if rows := skipped_rows(plan):
        files[SKIPPED] = msgspec.json.Encoder().encode_lines(rows)
    if _may_replace_card(store):
        files[CARD] = card.render(manifest)
    else:
        log.info("%s has been edited, and stays as it is", store.url(CARD))
    files[MANIFEST] = manifest.encode()

    for name, content in files.items():
        if store.read(name) != content:
            if name == MANIFEST:
                store.sync(DATA)
                store.sync("")
            store.write(name, content)
    store.sync("")


def withdraw(store: Store, format: str) -> None:
    """Marks the output as not complete. It must come before any change to the parts."""
    present = store.listing("").keys()
    ours = [SKIPPED, *sink_for(format).listings([])]
    if CARD in present and _may_replace_card(store):
        ours.append(CARD)
    if MANIFEST in present:
        store.delete([MANIFEST])
        store.sync("")
    store.delete(present & ours)


def skipped_rows(plan: Plan) -> list[BadRow]:
    """The rows that finished shards left out, under their inputs' present names."""
    return [
        msgspec.structs.replace(row, file=entry.input.name)
        for entry in plan.entries
        for part in entry.parts
        if (receipt := plan.receipts.get(part))
        for row in receipt.skipped
    ]


def _may_replace_card(store: Store) -> bool:
    content = store.read(CARD)
    return content is None or card.is_unedited(content)
