"""Lets a rerun with nothing to do end without reading a large plan.

A complete run leaves its summary, with a digest of what was asked and one of the output's files. If
both are the same the next time, so is the result. Any difference sends the run the usual way.
"""

import contextlib
from collections.abc import Mapping

import msgspec
import xxhash

from tokshard.errors import DataError
from tokshard.output.ledger import RECEIPTS, list_parts
from tokshard.output.plan import Plan
from tokshard.output.prefixes import MERGED
from tokshard.runner.stage import Stage
from tokshard.runner.summary import Summary
from tokshard.storage.folder import STATE, Folder, Stat

LEAST_SHARDS = 1000
"""A smaller plan is read about as quickly."""
_NAME = "last-run.json"


class _LastRun(msgspec.Struct):
    request: str
    folders: list[str]
    files: str
    summary: Summary


def remember(
    stage: Stage, folder: Folder, plan: Plan, folders: list[str], summary: Summary
) -> None:
    """`plan` is that of the complete output, and has its parts in `folders`."""
    if summary.shards_total < LEAST_SHARDS or not (request := stage.request_digest()):
        return
    # These stamps are known to go with the checksums. A new listing could have a later one.
    parts = {
        file.path: Stat(file.bytes, stamp)
        for receipt in plan.receipts.values()
        for file, stamp in zip(receipt.files, receipt.stamps, strict=True)
    }
    rerun = msgspec.structs.replace(summary, shards_run=0, shards_reused=summary.shards_total)
    with contextlib.suppress(DataError):  # It would only have saved time.
        last = _LastRun(request, folders, _digest_of_files(folder, parts), rerun)
        folder.write(f"{STATE}/{_NAME}", msgspec.json.encode(last), sync=False)


def recall(stage: Stage, folder: Folder) -> Summary | None:
    """The summary of a rerun, if nothing has changed since the last run."""
    try:
        last = msgspec.json.decode(folder.read(f"{STATE}/{_NAME}") or b"", type=_LastRun)
    except (msgspec.DecodeError, UnicodeError):
        return None
    if last.request != stage.request_digest():
        return None
    parts, _ = list_parts(folder, last.folders)
    return last.summary if last.files == _digest_of_files(folder, parts) else None


def _digest_of_files(folder: Folder, parts: Mapping[str, Stat]) -> str:
    """Of the output's place, its `parts`, and the files that describe them."""
    state = {n: stat for n, stat in folder.listing(STATE).items() if ".json" in n and n != _NAME}
    others = [folder.listing(name) for name in ("", MERGED, RECEIPTS)]
    listings = msgspec.json.encode([folder.location, parts, state, *others], order="sorted")
    return xxhash.xxh3_128_hexdigest(listings)
