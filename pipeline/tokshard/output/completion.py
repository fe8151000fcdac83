"""The files that describe a complete output. The manifest is written last and removed first."""

import contextlib
import re
from collections.abc import Callable, Iterable

from tokshard.base.logs import warn
from tokshard.errors import UsageError
from tokshard.options.declaring import declared
from tokshard.output import card
from tokshard.output.card import CARD
from tokshard.output.manifest import MANIFEST, REMOVED, SKIPPED_ROWS, Manifest
from tokshard.output.output import Output
from tokshard.output.plan import Plan
from tokshard.output.prefixes import MERGED, prefixes_of, remove_merged
from tokshard.output.private import PRIVATE, private_part, public_part
from tokshard.storage.folder import STATE, Folder, checksum_of_blocks

# Users may keep files beside ours, so a file is ours only if it also begins as ours do.
_OUR_LISTS = {
    SKIPPED_ROWS: re.compile(rb'\{"file":".*","row":\d+,"reason":"'),
    r"prefixes(-[\w.]+)?\.txt": re.compile(rb"(?s).*(/part-\d{6,}-\d{6,}|-[0-9a-f]{32})\n|\Z"),
}
_START_BYTES = 1 << 14


def complete(folder: Folder, plan: Plan, manifest: Manifest) -> None:
    """Describes an output whose every shard is finished. A file that is right is left alone."""
    present = {*folder.listing(""), *(f"{STATE}/{name}" for name in folder.listing(STATE))}

    def write(name: str, given: bytes | Callable[[], Iterable[bytes]]) -> None:
        content = given if callable(given) else lambda: [given]
        if name in present and folder.checksum(name) == checksum_of_blocks(content()):
            return
        is_only_ours = name in (CARD, MANIFEST) or name.startswith(STATE)
        if name in present and not is_only_ours and not _is_our_list(folder, name):
            raise UsageError(
                f"{folder.url(name)} was not written by tokshard, which now needs that name. "
                "Move the file away, and run again."
            )
        if name == MANIFEST:
            for each in (*manifest.folders, *[REMOVED] * bool(manifest.removed), ""):
                folder.sync(each)
        with contextlib.closing(folder.draft(name)) as draft:
            for block in content():
                draft.write(block)
            folder.publish(draft, name)

    prefixes = prefixes_of(Output(folder, manifest, complete=True))
    remove_merged(folder, but=prefixes.merged)
    for name in sorted(prefixes.merged.keys() - {f"{MERGED}/{n}" for n in folder.listing(MERGED)}):
        write(name, prefixes.merged[name])
        folder.sync(MERGED)
    for name, listing in prefixes.lists.items():
        write(name, listing)
    for name, content in plan.lists(folder).items():
        write(name, content)
    write(PRIVATE, private_part(manifest))
    public = public_part(manifest)
    text = card.render(public, declared(plan.job_type))
    if not _may_replace_card(folder):
        from tokshard.output.edited_card import with_current_config

        text = with_current_config(folder.read(CARD) or b"", text, folder.url(CARD))
    write(CARD, text)
    write(MANIFEST, public.encode())
    folder.sync("")


def warn_of_pitfalls(folder: Folder, manifest: Manifest) -> None:
    """Warns of what would mislead the output's readers."""
    if manifest.settings.format == "megatron" and re.search(r"\s", folder.location):
        warn(
            f"the path {folder.location!r} has a space in it, so Megatron's data path would split "
            "each line of prefixes.txt in two. Move the output, and run again."
        )


def withdraw(folder: Folder) -> None:
    """Marks the output as not complete. It must come before any change to the parts."""
    present = folder.listing("")
    if MANIFEST in present:
        folder.delete([MANIFEST])
        folder.sync("")
    ours = [name for name in present if _is_our_list(folder, name)]
    if CARD in present and _may_replace_card(folder):
        ours.append(CARD)
    remove_merged(folder)
    folder.delete([*ours, f"{STATE}/{SKIPPED_ROWS}"])


def _is_our_list(folder: Folder, name: str) -> bool:
    for names, start in _OUR_LISTS.items():
        if re.fullmatch(names, name):
            with folder.open(name) as file:
                return start.match(file.read(_START_BYTES)) is not None
    return False


def _may_replace_card(folder: Folder) -> bool:
    content = folder.read(CARD)
    return content is None or card.is_unedited(content)
