"""The rows that were skipped: in each shard's receipt or sidecar, and in one list at the end."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, cast

import msgspec

from tokshard.base.rows import BadRow
from tokshard.output.receipts import SIDECARS, WrittenFile
from tokshard.storage.folder import Folder

IN_A_RECEIPT = 3
AT_ONCE = 1 << 14
_DETAIL = re.compile(r"""(?<!\w)b?'(?P<quoted>[^']*)'?|["(\[{]|: """)
"""Where a reason may begin to quote a value. It may also quote a column that the job names."""


def sidecar_path(part: str) -> str:
    return f"{SIDECARS}/{part}.skipped"


def encode(rows: list[BadRow]) -> bytes:
    return msgspec.json.Encoder().encode_lines(rows)


def as_saved(row: BadRow, file_index: int) -> BadRow:
    """An input may be renamed, so a sidecar names a row's file by its index in the shard."""
    return msgspec.structs.replace(row, file=str(file_index))


def of_part(
    folder: Folder,
    part: str,
    written: list[WrittenFile],
    first_rows: list[BadRow],
    inputs: Sequence[str],
) -> Iterator[BadRow]:
    """`written` and `first_rows` are from the part's receipt."""
    if not any(file.path == sidecar_path(part) for file in written):
        yield from (msgspec.structs.replace(row, file=inputs[0]) for row in first_rows)
        return
    with folder.open(sidecar_path(part)) as file:
        for row in map(msgspec.json.Decoder(BadRow).decode, io.BufferedReader(cast(Any, file))):
            yield msgspec.structs.replace(row, file=inputs[int(row.file)])


def as_published(files: Mapping[str, str], options: Mapping[str, Any], row: BadRow) -> BadRow:
    """With its file's public name, and its reason cut off where it may quote the row."""
    reason = "--where cannot judge it" if "--where" in row.reason else row.reason
    named = [name for each in options.values() for name in (each if type(each) is list else [each])]
    for detail in _DETAIL.finditer(reason):
        if not detail["quoted"] or detail["quoted"] not in named:
            reason = reason[: detail.start()].rstrip() + " ..."
            break
    return BadRow(files[row.file], row.row, reason, row.line)


def list_content(rows: Iterator[BadRow]) -> Iterator[bytes]:
    while some := list(islice(rows, AT_ONCE)):
        yield encode(some)
