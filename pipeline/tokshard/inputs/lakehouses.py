"""Refuses the folders of Delta Lake, Hudi and Iceberg tables, whose files may hold deleted rows."""

import contextlib

from tokshard.errors import DataError, UsageError
from tokshard.storage.base import Listed, Store

_LOGS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi", "metadata": "an Iceberg"}


def refuse_table(store: Store, folder: Listed, listing: dict[str, Listed]) -> None:
    for name in _LOGS.keys() & listing.keys():
        if _is_log(store, listing[name]):
            raise _refusal(folder, f"is {_LOGS[name]} table")


def refuse_part_of_table(store: Store, folder: Listed, checked: set[str]) -> None:
    """Looks in each folder above `folder` that is not yet in `checked`, and adds it there."""
    above = store.parent(folder.real)
    while above and above not in checked:
        checked.add(above)
        for name, kind in _LOGS.items():
            with contextlib.suppress(OSError, DataError):  # We may have no right to look there.
                if (log := store.find(f"{above}/{name}")) and _is_log(store, log):
                    raise _refusal(folder, f"is part of {kind} table, {above}")
        above = store.parent(above)


def _is_log(store: Store, listed: Listed) -> bool:
    if listed.file or not listed.path.endswith("/metadata"):
        return not listed.file
    return any(".metadata.json" in name for name in store.list(listed.path))


def _refusal(folder: Listed, what: str) -> UsageError:
    return UsageError(
        f"{folder.path} {what}, whose files may hold deleted rows. Export it to plain Parquet. "
        f"To read every file anyway, give the pattern '{folder.path}/**/*.parquet'."
    )
