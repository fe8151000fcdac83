"""The files that describe a complete output. The manifest is written last and removed first."""

import logging

import msgspec

from tokshard.sinks import sink_for
from tokshard.state import card
from tokshard.state.card import CARD
from tokshard.state.ledger import DATA
from tokshard.state.manifest import MANIFEST, Manifest
from tokshard.state.plan import Plan
from tokshard.storage.folder import Folder
from tokshard.tables.rows import BadRow

log = logging.getLogger(__name__)

SKIPPED = "skipped-rows.jsonl"


def complete(folder: Folder, plan: Plan) -> None:
    """Describes an output whose every shard is finished. A file that is right is left alone."""
    manifest = Manifest.of(plan, plan.receipts)
    prefixes = [folder.url(f"{DATA}/{part.name}") for part in manifest.parts if part.counts.tokens]
    files = sink_for(plan.settings.format).listings(prefixes)
    if rows := skipped_rows(plan):
        files[SKIPPED] = msgspec.json.Encoder().encode_lines(rows)
    if _may_replace_card(folder):
        files[CARD] = card.render(manifest)
    else:
        log.info("%s has been edited, and stays as it is", folder.url(CARD))
    files[MANIFEST] = manifest.encode()

    for name, content in files.items():
        if folder.read(name) != content:
            if name == MANIFEST:
                folder.sync(DATA)
                folder.sync("")
            folder.write(name, content)
    folder.sync("")


def withdraw(folder: Folder, format: str) -> None:
    """Marks the output as not complete. It must come before any change to the parts."""
    present = folder.listing("").keys()
    ours = [SKIPPED, *sink_for(format).listings([])]
    if CARD in present and _may_replace_card(folder):
        ours.append(CARD)
    if MANIFEST in present:
        folder.delete([MANIFEST])
        folder.sync("")
    folder.delete(present & ours)


def skipped_rows(plan: Plan) -> list[BadRow]:
    """The rows that finished shards left out, under their inputs' present names."""
    return [
        msgspec.structs.replace(row, file=each.input.name)
        for each in plan.inputs
        for part in each.parts
        if (receipt := plan.receipts.get(part))
        for row in receipt.skipped
    ]


def _may_replace_card(folder: Folder) -> bool:
    content = folder.read(CARD)
    return content is None or card.is_unedited(content)
