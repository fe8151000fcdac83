"""Which of the files in a folder are data. What might be data and is left out gets a warning."""

import os
import re
from collections.abc import Container

from tokshard.base.logs import warn
from tokshard.base.wording import some
from tokshard.errors import UsageError
from tokshard.inputs import formats
from tokshard.options.job import RowOptions
from tokshard.storage.base import Listed

_COMPANION = re.compile(
    r"(?i)(readme|licen[cs]e|copying|notice|changelog|sha\d*sums|md5sums)(\.(md|txt|rst))?"
    r"|dataset_infos?\.json|_success|_(common_)?metadata|_(started|committed)_\d+"
    r"|thumbs\.db|desktop\.ini|.*\.(crc|md5|sha\d+|toml|lock)"
)
"""Files that travel with data and are surely none."""
_METADATA = re.compile(r"(?i)_.*|(manifest|meta|metadata|stats|config|schema|tokenizer.*)\.json")
_MAP_RESULT = re.compile(r"/cache-[0-9a-f]{16}[^/]*\.arrow$")


class NothingThereError(UsageError):
    """A path, folder or glob names no data."""


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name == "__MACOSX"


def is_private(name: str) -> bool:
    """Spark and Hive keep unfinished work and logs under such names."""
    return name.startswith("_") and "=" not in name


def choose(
    found: list[Listed], named: Container[str], options: RowOptions, where: str
) -> list[Listed]:
    """The data among the files found at `where`. Those in `named` were asked for by name."""
    found, kinds = _without_map_results(found), dict[str, str | None]()
    for listed in found:
        name = listed.path.rpartition("/")[2]
        if listed.path not in named and not _COMPANION.fullmatch(name):
            kind = formats.by_name(name)
            kinds[listed.path] = "metadata" if _METADATA.fullmatch(name) else kind

    wanted: set[str | None]
    has_text = options.separator and {None, "text"} & set(kinds.values())
    if asked := options.input_format or (has_text and "text"):
        wanted = {None, "text" if asked == "lines" else asked}
        if not wanted & set(kinds.values()):  # The option may be there to overrule the names.
            wanted = {"json", "csv", "text"}
    else:
        # Beside tables, a text file is more likely a note than a document.
        wanted = set(kinds.values()) - {None, "metadata", "text"} or {"text"}
    unread = [path for path, kind in kinds.items() if kind not in wanted]
    chosen = [e for e in found if e.path in named or kinds.get(e.path, "companion") in wanted]
    if not chosen:
        holds = f"only {some(unread)}" if unread else "no data"
        raise NothingThereError(
            f"{where} holds {holds}. tokshard looks for Parquet, Arrow, JSON, CSV and .txt files. "
            "For other names, give a pattern such as 'corpus/*.md', and --input-format."
        )
    mention_unread(unread, "not data, going by the name; to read a file, name it as an input")
    _mention_forms([listed.path for listed in chosen])
    return chosen


def _without_map_results(found: list[Listed]) -> list[Listed]:
    """`datasets` keeps the result of each `map` or `filter` beside the rows that it was made of."""
    arrow = {each.path: _MAP_RESULT.search(each.path) for each in found if ".arrow" in each.path}
    with_rows = {os.path.dirname(path) for path, is_result in arrow.items() if not is_result}
    return [e for e in found if not (arrow.get(e.path) and os.path.dirname(e.path) in with_rows)]


def _mention_forms(paths: list[str]) -> None:
    """Warns of a file beside its own compressed or converted copy, which doubles its rows."""
    first: dict[str, str] = {}
    pairs = []
    for path in paths:
        if extension := formats.extension(path):
            stem = path[: path.lower().rindex(extension)]
            if extension in formats.BY_EXTENSION and first.setdefault(stem, path) != path:
                pairs.append(f"{first[stem]} and {path}")
    if pairs:
        warn(
            f"some inputs differ only in their extension, and each is tokenized: {some(pairs, 1)}. "
            "If they hold the same rows, give a pattern that matches one kind."
        )


def mention_unread(paths: list[str], why: str) -> None:
    if paths:
        warn(f"left out {some(list(dict.fromkeys(paths)))} ({why}).")
