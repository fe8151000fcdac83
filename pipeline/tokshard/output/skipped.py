"""The rows that were skipped: in each shard's receipt or sidecar, and in one list at the end."""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, cast

import msgspec

from tokshard.base.rows import BadRow
from tokshard.output.receipts import SIDECARS, Receipt
from tokshard.output.run_plan import RunPlan
from tokshard.storage.folder import Folder

SKIPPED = "skipped-rows.jsonl"
IN_A_RECEIPT = 3
AT_ONCE = 1 << 14

LIST_START = re.compile(rb'\{"file":".*","row":\d+,"reason":"')
"""Tells our list from someone else's file of the same name."""


def sidecar_path(part: str) -> str:
    return f"{SIDECARS}/{part}.skipped"


def encode(rows: list[BadRow]) -> bytes:
    return msgspec.json.Encoder().encode_lines(rows)


def skipped_rows(folder: Folder, plan: RunPlan) -> Iterator[BadRow]:
    """The rows that finished shards left out, under their inputs' present names."""
    for part, _, shards in plan.parts():
        if (receipt := plan.receipts.get(part)) and receipt.skipped:
            yield from of_part(folder, part, receipt, [shard.input.name for shard in shards])


def as_saved(row: BadRow, file_index: int) -> BadRow:
    """An input may be renamed, so a sidecar names a row's file by its index in the shard."""
    return msgspec.structs.replace(row, file=str(file_index))


def of_part(folder: Folder, part: str, receipt: Receipt, files: Sequence[str]) -> Iterator[BadRow]:
    if not any(file.path == sidecar_path(part) for file in receipt.files):
        yield from (msgspec.structs.replace(row, file=files[0]) for row in receipt.skipped)
        return
    with folder.open(sidecar_path(part)) as file:
        for row in map(msgspec.json.Decoder(BadRow).decode, io.BufferedReader(cast(Any, file))):
            yield msgspec.structs.replace(row, file=files[int(row.file)])


def list_content(folder: Folder, plan: RunPlan) -> Iterator[bytes]:
    rows = skipped_rows(folder, plan)
    while some := list(islice(rows, AT_ONCE)):
        yield encode(some)
